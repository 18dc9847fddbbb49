import base64
import json
import random
import re

import pytest

from tests.support.in_process import Rig
from tests.support.records import any_value, span, traces
from uncut.bounding.limits import ExcerptStyle, Limits
from uncut.errors import UsageError

REFERENCE = "pytest: 41 passed ✓ then edit tests/conftest.py"
PNG = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(9000)
PNG64 = base64.b64encode(PNG).decode()


def emitted(value, **limits):
    return Rig(**limits).one(traces(span({"v": value}))).attributes


def message(role, *parts):
    return {"role": role, "parts": [{"type": "text", "content": part} for part in parts]}


@pytest.mark.parametrize(
    ("limit", "shown"),
    [(n, "pytest: 41 passed ") for n in (18, 19, 20)] + [(21, "pytest: 41 passed ✓"), (0, "")],
)
def test_the_reference_case(limit, shown):
    got = emitted(REFERENCE, max_value_bytes=limit, excerpt=ExcerptStyle.PREFIX)
    assert (got["v"], got["v_total_bytes"]) == (shown, 49)
    assert (got["v_displayed_bytes"], got["uncut.truncated"]) == (len(shown.encode()), True)


@pytest.mark.parametrize(("value", "limit"), [(REFERENCE, 49), ("", 0), (12345, 0), (None, 0)])
def test_what_fits_is_not_cut(value, limit):
    got = emitted(value, max_value_bytes=limit, excerpt=ExcerptStyle.PREFIX)
    assert (got["v"], got["uncut.truncated"], "v_ref" in got) == (value, False, False)


@pytest.mark.parametrize("limit", [-1, True, 1.5])
def test_bad_limits_are_refused(limit):
    with pytest.raises(UsageError, match="max-value-bytes"):
        Limits(max_value_bytes=limit)


@pytest.mark.parametrize("value", [{}, [], {"a": 1}])
def test_a_limit_too_small_for_any_container_leaves_an_empty_value(value):
    assert emitted(value, max_value_bytes=1)["v"] is None


def test_the_default_shows_start_marker_and_end():
    shown = emitted("41 passed " + "x" * 5000 + " edit conftest.py", max_value_bytes=80)["v"]
    head, tail = shown.split(" [uncut: 4984 of 5027 bytes omitted] ")
    assert (head, tail) == ("41 passed " + "x" * 12, "xxxx edit conftest.py")


@pytest.mark.parametrize("unit", ["e\u0301", "👩‍👩‍👧‍👦", "🇳🇴", "👍🏽", "\r\n", "한"])
def test_cuts_fall_between_whole_symbols(unit):
    for limit in range(100, 160):
        shown = emitted(unit * 400, max_value_bytes=limit)["v"]
        head, tail = shown.split(" [uncut: ")[0], shown.split(" omitted] ")[1]
        assert head and tail
        assert head.replace(unit, "") == tail.replace(unit, "") == ""


@pytest.mark.parametrize("turns", [3, 200])
@pytest.mark.parametrize("as_json", [True, False])
def test_a_message_list_shows_the_newest_turns(turns, as_json):
    history = [message("user", f"turn {n} " + "é" * 3000) for n in range(turns * 5)]
    history += [message("tool", "41 passed"), message("assistant", "edit tests/conftest.py")]
    shown = emitted(json.dumps(history) if as_json else history)["v"]
    shown = json.loads(shown) if as_json else shown
    assert shown[-2:] == history[-2:]
    assert shown[-3]["parts"][0]["content"].startswith(f"turn {turns * 5 - 1} é")
    assert shown[0]["parts"][0]["content"].startswith("[uncut: ")
    assert all(item.keys() == {"role", "parts"} for item in shown)


def test_an_object_keeps_its_short_members():
    request = {
        "messages": [{"role": "user", "content": "x" * 900}] * 30,
        "model": "m",
        "seed": 2**60,
    }
    shown = json.loads(emitted(json.dumps(request))["v"])
    assert (shown["model"], shown["seed"]) == ("m", 2**60)
    assert shown["messages"][0]["content"].startswith("[uncut: ")


@pytest.mark.parametrize(
    "document",
    [
        '[NaN, "%s"]' % ("x" * 5000),
        '["\\ud83d", "%s"]' % ("x" * 5000),
        "[" * 20_000 + "]" * 20_000,
        "[" + " " * 5000 + "]",
        "[" + "0," * 3_000_000 + "0]",
    ],
    ids=["nan", "surrogate", "deep", "blank", "dense"],
)
def test_awkward_json_stays_json(document):
    shown = emitted(document)["v"]
    assert isinstance(json.loads(shown), list)
    assert "[uncut: " in shown


def test_a_huge_string_in_a_message_gives_exact_counts():
    result = "41 passed " + 'é🚀"\\\n' * 700_000 + " conftest.py"
    [shown] = json.loads(emitted(json.dumps([message("tool", result)]))["v"])
    head, counts, tail = re.split(r" \[uncut: (.*) bytes omitted\] ", shown["parts"][0]["content"])
    assert result.startswith(head) and result.endswith(tail) and min(len(head), len(tail)) > 100
    total = len(result.encode())
    assert counts == f"{total - len((head + tail).encode())} of {total}"


def test_text_that_only_looks_like_json_is_cut_as_text():
    assert emitted("[INFO] started " + "x " * 3000 + "[done]")["v"].startswith("[INFO] started x")


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (PNG64, "[uncut: image/png, 12012 bytes of base64 omitted]"),
        (f"data:image/png;base64,{PNG64}", "[uncut: image/png, 12034 bytes of base64 omitted]"),
        (PNG64[400:], "[uncut: data, 11612 bytes of base64 omitted]"),
        (PNG, b"[uncut: image/png, 9008 bytes omitted]"),
    ],
    ids=["bare", "url", "unknown", "bytes"],
)
def test_media_becomes_a_description(value, shown):
    assert emitted(value)["v"] == shown


def test_a_media_part_becomes_a_text_part():
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG64}"}}
    history = [{"role": "user", "content": [{"type": "text", "text": "see"}, image]}]
    assert json.loads(emitted(json.dumps(history))["v"])[0]["content"] == [
        {"type": "text", "text": "see"},
        {"type": "text", "text": "[uncut: image/png, 12034 bytes of base64 omitted]"},
    ]


def test_a_structured_value_keeps_its_type_and_fetches_as_an_any_value():
    rig, value = Rig(), {"lines": [f"line {n}" for n in range(2000)], "code": 1}
    got = rig.one(traces(span({"v": value}))).attributes
    assert (got["v"]["code"], got["v"]["lines"][0], got["v"]["lines"][-1]) == (
        1,
        "line 0",
        "line 1999",
    )
    assert rig.fetch(got["v_ref"]) == any_value(value).SerializeToString()
