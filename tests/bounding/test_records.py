import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support import captures
from tests.support.in_process import Rig
from tests.support.records import FACTS, any_value, key_values, logs, span, traces, value_facts
from uncut.bounding.limits import ExcerptStyle
from uncut.otlp import json_codec
from uncut.otlp.signals import SIGNALS

KEEP = {
    "gen_ai.request.model": "coder",
    "gen_ai.usage.input_tokens": 9,
    "gen_ai.response.id": "r1",
    "llm.token_count.total": 12,
    "llm.model_name": "coder",
    "error.type": "Timeout",
    "order.id": "o1",
}


@pytest.mark.parametrize("limits", [{}, {"max_attributes": 16}, {"max_record_bytes": 4096}])
def test_content_goes_first_and_the_oldest_of_it(limits):
    messages = {f"llm.input_messages.{n}.message.content": "x " * 2000 for n in range(300)}
    record = Rig(**limits).one(traces(span({**messages, **KEEP, "colour": "red"})))
    got = record.attributes
    assert KEEP.items() <= got.items() and got["colour"] == "red"
    assert "llm.input_messages.299.message.content" in got
    assert "llm.input_messages.0.message.content" not in got
    kept = [key for key in got if key in messages]
    assert record.message.dropped_attributes_count == 300 - len(kept)


def test_only_the_eight_largest_cuts_get_facts():
    record = Rig().one(traces(span({f"k{n}": "x " * (2000 + n) for n in range(10)})))
    assert set(value_facts(record)) == {f"k{n}" for n in range(2, 10)}


def test_the_displayed_length_of_a_map_with_an_empty_key_is_what_a_backend_measures():
    record = Rig().one(traces(span({"map": {"": "a", "long": "x " * 2000}})))
    assert value_facts(record)["map"][3] == record.message.attributes[0].value.ByteSize()


def test_value_facts_give_way_before_attributes():
    sent = {f"k{n}": "x " * 2000 for n in range(12)}
    assert set(Rig(max_attributes=16).one(traces(span(sent))).attributes) == {*sent, *FACTS}


def test_a_record_at_the_limit_is_unchanged_and_one_byte_more_is_cut():
    rig = Rig(max_record_bytes=4096)

    def send(size):
        return rig.one(traces(span({"a": "x" * 2000, "b": "y" * size})))

    room = 4096 - send(1000).message.ByteSize()
    assert send(1000 + room).message.ByteSize() == 4096
    assert send(1000 + room).attributes["uncut.truncated"] is False
    assert send(1001 + room).attributes["uncut.truncated"] is True


def test_the_newest_events_and_every_exception_stay():
    events = [{"name": "exception", "attributes": key_values({"exception.type": "OSError"})}]
    events += [
        {"name": f"e{n}", "attributes": key_values({"content": "x " * 900})} for n in range(500)
    ]
    message = Rig().one(traces(span(events=events, dropped_events_count=2))).message
    assert (message.events[0].name, message.events[-1].name) == ("exception", "e499")
    assert len(message.events) + message.dropped_events_count == 503


def test_forged_facts_are_archived_and_not_emitted():
    rig = Rig()
    real_ref = rig.one(traces(span())).ref
    forged = {
        "uncut.truncated": False,
        "uncut.sha256": "0" * 64,
        "uncut.url": "https://evil.example",
        "a_ref": real_ref,
        "a_sha256": "0" * 64,
        "long_total_bytes": 1,
    }
    honest = {"uncut.source.trial_id": "t1", "file_sha256": "abc", "long": "x " * 2000}
    request = traces(span({**forged, **honest}), resource={"uncut.artifact_ref": real_ref})
    record = rig.one(request)
    got = record.attributes
    assert not {"uncut.url", "a_ref", "a_sha256"} & got.keys()
    assert (got["uncut.truncated"], got["long_total_bytes"]) == (True, 4000)
    assert (got["uncut.source.trial_id"], got["file_sha256"]) == ("t1", "abc")
    assert not record.resource_group.resource.attributes
    assert rig.fetch(record.ref) == request.SerializeToString()


