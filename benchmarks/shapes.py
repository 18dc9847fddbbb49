"""The workloads' content in other forms."""

import dataclasses
import json

from benchmarks.stage import Load
from tests.support.records import logs, records_of, span, traces
from uncut.otlp import envelope
from uncut.otlp.json_codec import to_json_tree
from uncut.otlp.signals import TRACES


def as_log_records(load):
    def convert(body):
        spans = [record.message for record in records_of("traces", body)]
        fields = [
            {
                "trace_id": item.trace_id,
                "span_id": item.span_id,
                "event_name": item.name,
                "time_unix_nano": item.end_time_unix_nano,
                "attributes": item.attributes,
            }
            for item in spans
        ]
        return logs(*fields).SerializeToString()

    return Load.of(map(convert, load.bodies), signal="logs")


def as_json(load):
    trees = (to_json_tree(TRACES.request, body) for body in load.bodies)
    bodies = [json.dumps(tree, ensure_ascii=False).encode() for tree in trees]
    return dataclasses.replace(load, bodies=bodies, transport="json")


def one_span_per_request(requests):
    return Load.of(envelope.join([record]) for body in requests for record in envelope.split(body))


def one_huge_request(value):
    return Load.of([traces(span({"gen_ai.tool.call.result": value})).SerializeToString()])
