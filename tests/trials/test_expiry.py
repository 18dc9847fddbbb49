"""A trial of which only a part expires."""

import pytest

from tests.trials.support import Shelf, capture, reasons, short_run
from tests.trials.test_catalog import listed
from uncut.artifacts.controls import Mark
from uncut.artifacts.erasure import erase_traces
from uncut.artifacts.gc import collect
from uncut.artifacts.holds import place_hold
from uncut.artifacts.identity import Part
from uncut.artifacts.verification import verify_store
from uncut.clock import now_ms
from uncut.trials.resolve import resolve

BRIEF_MS, LONG_MS = 10**7, 10**10


@pytest.fixture
def wait(monkeypatch):
    def until(later_ms):
        for module in ("archive", "gc", "marks", "pointers", "verification"):
            monkeypatch.setattr(f"uncut.artifacts.{module}.now_ms", lambda: now_ms() + later_ms)
        for module in ("catalog", "load"):
            monkeypatch.setattr(f"uncut.trials.{module}.now_ms", lambda: now_ms() + later_ms)

    return until


def one_trace(brief, lasting):
    requests = capture("otel-genai-compacted")
    brief.send_all(requests[:2])
    return lasting.send_all(requests[2:])


def several_traces(**ids):
    return lambda *shelves: [shelf.send(short_run(**ids).request()) for shelf in shelves][-1]


@pytest.mark.parametrize("end", ["expiry", "erasure", "hold"])
@pytest.mark.parametrize(
    "write", [one_trace, several_traces(run="a", trial="t"), several_traces(conversation="c")]
)
def test_gc_never_makes_a_trial_complete(write, end, wait, tmp_path):
    shelf = Shelf(retention_ms=LONG_MS)
    store, key = shelf.store, write(Shelf(shelf.store, BRIEF_MS), shelf)
    other = shelf.send(short_run(run="b", trial="t", conversation="d").request())
    wait(2 * BRIEF_MS)
    for _ in range(3):
        assert "expired" in reasons(shelf.load(key).trial)
        statuses = {trial.trace_ids[-1]: trial.status for trial in listed(shelf, tmp_path)}
        assert sorted(statuses.values()) == ["complete", "coverage_incomplete"]
        assert statuses[other] == "complete"
        last = collect(store, ["default"], dry_run=False)
    assert last.expired_objects == 0
    assert verify_store(shelf.archive, ["default"], lambda: None).damage == []

    traces = resolve(shelf.archive, "default", key)
    if end == "hold":
        place_hold(shelf.archive, list(map(Part, traces)), Mark(now_ms()))
    if end == "erasure":
        erase_traces(store, traces, Mark(now_ms()))
    else:
        wait(2 * LONG_MS)
        collect(store, ["default"], dry_run=False)
    if end == "hold":
        assert "expired" in reasons(shelf.load(key).trial)
    else:
        assert not [name for name in store.objects if name.startswith("data/") and key in name]
