"""Whatever an agent wrote is all on the page, and is only text."""

import base64
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uncut.trials.model import Coverage, Manifest, Media, ToolCall, Trial, Turn
from uncut.web.viewer import markup
from uncut.web.viewer.cards import Layout

PIECES = ["<b>", "</div>", "&lt;", '"', "`", "```", "\n", "\r", "\x1b[31m", "\x1b[8m", "\x1b]8;;"]
PIECES += ["\x00", "\u202e", "é", "a", "\\", "{}", "1"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text = ""
        self.feed(str(html))
        self.close()

    def handle_starttag(self, tag, attributes):
        assert tag in ("div", "span") and [name for name, _ in attributes] == ["class"]

    def handle_data(self, data):
        self.text += data


def layout_of(*turns):
    coverage = Coverage("complete", "inferred", False)
    trial = Trial("k", ["k"], None, None, None, None, "", "d", 1, coverage, Manifest(), [], turns)
    return Layout(trial)


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["prose", "code"]))
def test_all_but_colour_codes_is_shown(text, style):
    text = "x" + text
    expected = markup.without_colours(text.replace("\r\n", "\n"))
    for control, stand_in in zip("\r\x1b\x00\u202e", [*"␍␛␀", "⟨U+202E⟩"], strict=True):
        expected = expected.replace(control, stand_in)
    assert Page(markup.render(text, style)).text == expected


@pytest.mark.parametrize("text", ["<i>\n" * 300_000, "<" * 40_000, "[" * 5000 + "]" * 5000])
def test_long_and_deep_text_is_shown_whole(text):
    assert Page(markup.render(text, "code")).text == text


def test_json_keeps_its_numbers_and_repeated_keys():
    text = '{"a":1.10,"a":9007199254740993,"b":"\\u5186<\\ud83d"}'
    shown = '{"a": 1.10, "a": 9007199254740993, "b": "円<⟨U+D83D⟩"}'
    assert Page(markup.render(text, "code")).text == shown
    assert markup.json_members('{"cmd":"ls\\n","cmd":"rm"}') == [("cmd", "ls\n"), ("cmd", "rm")]


def test_every_text_of_a_turn_has_a_block():
    call = ToolCall("id", "name", "arguments", "executed")
    fields = {"text_seen_by_model": "seen", "error": "error", "extra": {"text": "extra"}}
    turn = Turn(0, "tool", "text", reasoning="reasoning", tool_calls=[call], **fields)
    shown = [block.text for block in layout_of(turn).blocks.values()]
    assert sorted(shown) == sorted(text for _, text in turn.texts())


@pytest.mark.parametrize("text", ["\n" * 40, "é" * 4001, "ab\n" * 41, "x" * 3999 + "\n\n"])
def test_a_fold_counts_its_bytes_and_shows_both_ends(text):
    [block] = layout_of(Turn(0, "tool", text)).folded
    head, tail, shown, total = block.fold
    assert text.startswith(head) and text.endswith(tail)
    assert len((head + tail).encode()) == shown < total == len(text.encode())


def test_a_result_that_follows_a_sub_agent_keeps_its_place():
    calls = [ToolCall("a", "look", "", result_turn=1), ToolCall("b", "ask", "", result_turn=3)]
    turns = [Turn(0, "assistant", tool_calls=calls), Turn(1, "tool", "seen")]
    turns += [Turn(2, "assistant", "inner", depth=1), Turn(3, "tool", "answered")]
    first, *rest = layout_of(*turns).cards
    assert [call.result and call.result.turn.index for call in first.calls] == [1, None]
    assert [card.turn.index for card in rest] == [2, 3]


def test_an_image_is_judged_by_its_bytes_and_a_large_one_is_folded():
    png = b"\x89PNG\r\n\x1a\n" + bytes(400_000)
    files = [("image/png", b"<svg/>"), ("text/html", png[:100]), ("image/png", png)]
    media = [Media(claim, base64=base64.b64encode(content).decode()) for claim, content in files]
    blocks = layout_of(Turn(0, "user", media=media)).blocks.values()
    assert [(block.image_type, block.text, bool(block.fold)) for block in blocks] == [
        (None, "<svg/>", False),
        ("image/png", "", False),
        ("image/png", "", True),
    ]
