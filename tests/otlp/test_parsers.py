"""Our own parsers give the right value or a named error, whatever they are fed."""

import base64
import contextlib
import json

from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st

from tests.support.in_process import Rig
from tests.support.records import span, traces
from tests.support.strategies import spans
from uncut.artifacts import segments
from uncut.artifacts.layout import SegmentName, Trace
from uncut.artifacts.refs import Kind, Ref
from uncut.compression import zstd
from uncut.errors import Outcome, OutcomeError, RefusedError
from uncut.otlp.json_codec import to_json_tree, to_protobuf
from uncut.otlp.signals import METRICS, TRACES

sixteen, numbers = st.binary(min_size=16, max_size=16), st.integers(0, 2**32 - 1)
times = st.integers(0, 10**13 - 1)
tenants = st.from_regex(r"[a-z0-9][a-z0-9_-]{0,62}", fullmatch=True)
names = st.builds(SegmentName, st.builds(Trace, tenants, sixteen), times, times, sixteen)
refs = st.builds(Ref, names, st.sampled_from(Kind), numbers, numbers, numbers, sixteen)
damages = st.lists(st.tuples(st.integers(0), st.integers(0, 255)), min_size=1, max_size=3)


def damaged(data, damage):
    data = bytearray(data)
    for place, byte in damage:
        data[place % len(data)] = byte
    return bytes(data)


def with_hex_ids(node):
    if isinstance(node, list):
        return [with_hex_ids(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: base64.b64decode(value).hex() if key.endswith("Id") else with_hex_ids(value)
        for key, value in node.items()
    }


@given(refs, damages)
def test_a_ref_round_trips_and_a_typo_is_invalid(ref, damage):
    text = str(ref)
    assert len(text) <= 255 and Ref.parse(text) == ref
    assert SegmentName.from_key(ref.segment.key) == ref.segment
    mistyped = damaged(text.encode(), damage).decode("latin-1")
    try:
        assert Ref.parse(mistyped) == ref
    except OutcomeError as error:
        assert error.outcome is Outcome.INVALID


@given(damages)
def test_a_forged_segment_never_gives_other_bytes(damage):
    rig, request = Rig(), traces(span({"v": "abcdefgh" * 8}, trace_id=b"t" * 16))
    ref = Ref.parse(rig.one(request).ref)
    forged = zstd.compress(damaged(zstd.decompress(rig.store.get(ref.segment.key)), damage))
    name = ref.segment._replace(digest=segments.digest_of(forged))
    rig.store.put(name.key, forged)
    with contextlib.suppress(OutcomeError):
        assert rig.archive.fetch(ref._replace(segment=name)) == request.SerializeToString()
    stored = rig.archive.read_trace(name.trace)
    assert request.SerializeToString() in [_read_or_none(record) for record in stored.records]


def _read_or_none(record):
    with contextlib.suppress(OutcomeError):
        return record.read()


@given(spans, st.booleans())
def test_json_gives_what_the_protobuf_library_would(sent, ascii_only):
    request = traces(sent)
    tree = with_hex_ids(json_format.MessageToDict(request, use_integers_for_enums=True))
    document = json.dumps({**tree, "unknown": [1]}, ensure_ascii=ascii_only).encode()
    decoded = TRACES.request.FromString(to_protobuf(TRACES.request, document))
    assert json_format.MessageToDict(decoded) == json_format.MessageToDict(request)
    assert to_json_tree(TRACES.request, request.SerializeToString()) == tree


def test_json_numbers_come_as_strings_or_numbers():
    point = {
        "timeUnixNano": 1800000000123456789,
        "count": "3",
        "scale": -2,
        "sum": "Infinity",
        "positive": {"offset": -1, "bucketCounts": ["0", 2]},
    }
    histogram = {"dataPoints": [point], "aggregationTemporality": "AGGREGATION_TEMPORALITY_DELTA"}
    tree = {
        "resourceMetrics": [{"scopeMetrics": [{"metrics": [{"exponentialHistogram": histogram}]}]}]
    }
    encoded = to_protobuf(METRICS.request, json.dumps(tree).encode())
    assert METRICS.request.FromString(encoded) == json_format.ParseDict(tree, METRICS.request())


json_keys = st.sampled_from(
    [
        "traceId",
        "name",
        "kind",
        "flags",
        "attributes",
        "key",
        "value",
        "values",
        "stringValue",
        "intValue",
        "doubleValue",
        "boolValue",
        "bytesValue",
        "arrayValue",
        "startTimeUnixNano",
        "status",
        "code",
    ]
)
json_leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
json_trees = st.recursive(
    json_leaves | st.sampled_from(["1e999999999", "sNaN", "-0", "=", "\ud800="]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(json_keys, inner, max_size=3),
)


@given(st.dictionaries(json_keys, json_trees, max_size=2), st.none() | damages)
def test_any_json_is_refused_by_name_or_bounded(node, damage):
    scopes = [{"spans": [node, {"attributes": [{"key": "k", "value": node}]}]}]
    document = json.dumps({"resourceSpans": [{"scopeSpans": scopes}]}).encode()
    with contextlib.suppress(RefusedError):
        body = to_protobuf(TRACES.request, damaged(document, damage) if damage else document)
        assert len(Rig().send(body)) == 2 or damage
