"""Hypothesis strategies for records that strain every limit."""

import json

from hypothesis import strategies as st
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from tests.support.records import FACTS, any_value, key_values, span

fragments = st.text(max_size=12) | st.sampled_from(
    ["é", "e\u0301", "👩‍👩‍👧", "🇳🇴", '\\"', "\r\n", "\0"]
)
texts = fragments | st.builds(str.__mul__, fragments, st.sampled_from([9, 90, 700, 4000]))
keys = texts | st.sampled_from(
    [*FACTS, "a", "a_ref", "a_sha256", "a_total_bytes", "uncut.artifact", "role", "type", "x.id"]
)
leaves = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | texts


def trees(leaf):
    def grow(inner):
        repeated = st.builds(list.__mul__, st.lists(inner, max_size=2), st.sampled_from([1, 20]))
        return repeated | st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4)

    return st.recursive(leaf, grow, max_leaves=6)


documents = st.builds(
    lambda tree, ascii_only, indent: json.dumps(tree, ensure_ascii=ascii_only, indent=indent),
    st.lists(trees(leaves), max_size=5) | st.dictionaries(keys, trees(leaves), max_size=5),
    st.booleans(),
    st.sampled_from([None, 2]),
)
values = trees(leaves | st.floats() | texts.map(str.encode)) | documents
attributes = st.lists(st.tuples(keys, values), max_size=5) | st.builds(
    lambda count, value: [(f"k{n}", value) for n in range(count)], st.integers(0, 140), texts
)
ids = st.binary(min_size=16, max_size=16) | st.binary(max_size=40)
events = st.fixed_dictionaries({"name": texts, "attributes": attributes.map(key_values)})
links = st.fixed_dictionaries(
    {"trace_id": ids, "trace_state": texts, "attributes": attributes.map(key_values)}
)
spans = st.builds(
    span,
    attributes,
    trace_id=ids,
    span_id=st.just(b"12345678"),
    name=texts,
    trace_state=texts,
    status=st.fixed_dictionaries({"message": texts, "code": st.integers(0, 2)}),
    events=st.builds(list.__mul__, st.lists(events, max_size=2), st.sampled_from([1, 12])),
    links=st.lists(links, max_size=2),
    dropped_attributes_count=st.sampled_from([0, 3, 2**32 - 1]),
)
log_records = st.builds(
    LogRecord,
    time_unix_nano=st.just(7),
    trace_id=ids,
    event_name=texts,
    severity_text=texts,
    body=values.map(any_value),
    attributes=attributes.map(key_values),
)
