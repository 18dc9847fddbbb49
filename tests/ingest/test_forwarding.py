"""What a backend's answers lead to."""

import json
import time

import pytest

from tests.support.processes import run_uncut, wait_until
from tests.support.records import assert_bounded, logs, records_of, span, traces
from tests.support.senders import noise
from uncut.otlp.signals import TRACES


@pytest.fixture(params=["grpc", "http/protobuf"])
def sink(request, make_sink):
    return make_sink(request.param)


def names(sink):
    return [record.message.name for record in sink.records("traces")]


def test_requests_are_split_by_bytes_and_again_when_too_large(serve, sink):
    server = serve(**sink.options, max_forward_bytes=20_000)
    offered = []
    sink.answer = lambda _, body: offered.append(len(body)) or (413 if len(body) > 6000 else b"")
    server.post(traces(*(span({"v": noise(1500)}, name=str(n)) for n in range(40))))
    server.wait_drained()
    assert 6000 < max(offered) <= 20_000
    assert names(sink) == [str(n) for n in range(40)]


def test_a_rejection_is_counted_and_blocks_nothing(serve, sink):
    server = serve(**sink.options)
    sink.answer = lambda *_: 503  # so that the requests wait, and are then sent as one
    for name in ("first", "second", "poison", "last"):
        server.post(traces(span(name=name)))
    server.post(logs({"event_name": "unsupported"}), "logs")
    server.wait_drained(queue="upload")
    sink.answer = lambda signal, body: (
        404 if signal == "logs" else 400 if b"poison" in body else b""
    )
    server.wait_drained()
    assert names(sink) == ["first", "second", "last"]
    for signal in ("traces", "logs"):
        assert server.metric("uncut_records_total", signal=signal, result="rejected") == 1
    assert server.events("backend_rejected")


def test_a_rejected_record_does_not_cost_its_request(serve, sink):
    server = serve(**sink.options)
    sink.answer = lambda _, body: 400 if b"poison" in body else b""
    sent = [str(n) for n in range(20)]
    server.post(
        traces(*(span(name=n, trace_id=b"t" * 16) for n in [*sent[:7], "poison", *sent[7:]]))
    )
    server.wait_drained()
    assert names(sink) == sent
    assert server.metric("uncut_records_total", result="rejected") == 1


@pytest.mark.slow
def test_a_throttling_backend_is_given_time_and_gets_everything(serve, sink):
    server, calls = serve(**sink.options), []
    sink.answer = lambda *_: calls.append(time.monotonic()) or (429 if len(calls) <= 4 else b"")
    server.post(traces(*(span() for _ in range(200))))
    server.wait_drained()
    assert len(sink.records()) == 200
    assert calls[4] - calls[0] > 1.4
    assert server.metric("uncut_forward_requests_total", result="too_large") == 0


@pytest.mark.slow
def test_a_record_that_is_always_refused_blocks_nothing(serve, make_sink):
    sink = make_sink()
    server = serve(**sink.options)
    sink.answer = lambda _, body: 429 if b"poison" in body else b""
    server.post(traces(*(span(name=name, trace_id=b"t" * 16) for name in ("poison", "beside"))))
    wait_until(lambda: server.metric("uncut_forward_requests_total"))
    server.post(traces(span(name="behind")))
    sink.wait_for(2)
    assert names(sink) == ["behind", "beside"]


@pytest.mark.slow
def test_partial_success_is_counted_and_not_resent(serve, sink):
    server = serve(**sink.options)
    partial = TRACES.response(partial_success={"rejected_spans": 2, "error_message": "SECRET"})
    sink.answer = lambda *_: partial.SerializeToString()
    server.post(traces(span(), span(), span()))
    server.wait_drained()
    assert len(sink.requests) == 1
    assert server.metric("uncut_records_total", result="rejected") == 2
    assert server.metric("uncut_records_total", result="forwarded") == 1
    assert "SECRET" not in server.log_path.read_text()


def test_a_bad_id_does_not_cost_its_neighbours_at_a_strict_backend(serve, sink):
    server = serve(**sink.options)
    sink.answer = lambda signal, body: (
        b"" if all(len(r.message.trace_id) == 16 for r in records_of(signal, body)) else 400
    )
    server.post(traces(span(name="a"), span(trace_id=b"short"), span(name="b")))
    server.wait_drained()
    assert names(sink) == ["a", "b"]


def test_a_refused_credential_is_retried(serve, sink):
    server = serve(**sink.options, forward_headers="authorization=Bearer SECRET")
    sink.answer = lambda *_: 401
    server.post(traces(span()))
    wait_until(lambda: server.metric("uncut_forward_requests_total", result="unauthorized") > 1)
    sink.answer = lambda *_: b""
    sink.wait_for(1)
    assert "SECRET" not in server.log_path.read_text()


@pytest.mark.slow
def test_a_dead_backend_never_stops_archiving_and_resend_refills_it(serve, sink):
    server = serve(**sink.options, max_outbox_bytes="40KB")
    sink.stop()
    server.post(traces(span(name="0")))
    wait_until(lambda: server.metric("uncut_forward_requests_total", result="unavailable"))
    for number in range(1, 40):
        request = traces(span({"v": "x " * 5000}, name=str(number), trace_id=b"t" * 16))
        assert server.post(request).status == 200
        server.wait_drained(queue="upload")
    assert server.metric("uncut_records_total", result="shed") > 20
    sink.start()
    server.wait_drained()
    first_time = {record.message.name: record for record in sink.records()}
    assert "39" in first_time and "1" not in first_time

    direct = [
        "--store",
        server.store,
        "--excerpt=ends",
        *(f"--{k.replace('_', '-')}={v}" for k, v in sink.options.items()),
    ]
    for where in (direct, ["--server", server.url()]):
        sink.requests.clear()
        result = run_uncut("resend", "--since=1h", "--json", *where, check=True)
        assert json.loads(result.stdout) == {"sent": 40, "rejected": 0, "unreadable": {}}
        again = {record.message.name: record for record in sink.records()}
        assert len(again) == 40 and again["39"].identity == first_time["39"].identity
        assert_bounded(again["1"])
    result = run_uncut("resend", "--since=2h", "--until=1h", *direct, check=True)
    assert result.stdout.startswith(b"Sent 0 records")
