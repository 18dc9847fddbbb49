import signal
import sys
import threading
import time

import grpc
import psutil
import pytest
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_traces
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_traces
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.faults.harness import FAILURES, FAULTS, Harness
from tests.support.processes import Server, free_port, http, run_uncut, wait_until
from tests.support.records import assert_refs_resolve, fetcher, span, traces
from tests.support.senders import export, noise


@pytest.mark.skipif(sys.platform != "linux", reason="a full disk is simulated with prlimit")
@pytest.mark.slow
def test_nothing_is_lost_or_dangling(tmp_path, s3, cleanup, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value or "")
    harness = Harness(1, tmp_path, s3, cleanup)
    harness.run_faults(kills=range(len(FAULTS) + 1))
    report = harness.check()
    assert not any(report[name] for name in FAILURES), report
    assert report["acknowledged"] > 20
    assert report["refusals"].keys() <= {"HTTP 503", "UNAVAILABLE", "no connection"}


def fill_outbox(server):
    """Returns how many requests went in before the first refusal, and that refusal."""
    for count in range(100):
        if (response := server.post(traces(span({"v": noise(20_000)})))).status != 200:
            return count, response
    raise AssertionError("the outbox never filled")


def test_a_full_outbox_asks_for_a_retry_that_the_stock_sdks_make(serve, sink, bucket, proxy):
    server = serve(proxy.env, store=f"s3://{bucket}", max_outbox_bytes="100KB", **sink.options)
    proxy.mode = "down"
    accepted, refusal = fill_outbox(server)
    assert (refusal.status, refusal.headers["retry-after"]) == (503, "1")
    assert server.metric("uncut_outbox_bytes") <= 100_000
    with pytest.raises(grpc.RpcError) as raised:
        export(server, traces(span({"v": noise(20_000)})))
    trailers = dict(raised.value.trailing_metadata())
    [detail] = status_pb2.Status.FromString(trailers["grpc-status-details-bin"]).details
    assert raised.value.code() is grpc.StatusCode.UNAVAILABLE
    assert trailers["google.rpc.retryinfo-bin"] == detail.value
    assert error_details_pb2.RetryInfo.FromString(detail.value).retry_delay.seconds == 1
    assert http.request("GET", server.url("metrics") + "/readyz").status == 200

    def send(exporter):
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        provider.get_tracer("t").start_span("patient", attributes={"v": noise(20_000)}).end()

    exporters = [
        grpc_traces.OTLPSpanExporter(server.url("otlp_grpc")),
        http_traces.OTLPSpanExporter(server.url("otlp_http") + "/v1/traces"),
    ]
    for exporter in exporters:
        threading.Thread(target=send, args=(exporter,)).start()
    wait_until(lambda: server.metric("uncut_requests_total", result="busy") >= 4)
    proxy.mode = "up"
    assert [record.message.name for record in sink.wait_for(accepted + 2)].count("patient") == 2


@pytest.mark.parametrize("protocol", ["grpc", "http"])
@pytest.mark.slow
def test_many_large_senders_stay_within_memory(protocol, serve):
    server = serve(api="off")
    body = traces(span({"v": "some output\n" * 5_000_000})).SerializeToString()
    results = []

    def send():
        try:
            results.append(export(server, body) if protocol == "grpc" else server.post(body).status)
        except grpc.RpcError as error:
            results.append(error.code())

    senders = [threading.Thread(target=send) for _ in range(32)]
    for sender in senders:
        sender.start()
    process, peak = psutil.Process(server.process.pid), 0
    while any(sender.is_alive() for sender in senders):
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    accepted, busy = (b"", grpc.StatusCode.UNAVAILABLE) if protocol == "grpc" else (200, 503)
    assert len(results) == 32 and accepted in results and set(results) <= {accepted, busy}
    assert peak < 32 * len(body) / 2
    assert server.post(traces(span())).status == 200


def test_sigterm_drains(serve, sink, bucket, proxy):
    server = serve(proxy.env, store=f"s3://{bucket}", **sink.options)
    proxy.delay = 0.5
    for _ in range(5):
        server.post(traces(span()))
    assert server.stop() == 0
    assert len(sink.records()) == 5


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_what_cannot_drain_goes_out_at_the_next_start(how, serve, sink, bucket, proxy):
    proxy.mode = "hang"
    server = serve(proxy.env, store=f"s3://{bucket}", drain_timeout="500ms", **sink.options)
    assert server.events("store_unreachable")
    for size in (10, 2_000_000):
        assert server.post(traces(span({"v": noise(size)}))).status == 200
    assert server.stop(how) != 0
    if how is signal.SIGTERM:
        assert server.events("not_drained")[0]["upload_bytes"] > 1_000_000
    proxy.mode = "up"
    server.start()
    for record in sink.wait_for(2):
        assert_refs_resolve(record, fetcher(server))
    server.wait_drained()
    wait_until(lambda: not any((server.data_dir / "spool").iterdir()))


def refusal_to_start(folder, env=None, **options):
    result = run_uncut("serve", *Server(folder, **options).arguments(), env=env)
    assert result.returncode != 0
    return result.stderr.decode()


@pytest.mark.slow
def test_a_second_instance_is_refused(serve, tmp_path):
    first = serve()
    assert "in use by another Uncut" in refusal_to_start(first.data_dir)
    for name in ("otlp_grpc", "otlp_http", "api", "metrics"):
        message = refusal_to_start(tmp_path / "second", **{name: first.addresses[name]})
        assert f"{name.replace('_', '-')} cannot listen" in message


def test_a_missing_bucket_or_refused_write_stops_start_up(tmp_path, s3, bucket):
    assert "NoSuchBucket" in refusal_to_start(tmp_path / "a", s3.env, store="s3://no-such-bucket")
    reader = s3.user(
        [{"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::*"]}]
    )
    assert "s3:PutObject" in refusal_to_start(tmp_path / "a", reader, store=f"s3://{bucket}")


def test_waiting_uploads_are_not_sent_to_another_store(serve, s3, bucket, proxy):
    server = serve(proxy.env, store=f"s3://{bucket}")
    server.post(traces(span()))
    server.wait_drained()
    proxy.mode = "down"
    server.post(traces(span()))
    server.kill()
    assert f"belong in s3://{bucket}," in refusal_to_start(server.data_dir)


def test_an_unreachable_store_does_not(serve):
    env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
    server = serve(env, store="s3://somewhere")
    assert http.request("GET", server.url("metrics") + "/readyz").status == 200
    assert server.post(traces(span())).status == 200