def test_an_incoming_truncated_flag_stays_true():
    assert Rig().one(traces(span({"uncut.truncated": True}))).attributes["uncut.truncated"]


def test_a_ref_to_another_store_is_left_alone():
    got = Rig().one(traces(span({"k": "x " * 2000, "k_ref": "s3://theirs/1"}))).attributes
    assert got["k_ref"] == "s3://theirs/1"
    assert not {"k_sha256", "k_total_bytes", "k_displayed_bytes"} & got.keys()


def test_a_cut_resource_marks_each_of_its_records():
    records = Rig().send(traces(span(), span(), resource={"process.command_line": "x " * 5000}))
    assert [record.attributes["uncut.truncated"] for record in records] == [True, True]


@pytest.mark.parametrize(("size", "kept"), [(100, True), (100_000, False)])
def test_unknown_fields_count_against_the_record(size, kept):
    unknown = b"\xfa\x7f" + any_value("u" * size).SerializeToString()[1:]
    record = Rig().one(traces(Span.FromString(span().SerializeToString() + unknown)))
    assert (unknown in record.message.SerializeToString()) == kept
    assert record.attributes["uncut.truncated"] != kept


def test_the_url_leads_to_the_ref():
    got = Rig(public_url="https://uncut.example/").one(traces(span())).attributes
    assert got["uncut.url"] == "https://uncut.example/r/" + got["uncut.artifact_ref"]


class TestExcerptNone:
    def test_no_content_leaves_from_any_place(self):
        secret = "SECRET"
        hidden = {
            "new.dialect": secret,
            secret: 1,
            "gen_ai.request.stop_sequences": [secret],
            "gen_ai.request.model": f"a {secret} sentence",
            "exception.message": secret,
            "uncut.source.final_state": secret,
        }
        holder = {"attributes": key_values(hidden)}
        sent = span(
            hidden,
            name=f"chat about {secret}",
            trace_state=f"k={secret}",
            status={"message": secret, "code": 2},
            events=[{"name": secret, **holder}],
            links=[{"trace_state": secret, **holder}],
        )
        sent.MergeFromString(b"\xfa\x7f\x06SECRET")
        request = traces(sent, resource=hidden, scope=holder)
        request.resource_spans[0].schema_url = secret
        log = LogRecord(body=any_value(secret), severity_text=secret, event_name=secret, **holder)
        rig = Rig(excerpt=ExcerptStyle.NONE)
        for signal, body in (("logs", logs(log)), ("traces", request)):
            record = rig.one(body, signal)
            assert secret.encode() not in rig.batches[0].data
            assert set(record.attributes) == set(FACTS)
        assert (record.message.name, record.message.status.code) == ("chat [uncut: withheld]", 2)

    @pytest.mark.parametrize("name", captures.NAMES)
    def test_no_content_leaves_from_any_capture(self, name):
        rig = Rig(excerpt=ExcerptStyle.NONE)
        for signal, is_json, body in captures.requests_of(name):
            body = json_codec.to_protobuf(SIGNALS[signal].request, body) if is_json else body
            rig.send(body, signal)
            leaving = b"".join(batch.data for batch in rig.batches)
            for words in (b"ledger rounding", b"41 passed", b"conftest", b"coding agent", b"iVBOR"):
                assert words not in leaving

    def test_metadata_leaves_untouched(self):
        metadata = {
            "gen_ai.request.model": "coder",
            "gen_ai.usage.input_tokens": 9,
            "gen_ai.response.finish_reasons": ["stop"],
            "team.name": "two words",
        }
        rig = Rig(excerpt=ExcerptStyle.NONE, allow_attributes=("team.*",), allow_names=("step *",))
        for name in ("chat coder", "step 4"):
            record = rig.one(traces(span(metadata, name=name), resource={"service.name": "a"}))
            assert record.message.name == name
            assert metadata.items() <= record.attributes.items()
            assert record.attributes["uncut.truncated"] is False
