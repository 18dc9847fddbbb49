"""Sends load through a real service while breaking things, then checks that nothing was lost.

python -m tests.faults.harness --seed 1 --kills 200 --outage-seconds 600
"""

import collections
import contextlib
import hashlib
import itertools
import json
import os
import random
import resource
import tempfile
import threading
import time
from pathlib import Path

import click
import grpc
import urllib3
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from tests.support.processes import Server, clean_env, free_port
from tests.support.proxy import FaultyProxy
from tests.support.records import (
    any_value,
    assert_bounded,
    assert_refs_resolve,
    fetcher,
    logs,
    records_of,
    span,
    traces,
)
from tests.support.s3 import S3Server
from tests.support.sink import Sink
from uncut.artifacts.archive import Archive
from uncut.artifacts.refs import Ref
from uncut.errors import OutcomeError
from uncut.otlp.signals import SIGNALS
from uncut.store import open_store

FAULTS = ("down", "hang", "throttle", "lose_replies", "slow", "backend", "disk")


class Sender(threading.Thread):
    """An agent whose history grows. A refused request is dropped, as an SDK soon would."""

    def __init__(self, seed, server, use_grpc, pause):
        super().__init__(daemon=True)
        self.random, self.server, self.pause = random.Random(seed), server, pause
        options = [("grpc.max_reconnect_backoff_ms", 200), ("grpc.min_reconnect_backoff_ms", 100)]
        self.channel = use_grpc and grpc.insecure_channel(server.options["otlp_grpc"], options)
        self.acknowledged, self.refusals = set(), collections.Counter()
        self.done = threading.Event()

    def run(self):
        for signal, request in self._requests():
            if self.done.wait(self.random.uniform(0, 2 * self.pause)):
                return
            body = request.SerializeToString()
            if refusal := self._send(signal, body):
                self.refusals[refusal] += 1
            else:
                self.acknowledged.add(hashlib.sha256(body).hexdigest())

    def _requests(self):
        """One record a request, so that a request's hash is its complete record's."""
        while True:
            trace_id, history = self.random.randbytes(16), []
            for step in range(self.random.randint(1, 25)):
                size = 400_000 if self.random.random() < 0.01 else self.random.randint(10, 3000)
                history.append({"role": "tool", "content": self.random.randbytes(size).hex()})
                ids = {"trace_id": trace_id, "span_id": self.random.randbytes(8)}
                if step % 4 == 3:
                    yield "logs", logs(LogRecord(body=any_value(history), **ids))
                else:
                    attributes = {"messages": json.dumps(history), "eval.trial.id": trace_id.hex()}
                    yield "traces", traces(span(attributes, **ids))

    def _send(self, signal, body):
        try:
            if self.channel:
                self.channel.unary_unary(f"/{SIGNALS[signal].grpc_service}/Export")(body, 10)
                return None
            status = self.server.post(body, signal).status
            return status != 200 and f"HTTP {status}"
        except grpc.RpcError as error:
            return error.code().name
        except urllib3.exceptions.HTTPError:
            return "no connection"


