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
from uncut.artifacts import controls
from uncut.artifacts.archive import Archive
from uncut.artifacts.gc import collect
from uncut.artifacts.identity import Identity
from uncut.artifacts.layout import SegmentName, Trace
from uncut.bounding.limits import Limits
from uncut.clock import now_ms
from uncut.config import OutputConfig
from uncut.errors import OutcomeError
from uncut.ingest.emitter import Batch, Emitter
from uncut.ingest.erasures import Erasures
from uncut.ingest.outbox.queues import Outbox
from uncut.ingest.pipeline import Pipeline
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
@pytest.mark.slow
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


TRIAL = {"eval.run.id": "r", "eval.trial.id": "a"}
IDENTITY = Identity("r", "a")


def mark_erased(store, identity):
    """What `erase` leaves of a trial whose only stored stream was another one."""
    after_ms = now_ms()
    wait_until(lambda: now_ms() > after_ms)
    store.put(Trace("default", b"o" * 16).control_key("tombstones"), b'{"at_ms": 1}')
    controls.mark_trial_erased(store, "default", identity.hashed().ties(), now_ms())


@pytest.mark.parametrize(
    ("ids", "identity"), [(TRIAL, IDENTITY), ({"session.id": "s"}, Identity(None, None, ("s",)))]
)
def test_a_stream_that_had_not_reached_the_store_goes_too(ids, identity, serve, sink, stub):
    server = serve(stub.env, store="s3://bucket", **sink.options)
    stub.answers["put"] = error(403, "AccessDenied")
    server.post(traces(span({**ids, "v": TEXT}, name="erased"), span(name="kept")))
    assert files_with(TEXT, server.data_dir)
    mark_erased(marks := MemoryStore(), identity)
    stub.objects.update({key: marks.get(key) for key in marks.objects})
    server.post(traces(span(ids, name="run again")))
    wait_until(lambda: not files_with(TEXT, server.data_dir), seconds=5)
    stub.answers.clear()
    server.wait_drained()
    assert sorted(record.message.name for record in sink.records()) == ["kept", "run again"]


@pytest.mark.parametrize(
    ("stored", "waiting", "is_late"),
    [
        ([TRIAL], [], True),  # uploaded just after the erasure; the backend is down
        ([TRIAL], [{}], True),
        ([{}], [TRIAL], True),
        ([{**TRIAL, "eval.trial.id": "b"}], [TRIAL], False),
        ([], [TRIAL, {**TRIAL, "eval.trial.id": "b"}], False),
        ([], [{**TRIAL, "eval.run.id": "other"}], False),
    ],
)
def test_a_late_stream_is_judged_by_all_of_its_ids(stored, waiting, is_late, tmp_path):
    store, outbox = CountingStore(), Outbox(tmp_path, 1 << 20, Metrics())
    pipeline = Pipeline(None, Emitter(OutputConfig(Limits(), None, None)), outbox.commit)

    def send(records):
        for ids in records:
            body = traces(span(ids, trace_id=ERASED.id)).SerializeToString()
            pipeline.accept("default", TRACES, body)

    def upload():
        rows = outbox.uploads("default", 0, 100, 1 << 20)
        store.put_all([(row.key, row.data) for row in rows])
        outbox.done(rows)

    send(stored)
    upload()
    send(waiting)
    send_others = traces(*(span({**TRIAL, "eval.trial.id": f"t{n}"}) for n in range(20)))
    pipeline.accept("default", TRACES, send_others.SerializeToString())
    mark_erased(store, IDENTITY)
    Erasures(store, outbox, 60).watch()
    assert store.requests <= 6
    upload()
    forwarded = [row for row in outbox.released(TRACES, 1 << 20, ()) if row.stream == ERASED]
    assert len(forwarded) == (0 if is_late else len(stored + waiting))
    if is_late:
        with pytest.raises(OutcomeError, match="erased"):
            Archive(store).read_trace(ERASED)
    assert collect(store, ["default"], dry_run=False).erased_traces_swept == is_late


def test_a_late_stream_with_another_conversation_is_not_destroyed(tmp_path):
    store, outbox = MemoryStore(), Outbox(tmp_path, 1 << 20, Metrics())
    both = traces(*(span({"session.id": name}, trace_id=ERASED.id) for name in "ab"))
    Pipeline(None, None, outbox.commit).accept("default", TRACES, both.SerializeToString())
    for name, is_kept in (("a", True), ("b", False)):
        mark_erased(store, Identity(None, None, (name,)))
        Erasures(store, outbox, 60).watch()
        assert bool(outbox.room.used_bytes) == is_kept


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
