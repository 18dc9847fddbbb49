"""Gets batches to the backend: retries what can succeed, splits what is too large."""

from collections.abc import Callable, Sequence

from tenacity import RetryCallState, Retrying, retry_if_result, stop_after_delay, stop_never
from tenacity.wait import wait_exponential_jitter

from uncut.errors import UncutError
from uncut.ingest.backends import Answer, Backend, Verdict
from uncut.ingest.emitter import Batch
from uncut.logs import warn_sparingly
from uncut.metrics import Metrics
from uncut.otlp import envelope

_LONGEST_HINT_SECONDS = 60
_BACKOFF = wait_exponential_jitter(multiplier=0.1, max=3, jitter=0.1)
_WORTH_RETRYING = (Verdict.UNAVAILABLE, Verdict.UNAUTHORIZED)


class Courier:
    """Retries for ever, unless `patience_seconds` is given: then it raises `UncutError`."""

    def __init__(self, backend: Backend, metrics: Metrics, patience_seconds: float | None = None):
        self._backend, self._metrics = backend, metrics
        self._stop = stop_after_delay(patience_seconds) if patience_seconds else stop_never

    def deliver(self, batches: Sequence[Batch], on_retry: Callable[[], None] = lambda: None) -> int:
        """Sends batches of one signal as one request. Returns how many records were rejected."""
        signal, count = batches[0].signal, sum(batch.records for batch in batches)
        body = b"".join([batch.data for batch in batches])  # joined requests are one request
        answer = self._send_until_answered(Batch(signal, body, count), on_retry)
        if answer.verdict is Verdict.TOO_LARGE and count > 1:
            records = envelope.split(body)
            halves = (records[: count // 2], records[count // 2 :])
            parts = [Batch(signal, envelope.join(half), len(half)) for half in halves]
            return sum(self.deliver([part], on_retry) for part in parts)
        if answer.verdict is Verdict.REJECTED and len(batches) > 1:
            # Only Uncut put these together, so one sender's fault must not cost another's records.
            return sum(self.deliver([batch], on_retry) for batch in batches)

        rejected = count
        if answer.verdict in (Verdict.ACCEPTED, Verdict.PARTIAL):
            rejected = min(answer.rejected, count)
            self._metrics.forwarded_bytes.labels(signal.name).inc(len(body))
            self._metrics.records.labels(signal.name, "forwarded").inc(count - rejected)
        if rejected:
            self._metrics.records.labels(signal.name, "rejected").inc(rejected)
            warn_sparingly("backend_rejected", answer.status, signal=signal.name, records=rejected)
        return rejected

    def _send_until_answered(self, batch: Batch, on_retry: Callable[[], None]) -> Answer:
        name = batch.signal.name

        def send() -> Answer:
            with self._metrics.forward_seconds.labels(name).time():
                answer = self._backend.send(batch.signal, batch.data)
            self._metrics.forward_requests.labels(name, answer.verdict).inc()
            if answer.verdict in _WORTH_RETRYING:
                warn_sparingly(f"backend_{answer.verdict}", answer.status, signal=name)
                on_retry()
            return answer

        def give_up(state: RetryCallState) -> Answer:
            answer = _answer_of(state)
            raise UncutError(f"the backend is {answer.verdict} ({answer.status})")

        retrying = Retrying(
            retry=retry_if_result(lambda answer: answer.verdict in _WORTH_RETRYING),
            wait=lambda state: max(
                min(_answer_of(state).retry_seconds, _LONGEST_HINT_SECONDS), _BACKOFF(state)
            ),
            stop=self._stop,
            retry_error_callback=give_up,
        )
        return retrying(send)


def _answer_of(state: RetryCallState) -> Answer:
    assert state.outcome
    answer: Answer = state.outcome.result()
    return answer
