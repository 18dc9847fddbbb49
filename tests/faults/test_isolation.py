"""A fault stays with its stream, its tenant or its caller."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import grpc
import psutil
import pytest

from tests.support.processes import ADMIN_TOKEN, http, wait_until
from tests.support.records import span, traces, value_facts
from tests.support.s3_stub import error
from tests.support.senders import export, noise, tenant_token
from uncut.otlp.signals import TRACES


def refuse(stub, part):
    stub.answers["put"] = lambda call: part in call.key and error(403, "AccessDenied")


def names(sink):
    return sorted(record.message.name for record in sink.records())


def test_a_refused_object_holds_back_only_its_own_stream(serve, sink, stub):
    server, refused = serve(stub.env, store="s3://bucket", **sink.options), b"r" * 16
    refuse(stub, refused.hex())
    server.post(traces(span(name="held", trace_id=refused), span(name="beside")))
    sink.wait_for(1)
    for _ in range(30):
        server.post(traces(span(name="held", trace_id=refused)))
    server.post(traces(span(name="later")))
    sink.wait_for(2)
    assert names(sink) == ["beside", "later"]
    stub.answers.clear()
    sink.wait_for(33)


def test_a_refused_tenant_that_fills_the_outbox_stops_nobody_else(serve, sink, stub, tmp_path):
    token = tenant_token(tmp_path / "tokens", "red")
    options = {"tokens_file": tmp_path / "tokens", "max_outbox_bytes": "400KB", **sink.options}
    server = serve(stub.env, store="s3://bucket", **options)
    refuse(stub, "data/red/")
    kept = 0
    while server.post(traces(span({"v": noise(9000)}, name="red")), token=token).status == 200:
        kept += 1
    wait_until(lambda: server.metric("uncut_tenant_upload_failures_total", tenant="red"))
    for count in range(1, 6):
        assert server.post(traces(span({"v": noise(20_000)}, name="other"))).status == 200
        sink.wait_for(count)
        assert server.post(traces(span({"v": noise(20_000)})), token=token).status == 503
    assert names(sink) == ["other"] * 5
    assert {line["tenant"] for line in server.events("upload_failed")} == {"red"}
    assert server.metric("uncut_tenant_upload_age_seconds", tenant="red") > 0
    assert server.metric("uncut_tenant_upload_bytes", tenant="default") == 0
    stub.answers.clear()
    server.wait_drained()
    assert names(sink).count("red") == kept


def test_a_restart_while_writes_are_denied_buffers(serve, sink, stub):
    server = serve(stub.env, store="s3://bucket", **sink.options)
    wait_until((server.data_dir / "store-probed").exists)
    server.kill()
    refuse(stub, "data/")
    assert server.start().post(traces(span())).status == 200
    stub.answers.clear()
    sink.wait_for(1)


def test_metrics_answer_while_fetches_hang_on_the_store(serve, sink, stub, cleanup):
    server = serve(stub.env, store="s3://bucket", **sink.options)
    server.post(traces(*(span() for _ in range(60))))
    records, released = sink.wait_for(60), threading.Event()
    stub.answers["get"] = lambda _: released.wait(60) and None
    pool = cleanup.enter_context(ThreadPoolExecutor(60))
    cleanup.callback(released.set)
    fetches = [pool.submit(server.fetch, record.ref) for record in records]
    wait_until(lambda: stub.count("get") >= 40)
    assert http.request("GET", server.url("metrics") + "/metrics").status == 200
    assert not any(fetch.done() for fetch in fetches)


@pytest.mark.slow
def test_stalled_grpc_calls_shut_nobody_out(serve, cleanup):
    server, released = serve(), threading.Event()
    channel = cleanup.enter_context(grpc.insecure_channel(server.addresses["otlp_grpc"]))
    cleanup.callback(released.set)
    call, stalled = channel.stream_unary(f"/{TRACES.grpc_service}/Export"), []
    # Until more have been read from than the server keeps. An ordinary call follows each group.
    for _ in range(7):
        stalled += [call.future(iter(lambda: released.wait(60), True)) for _ in range(3)]
        server.metric("uncut_requests_total")  # a round trip, in which those calls arrive
        assert export(server, traces(span())) == b""
    assert stalled[0].code() is grpc.StatusCode.UNAVAILABLE


def test_small_fetches_from_a_large_segment_share_the_budget(serve, sink):
    server, size = serve(**sink.options, max_memory_bytes="8MiB"), 12 << 20
    server.post(traces(*(span({"v": noise(n)}, trace_id=b"t" * 16) for n in (1, size))))
    ref, process = sink.wait_for(2)[0].ref, psutil.Process(server.process.pid)
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(24) as pool:
        fetches = [pool.submit(server.fetch, ref) for _ in range(24)]
        while wait(fetches, 0.005).not_done:
            peak = max(peak, process.memory_info().rss)
    assert {fetch.result().status for fetch in fetches} == {200}
    assert peak - before < 8 * size


def test_large_fetches_share_a_budget(serve, sink, cleanup):
    server, size = serve(**sink.options, max_memory_bytes="16MiB"), 12 << 20
    server.post(traces(span({"v": noise(1 << 20) * 12}), span(name="small")))
    large, small = sink.wait_for(2)
    ref, process = value_facts(large)["v"][0], psutil.Process(server.process.pid)
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(24) as pool:
        fetches = [pool.submit(lambda: len(server.fetch(ref).data)) for _ in range(24)]
        while not all(fetch.done() for fetch in fetches):
            assert server.metric("uncut_fetch_memory_bytes") < 3 * size
            peak = max(peak, process.memory_info().rss)
    assert [fetch.result() for fetch in fetches] == [size] * 24
    assert peak - before < 14 * size

    # Readers that take nothing keep their share, and small fetches pass them.
    request = f"GET /v1/artifacts/{ref} HTTP/1.1\r\nauthorization: Bearer {ADMIN_TOKEN}\r\n\r\n"
    with contextlib.ExitStack() as readers:
        for _ in range(3):
            address = ("127.0.0.1", int(server.addresses["api"].rpartition(":")[2]))
            readers.enter_context(socket.create_connection(address)).sendall(request.encode())
        wait_until(lambda: server.metric("uncut_fetch_memory_bytes") > 2 * size)
        assert server.fetch(small.ref).status == 200
    wait_until(lambda: not server.metric("uncut_fetch_memory_bytes"))
