"""`uncut.trial` on the real SDK."""

import asyncio
import json
import signal
import subprocess
import sys

import pytest
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import uncut
from tests.support.processes import clean_env
from tests.trials.support import Shelf, reasons, said, script


class Source:
    def __init__(self):
        self.spans, self.logs = InMemorySpanExporter(), InMemoryLogRecordExporter()
        tracers = TracerProvider(span_limits=SpanLimits(8, 2, max_attribute_length=20))
        tracers.add_span_processor(SimpleSpanProcessor(self.spans))
        loggers = LoggerProvider()
        loggers.add_log_record_processor(SimpleLogRecordProcessor(self.logs))
        self.providers = {"tracer_provider": tracers, "logger_provider": loggers}
        self.tracer, self.logger = tracers.get_tracer("agent"), loggers.get_logger("agent")

    def chat(self, answer, context=None):
        attributes = {f"gen_ai.filler.{number}": number for number in range(200)}
        attributes["gen_ai.input.messages"] = json.dumps([said("user", "go")])
        attributes["gen_ai.output.messages"] = json.dumps([said("assistant", answer)])
        with self.tracer.start_as_current_span("chat", context, attributes=attributes):
            self.logger.emit(body="called")

    def requests(self):
        spans = [("traces", encode_spans([span])) for span in self.spans.get_finished_spans()]
        return spans + [("logs", encode_logs([log])) for log in self.logs.get_finished_logs()]


def read(requests, name="t1", run=None):
    shelf = Shelf()
    shelf.send_all(requests)
    return shelf.load(name, run).trial


@pytest.mark.parametrize("run", ["ckpt-7", None])
def test_any_one_dropped_record_is_noticed(run):
    source = Source()
    described = {"commit": "abc", "data_version": "v3", "environment": {"image": "py:3.11"}}
    with uncut.trial("t1", run, **described, **source.providers) as running:
        source.chat("first")
        source.chat("in a trace of its own", Context())
        running.record_final_state({"diff": "+ collect_ignore"})
    requests = source.requests()
    trial = read(requests)
    coverage = trial.coverage
    assert (coverage.gaps, coverage.basis, coverage.final_state_recorded) == ([], "counted", True)
    assert running.trace_id in trial.trace_ids and (len(trial.trace_ids), trial.run_id) == (2, run)
    assert script(trial)[-1] == ("environment", '{"diff": "+ collect_ignore"}')
    assert {"abc", "v3", "py:3.11"} <= set(trial.manifest.environment.values())
    for index in range(len(requests)):
        lossy = read(requests[:index] + requests[index + 1 :])
        assert {"count_mismatch", "no_completion_marker"} & set(reasons(lossy))


def test_concurrent_trials_count_only_their_own():
    source = Source()

    async def one(number):
        with uncut.trial(f"t{number}", "run", **source.providers):
            for _ in range(number):
                source.chat(f"of {number}")
                await asyncio.sleep(0)

    async def sweep():
        await asyncio.gather(*map(one, (1, 2, 3)))

    with source.tracer.start_as_current_span("sweep"):
        asyncio.run(sweep())
    for number in (1, 2, 3):
        trial = read(source.requests(), f"t{number}")
        assert (trial.is_complete, trial.coverage.basis) == (True, "counted")
        assert len(trial.steps) == number


@pytest.mark.parametrize(
    ("error", "has_ended"),
    [
        *((error, True) for error in (ValueError(), SystemExit(0))),
        *((e, False) for e in (KeyboardInterrupt(), asyncio.CancelledError(), SystemExit(143))),
    ],
)
def test_a_crash_is_an_end_and_an_interruption_is_a_gap(error, has_ended):
    source = Source()
    with pytest.raises(type(error)), uncut.trial("t1", **source.providers):
        source.chat("first")
        raise error
    trial = read(source.requests())
    assert type(error).__name__ in trial.turns[-1].error
    assert reasons(trial) == ([] if has_ended else ["interrupted"])
    assert (trial.manifest.ended_at is not None) == has_ended


def test_a_signal_interrupts_even_if_its_handler_exits_with_0():
    source, before = Source(), signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))
    try:
        with pytest.raises(SystemExit), uncut.trial("t1", **source.providers):
            source.chat("first")
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert reasons(read(source.requests())) == ["interrupted"]


def test_a_run_without_instrumentation_has_no_content():
    source = Source()
    with uncut.trial("t1", **source.providers) as running:
        source.tracer.start_span("POST", attributes={"http.url": "/", "net.peer.name": "x"}).end()
        running.record_final_state("x")
    assert reasons(read(source.requests())) == ["no_content"]


def test_a_second_attempt_follows_all_of_the_first():
    source = Source()
    for name in "ab":
        with uncut.trial("t1", "run", **source.providers) as running:
            source.chat(f"answer {name}")
            running.record_final_state(f"state {name}")
    assert [turn for turn in script(read(source.requests())) if turn[0] != "raw"] == [
        turn
        for name in "ab"
        for turn in (
            ("user", "go"),
            ("assistant", f"answer {name}"),
            ("environment", f"state {name}"),
        )
    ]


def test_three_lines_with_no_set_up_reach_a_sidecar(serve):
    server = serve()
    program = (
        "import sys, uncut\n"
        "assert 'opentelemetry' not in sys.modules\n"
        "with uncut.trial('t1', run='r') as trial:\n"
        "    trial.record_final_state('clean')\n"
    )
    env = clean_env(OTEL_EXPORTER_OTLP_ENDPOINT=server.url("otlp_http"))
    subprocess.run([sys.executable, "-c", program], env=env, check=True, timeout=120)
    server.wait_drained()
    trial = uncut.open(server=server.url()).trial("t1")
    assert (reasons(trial), script(trial)) == (["no_content"], [("environment", "clean")])
