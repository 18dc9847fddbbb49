"""The senders of a fault run, which remember what was acknowledged."""

import collections
import hashlib
import json
import random
import threading
from typing import NamedTuple

import grpc
import urllib3
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from tests.support.records import any_value, logs, span, traces
from uncut.clock import now_ms
from uncut.otlp.signals import SIGNALS


class Acknowledged(NamedTuple):
    sha256: str
    trace_id: bytes
    sent_ms: int
    answered_ms: int


class Agent(threading.Thread):
    """Its history grows. A refused request is dropped, as an SDK soon would."""

    def __init__(self, seed, server, use_grpc, pause, token=None):
        super().__init__(daemon=True)
        self.random, self.server, self.pause, self.token = random.Random(seed), server, pause, token
        options = [(f"grpc.{name}_reconnect_backoff_ms", 100) for name in ("initial", "min", "max")]
        self.channel = use_grpc and grpc.insecure_channel(server.options["otlp_grpc"], options)
        self.acknowledged, self.refusals = [], collections.Counter()
        self.done, self.wants_large = threading.Event(), False

    def run(self):
        for signal, trace_id, request in self._requests():
            body, sent_ms = request.SerializeToString(), now_ms()
            if refusal := self._send(signal, body):
                self.refusals[refusal] += 1
            else:
                sha256 = hashlib.sha256(body).hexdigest()
                self.acknowledged.append(Acknowledged(sha256, trace_id, sent_ms, now_ms()))
            # Never less than 2 ms, so that a segment's time tells which request it holds.
            if self.done.wait(self.random.uniform(0.002, 2 * self.pause)):
                return

    def _requests(self):
        """One record a request, so that a request's hash is its complete record's."""
        while True:
            trace_id, history = self.random.randbytes(16), []
            for step in range(self.random.randint(1, 25)):
                is_large, self.wants_large = self.wants_large or self.random.random() < 0.005, False
                size = 300_000 if is_large else self.random.randint(10, 3000)
                history.append({"role": "tool", "content": self.random.randbytes(size).hex()})
                ids = {"trace_id": trace_id, "span_id": self.random.randbytes(8)}
                if step % 4 == 3:
                    yield "logs", trace_id, logs(LogRecord(body=any_value(history), **ids))
                else:
                    attributes = {"messages": json.dumps(history), "eval.trial.id": trace_id.hex()}
                    yield "traces", trace_id, traces(span(attributes, **ids))

    def _send(self, signal, body):
        try:
            if self.channel:
                self.channel.unary_unary(f"/{SIGNALS[signal].grpc_service}/Export")(body, 10)
                return None
            status = self.server.post(body, signal, self.token).status
            return status != 200 and f"HTTP {status}"
        except grpc.RpcError as error:
            return error.code().name
        except urllib3.exceptions.HTTPError:
            return "no connection"
