"""Retries over minutes and hours, on a clock that the test moves."""

import pytest

from tests.support.records import records_of, span, traces
from uncut.ingest.backends import Answer, Reception
from uncut.ingest.delivery import GIVE_UP_SECONDS, Dispatch, Piece
from uncut.ingest.emitter import Batch
from uncut.metrics import Metrics
from uncut.otlp.signals import TRACES


class Backend:
    def __init__(self, reception_on):
        self.reception_on, self.now, self.offered, self.taken = reception_on, 0.0, [], []
        self.dispatch = Dispatch(self, Metrics(), lambda: self.now)

    def send(self, signal, body):
        names = [record.message.name for record in records_of(signal.name, body)]
        reception = self.reception_on(names)
        self.offered.append(len(names))
        self.taken += names if reception is Reception.ACCEPTED else []
        return Answer(reception, "status")

    def add(self, names):
        body = traces(*(span(name=name) for name in names)).SerializeToString()
        self.dispatch.add([Piece(0, "sender", Batch(TRACES, body, len(names)))])

    def run(self, seconds):
        end = self.now + seconds
        while self.dispatch.pieces and self.now + self.dispatch.wait_seconds() <= end:
            self.now += self.dispatch.wait_seconds()
            self.dispatch.attempt()
        self.now = end


NAMES = [str(number) for number in range(512)]


def test_throttling_is_met_with_few_calls_and_no_split():
    backend = Backend(lambda _: Reception.THROTTLED if backend.now < 10 else Reception.ACCEPTED)
    backend.add(NAMES)
    backend.run(20)
    assert backend.taken == NAMES
    assert len(backend.offered) <= 10 and set(backend.offered) == {512}


def test_an_outage_of_any_length_loses_nothing():
    backend = Backend(lambda _: Reception.UNAVAILABLE if backend.now < 7200 else Reception.ACCEPTED)
    backend.add(NAMES[:4])
    backend.run(7210)
    assert sorted(backend.taken) == NAMES[:4] and not backend.dispatch.rejected_records


@pytest.mark.parametrize(
    "refusal", [Reception.THROTTLED, Reception.UNAVAILABLE, Reception.UNAUTHORIZED]
)
def test_one_refused_record_is_isolated_and_given_up_after_the_stated_time(refusal):
    backend = Backend(lambda names: refusal if "77" in names else Reception.ACCEPTED)
    backend.add(NAMES)
    while backend.now < GIVE_UP_SECONDS + 60:
        backend.run(10)
        if backend.now == 60:
            assert set(NAMES) - set(backend.taken) == {"77"}
        if backend.now < GIVE_UP_SECONDS:
            assert not backend.dispatch.rejected_records
        backend.add(["later"])
    backend.run(5)
    assert (backend.dispatch.rejected_records, backend.dispatch.pieces) == (1, [])


def test_a_backend_that_rejects_everything_is_not_flooded():
    backend = Backend(lambda _: Reception.REJECTED)
    for _ in range(10):
        backend.add(NAMES)
    backend.run(1)
    assert backend.dispatch.rejected_records == 5120
    assert len(backend.offered) <= 50
