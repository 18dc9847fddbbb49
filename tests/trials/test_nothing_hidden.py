"""Every text in a record is found by search."""

import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.records import any_value, key_values, logs, plain
from tests.trials.recordings import NAMES, requests_in, verified
from tests.trials.support import START_NS, Run, loaded
from tests.trials.test_coverage import KEYS, KINDS
from uncut.sweeps.forms import forms_of
from uncut.sweeps.matching import Matcher, Query
from uncut.sweeps.places import texts_of
from uncut.transcript.reading import read_transcript

TEXT = "\0text"  # stands for a text of its own, wherever it is drawn
MEMBERS = st.sampled_from(
    [
        *("role", "type", "content", "parts", "message", "messages", "tool_calls", "id", "name"),
        *("choices", "usage", "tools", "function", "arguments", "output", "model", "text"),
        *("metadata", "providerOptions", "response_metadata", "reasoning", "system", "other"),
    ]
)
WORDS = st.sampled_from(["user", "assistant", "tool", "text", "tool_call", "tool_call_response"])
VALUES = st.recursive(
    st.just(TEXT),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(MEMBERS, inner, max_size=3),
    max_leaves=6,
)
PARTS = st.builds(
    lambda kind, rest: rest | {"type": kind}, WORDS, st.dictionaries(MEMBERS, VALUES, max_size=3)
)
MESSAGES = st.lists(
    st.builds(
        lambda role, parts, rest: rest | {"role": role, "parts": parts},
        st.sampled_from(["system", "user", "assistant", "tool"]),
        st.lists(PARTS, max_size=2),
        st.dictionaries(MEMBERS, VALUES, max_size=2),
    ),
    max_size=3,
)
OTHER_KEYS = ["gen_ai.note", "metadata", "metadata.reasoning", "http.url", "tool.description"]
ATTRIBUTES = st.dictionaries(
    st.sampled_from([*KEYS, *OTHER_KEYS, "gen_ai.response.id", "exception.message"]),
    VALUES | MESSAGES | (VALUES | MESSAGES).map(lambda value: (value,)),
    max_size=4,
)
PLACES = st.sampled_from(["attributes", "event", "link", "log", "body", "resource"])


@given(st.lists(st.tuples(st.sampled_from([{}, *KINDS]), PLACES, ATTRIBUTES), max_size=4))
def test_search_finds_every_text_of_any_record(records):
    texts = []

    def filled(value):
        match value:
            case (inner,) if isinstance(value, tuple):
                return json.dumps(filled(inner))
            case list():
                return [filled(item) for item in value]
            case dict():
                return {key: filled(item) for key, item in value.items()}
        if value != TEXT:
            return value
        texts.append(f"text {len(texts)} é.")
        return texts[-1]

    run, lines, resource = Run(), [], {}
    for kind, place, attributes in records:
        given = filled(attributes if place != "resource" or not resource else {})
        span = run.add(kind | (given if place == "attributes" else {}), name=filled(TEXT))
        line = {"trace_id": run.trace_id, "span_id": span.span_id, "time_unix_nano": START_NS}
        if place == "event":
            span.events.add(name=filled(TEXT), attributes=key_values(given))
        elif place == "link":
            span.links.add(attributes=key_values(given))
        elif place == "log":
            lines.append(line | {"attributes": key_values(kind | given)})
        elif place == "body":
            lines.append(line | {"body": any_value(given), "event_name": "gen_ai.choice"})
        elif place == "resource":
            resource = resource or given
    requests = [("logs", logs(*lines))] if lines else []
    trial = loaded([*requests, ("traces", run.request(resource))]).trial
    for text in texts:
        assert Matcher(Query(text, fixed=True)).search(trial).hits, text


def leaves(value):
    """The texts in a value, and in any JSON that it holds."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')):
        try:
            value = json.loads(value)
        except ValueError:
            return  # cut, or Python's own notation, and so not to be taken apart here
        yield from leaves(value)
    elif isinstance(value, str) and not re.match(r"\w+\(\w+=", value):  # a repr is kept in pieces
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)


@pytest.mark.parametrize("name", NAMES)
def test_search_covers_every_sentence_of_a_capture(name):
    records = list(itertools.chain(*requests_in(name)))
    transcript = read_transcript(map(verified, records))
    searched = "\n".join(form.text for _, text in texts_of(transcript) for form in forms_of(text))
    values = {}
    for message in (record.message for record in records):
        for holder in (message, *getattr(message, "events", ())):
            values |= {item.value.SerializeToString(): item.value for item in holder.attributes}
        if hasattr(message, "body"):
            values[message.body.SerializeToString()] = message.body
    texts = {text for value in values.values() for text in leaves(plain(value))}
    lines = {line.strip() for text in texts for line in text.splitlines()[:3] if " " in line}
    assert [line for line in lines if line not in searched] == []
