"""Every limit holds for every input, and the complete record comes back byte for byte."""

import json
import random

from hypothesis import given
from hypothesis import strategies as st

from tests.support.in_process import Rig
from tests.support.records import logs, records_of, span, traces
from tests.support.strategies import attributes, documents, log_records, spans, texts
from uncut.bounding import text
from uncut.bounding.excerpts import excerpt
from uncut.bounding.limits import ExcerptStyle
from uncut.errors import MalformedError
from uncut.otlp.values import STRING

rigs = st.builds(
    Rig,
    public_url=st.sampled_from([None, "https://uncut.example/" + "p" * 400]),
    max_value_bytes=st.sampled_from([0, 1, 2, 18, 2048, 10**6]) | st.integers(0, 600),
    max_attributes=st.sampled_from([16, 17, 128]),
    max_record_bytes=st.sampled_from([4096, 32768]),
    max_forward_bytes=st.sampled_from([8192, 10**6]),
    excerpt=st.sampled_from(ExcerptStyle),
)


@given(rigs, spans, attributes, texts)
def test_spans(rig, sent, resource, scope_name):
    request = traces(sent, resource=resource, scope={"name": scope_name})
    record = rig.one(request)
    assert rig.fetch(record.ref) == request.SerializeToString()
    for field in ("trace_id", "span_id", "start_time_unix_nano", "end_time_unix_nano"):
        assert getattr(record.message, field) == getattr(sent, field)
    assert record.message.status.code == sent.status.code
    assert len(record.message.events) + record.message.dropped_events_count == len(sent.events)
    assert_flag_is_true(record, request)


@given(rigs, log_records)
def test_log_records(rig, sent):
    record = rig.one(logs(sent), "logs")
    assert rig.fetch(record.ref) == logs(sent).SerializeToString()
    assert (record.message.trace_id, record.message.time_unix_nano) == (sent.trace_id, 7)
    assert_flag_is_true(record, logs(sent))


def assert_flag_is_true(record, request):
    truncated = record.attributes["uncut.truncated"]
    del record.message.attributes[-5 if "uncut.url" in record.attributes else -4 :]
    [sent] = records_of(record.signal, request.SerializeToString())
    assert truncated == (record.identity != sent.identity)


@given(rigs, spans, st.lists(st.tuples(st.integers(0), st.integers(0, 255)), max_size=4))
def test_damaged_requests_are_refused_or_bounded(rig, sent, damage):
    body = bytearray(traces(sent, resource={"service.name": "é"}).SerializeToString())
    for place, byte in damage:
        body[place % len(body)] = byte
    try:
        emitted = rig.send(bytes(body))
    except MalformedError:
        emitted = []
    assert bool(emitted) == bool(rig.store.objects)


@given(documents, st.integers(64, 2500))
def test_json_stays_json_of_its_kind(document, limit):
    if len(document.encode()) > limit:
        shown = excerpt(STRING, document.encode(), limit, ExcerptStyle.ENDS)
        assert len(shown) <= limit
        assert type(json.loads(shown)) is type(json.loads(document))
        assert b"uncut: " in shown


@given(st.lists(texts.map(str.encode) | st.binary(), max_size=4).map(b"".join), st.integers(0, 400))
def test_any_bytes_give_valid_text_within_the_limit(content, limit):
    for shown in (text.ends(content, limit), text.prefix(content, limit)):
        assert len(shown.decode().encode()) <= limit


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 60_000)), max_size=12))
def test_any_series_of_edits_round_trips(edits):
    rig, content = Rig(), b""
    for kind, size in edits:
        new, at = random.Random(size).randbytes(size), size % (len(content) + 1)
        content = [content + new, content[:at] + new + content[at:], content[at:], content * 2][
            kind
        ]
        request = traces(span({"history": content[:400_000]}, trace_id=b"t" * 16))
        assert rig.fetch(rig.one(request).ref) == request.SerializeToString()
