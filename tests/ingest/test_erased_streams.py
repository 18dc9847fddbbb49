"""What an erasure does to a server that still holds, or still receives, the stream."""

import contextlib
import random
import re

import pytest

from tests.support.in_process import MemoryStore
from tests.support.processes import run_uncut, wait_until
from tests.support.records import span, traces
from tests.support.s3_stub import error
from tests.support.senders import noise
from uncut.artifacts.layout import SegmentName, Trace
from uncut.ingest.emitter import Batch
from uncut.ingest.erasures import Erasures
from uncut.ingest.outbox.queues import Outbox
from uncut.metrics import Metrics
from uncut.otlp.signals import TRACES

ERASED, TEXT = Trace("default", b"e" * 16), "the patient's name"


def files_with(text, data_dir):
    found = []
    for path in [*data_dir.glob("outbox*"), *data_dir.glob("spool/*")]:
        with contextlib.suppress(FileNotFoundError):
            found += [path] * (text.encode() in path.read_bytes())
    return found


def private(size=0):
    return span({"v": TEXT, "more": noise(size)}, name="erased", trace_id=ERASED.id)


@pytest.mark.parametrize("backend", ["up", "down", "down across a restart"])
def test_erased_text_leaves_the_outbox_and_is_not_forwarded(backend, serve, sink):
    server = serve(**sink.options)
    sink.answer = lambda *_: b"" if backend == "up" else 503
    server.post(traces(private(), span(name="kept")))
    assert files_with(TEXT, server.data_dir)
    wait_until(lambda: server.metric("uncut_forward_requests_total"))
    if backend == "down across a restart":
        server.kill()
    run_uncut("erase", ERASED.id.hex(), "--yes", "--store", server.store, check=True)
    if backend == "down across a restart":
        sink.answer = lambda *_: b""
        server.start()
    wait_until(lambda: not files_with(TEXT, server.data_dir), seconds=5)
    sink.answer = lambda *_: b""

    assert server.post(traces(private(), private(), span(name="later"))).status == 200
    server.wait_drained()
    names = [record.message.name for record in sink.records()]
    assert names == ["erased"] * (backend == "up") + ["kept", "later"]
    assert server.metric("uncut_records_total", result="erased") == 2 + (backend != "up")
    assert not list(server.data_dir.glob(f"store/data/*/traces/{ERASED.id.hex()}/*"))


def test_waiting_uploads_are_erased_and_counted_without_a_backend(serve, stub):
    server = serve(stub.env, store="s3://bucket")
    stub.answers["put"] = error(503, "SlowDown")
    server.post(traces(private(600_000), private()))
    assert list(server.data_dir.glob("spool/*"))
    stub.objects[ERASED.control_key("tombstones")] = b'{"at_ms": 1}'
    wait_until(lambda: not list(server.data_dir.glob("spool/*")), seconds=5)
    wait_until(lambda: server.metric("uncut_records_total", result="erased") == 2)
    server.wait_drained()


def test_a_sidecar_that_only_writes_asks_once_and_says_nothing(serve, sink, stub):
    stub.answers["list"] = stub.answers["get"] = error(403, "AccessDenied")
    server = serve(stub.env, store="s3://bucket", api="off", **sink.options)
    for count in range(1, 6):
        server.post(traces(span()))
        sink.wait_for(count)
    assert stub.count("list") + stub.count("get") == 1
    assert len(server.log_path.read_text().splitlines()) == len(server.events("ready")) == 1


class CountingStore(MemoryStore):
    requests = 0

    def get(self, key):
        self.requests += 1
        return super().get(key)

    def list(self, prefix):
        self.requests += 1
        for number, item in enumerate(super().list(prefix)):
            self.requests += number > 0 and number % 1000 == 0
            yield item


@pytest.mark.parametrize(
    ("tombstones", "streams", "requests"), [(10, 500, 1), (20_000, 3, 4), (5000, 500, 6)]
)
def test_the_cheaper_way_finds_the_tombstone(tombstones, streams, requests, tmp_path):
    store = CountingStore()
    for trace in [ERASED, *(Trace("default", n.to_bytes(16)) for n in range(tombstones))]:
        store.put(trace.control_key("tombstones"), b"{}")
    erasures = Erasures(store, Outbox(tmp_path, 1 << 20, Metrics()), 60)
    asked = [ERASED, *(Trace("default", b"live" + n.to_bytes(12)) for n in range(streams - 1))]
    assert erasures.enforce(asked)
    assert list(filter(erasures.is_erased, asked)) == [ERASED]
    assert store.requests == requests


def test_no_deleted_row_survives_a_scrub(tmp_path):
    """Rows move between pages as their neighbours go, and SQLite leaves copies behind."""
    outbox, chance, waiting = Outbox(tmp_path, 1 << 30, Metrics()), random.Random(1), {}
    for number in range(1500):
        stream, mark = Trace("default", number.to_bytes(16)), f"<{number:06}>"
        data = mark.encode() * chance.choice([5, 40, 150, 400, 3000])
        waiting[stream] = mark, Batch(TRACES, data, 1, False, SegmentName(stream, 1, 0, bytes(16)))
    outbox.commit((), [batch for _, batch in waiting.values()])
    erased = chance.sample(sorted(waiting), 1200)
    outbox.erase(erased)
    outbox.scrub()
    left = b"".join(path.read_bytes() for path in tmp_path.glob("outbox*"))
    found = set(re.findall(r"<\d{6}>", left.decode("latin-1")))
    assert found == {mark for stream, (mark, _) in waiting.items() if stream not in set(erased)}