class Harness:
    """`small_disk` is a small filesystem to fill. Without one, a file size limit stands in."""

    def __init__(self, seed, folder, s3, stack, pause=0.05, small_disk=None):
        self.random, self.small_disk = random.Random(seed), small_disk
        self.folder, self.s3 = folder, s3
        self.store = f"s3://{s3.new_bucket()}"
        self.proxy, self.sink = FaultyProxy(s3.port), Sink()
        stack.callback(self.proxy.stop)
        stack.callback(lambda: self.sink.stop())
        self.server = Server(
            (small_disk or folder) / "writer",
            {**s3.env, "AWS_ENDPOINT_URL": self.proxy.endpoint},
            store=self.store,
            otlp_grpc=f"127.0.0.1:{free_port()}",
            api="off",
            **self.sink.options,
        )
        self.server.log_path = folder / "writer.log"
        stack.callback(self.server.kill)
        self.archive = Archive(open_store(self.store))
        self.dangling, self.injected = [], collections.Counter()
        self.sink.answer = self._check_on_arrival
        self.server.start()
        self.senders = [Sender(seed * 10 + n, self.server, n % 2, pause) for n in range(4)]
        for sender in self.senders:
            sender.start()
            stack.callback(sender.done.set)

    def _check_on_arrival(self, signal, body):
        """Reads the bucket itself, not through the faulty proxy."""
        for record in records_of(signal, body):
            try:
                self.archive.fetch(Ref.parse(record.ref))
            except OutcomeError as error:
                self.dangling.append((record.ref, str(error)))
        return b""

    @contextlib.contextmanager
    def fault(self, name):
        self.injected[name] += 1
        with contextlib.ExitStack() as undo:
            if name == "slow":
                self.proxy.delay = 0.5
                undo.callback(setattr, self.proxy, "delay", 0)
            elif name == "backend":
                self.sink.stop()
                undo.callback(self.sink.start)
            elif name == "disk":
                undo.callback(self._fill_disk())
            elif name != "none":
                self.proxy.mode = name
                undo.callback(setattr, self.proxy, "mode", "up")
            yield

    def _fill_disk(self):
        if self.small_disk:
            filler = self.small_disk / "filler"
            with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
                for _ in range(4096):
                    file.write(bytes(1 << 20))
            return filler.unlink
        process = self.server.process

        def limit(size):
            if process.poll() is None:
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        limit(0)
        return lambda: limit(resource.RLIM_INFINITY)

    def run_faults(self, kills):
        """Every kind of fault in a seeded order, with a kill during or after each."""
        kinds = (self.random.sample([*FAULTS, "none"], len(FAULTS) + 1) for _ in itertools.count())
        for name in itertools.islice(itertools.chain.from_iterable(kinds), kills):
            time.sleep(self.random.uniform(0.2, 0.8))
            during = self.random.random() < 0.5
            with self.fault(name):
                time.sleep(self.random.uniform(0.4, 1))
                if during:
                    self.server.kill()
            if not during:
                time.sleep(self.random.uniform(0, 0.5))
                self.server.kill()
            self.injected["kill"] += 1
            self.server.start()

    def run_outage(self, seconds):
        """Returns how many requests were refused while the store was down."""
        time.sleep(1)  # the senders reconnect
        before = self._refusals().total()
        with self.fault("down"):
            time.sleep(seconds)
        return self._refusals().total() - before

    def _refusals(self):
        return sum((sender.refusals.copy() for sender in self.senders), collections.Counter())

    def check(self):
        for sender in self.senders:
            sender.done.set()
        for sender in self.senders:
            sender.join()
        self.server.wait_drained(1800)
        acknowledged = set().union(*(sender.acknowledged for sender in self.senders))
        emitted = {record.ref: record for record in self.sink.records()}
        reader = Server(self.folder / "reader", self.s3.env, store=self.store)
        try:
            fetch, fetched = fetcher(reader.start()), set()
            for record in emitted.values():
                assert_bounded(record)
                fetched.add(hashlib.sha256(assert_refs_resolve(record, fetch)).hexdigest())
        finally:
            reader.kill()
        return {
            "acknowledged": len(acknowledged),
            "emitted": len(emitted),
            "lost": len(acknowledged - fetched),
            "dangling": len(self.dangling),
            "internal_errors": len(self.server.events("request_failed")),
            "injected": dict(self.injected),
            "refusals": dict(self._refusals()),
        }


@click.command()
@click.option("--seed", default=1)
@click.option("--kills", default=200)
@click.option("--outage-seconds", default=600)
@click.option("--small-disk", type=click.Path(exists=True, path_type=Path))
def main(seed, kills, outage_seconds, small_disk):
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        s3 = S3Server(Path(name, "s3"))
        stack.callback(s3.stop)
        env = clean_env(**s3.env)
        os.environ.clear()
        os.environ.update(env)
        harness = Harness(seed, Path(name), s3, stack, 0.4, small_disk)
        harness.run_faults(kills)
        refused = harness.run_outage(outage_seconds)
        report = {**harness.check(), "refused_in_outage": refused}
    click.echo(json.dumps(report, indent=2))
    raise SystemExit(any(report[key] for key in ("lost", "dangling", "internal_errors")))


if __name__ == "__main__":
    main()
