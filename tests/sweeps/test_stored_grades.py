import json
import time
from types import SimpleNamespace

import pytest

from tests.support.in_process import MemoryStore
from uncut.artifacts.archive import Archive
from uncut.artifacts.controls import Mark
from uncut.artifacts.erasure import erase_traces
from uncut.artifacts.layout import Trace
from uncut.errors import OutcomeError
from uncut.trials.grades import Grade, GraderIdentity, grades_of, write_grade

FIRST, SECOND = "a1" * 16, "b2" * 16
GRADER = GraderIdentity("mine", "c" * 64)
OLD, NEW = "0" * 64, "1" * 64
TRIAL = SimpleNamespace(trace_ids=[FIRST, SECOND], digest=NEW)


def write(archive, key=FIRST, digest=NEW, status="scored", **fields):
    time.sleep(0.002)
    write_grade(archive, "default", TRIAL.trace_ids, Grade(GRADER, key, digest, status, **fields))


def erase(store):
    erase_traces(store, [Trace("default", bytes.fromhex(t)) for t in TRIAL.trace_ids], Mark(1))


def notes(store):
    return [key for key, _ in store.list("control/notes/")]


def test_the_newest_grade_of_each_digest_counts_under_any_trace():
    archive = Archive(MemoryStore())
    write(archive, SECOND, OLD, score=0)
    write(archive, status="error", error="boom")
    write(archive, score=1)
    found = grades_of(archive, "default", TRIAL)
    assert [(grade.score, grade.current) for grade in found] == [(1, True), (0, False)]
    assert grades_of(archive, "default", TRIAL, "d" * 64) == []


def test_erasure_removes_grades_and_refuses_new_ones():
    store = MemoryStore()
    archive = Archive(store)
    write(archive, score=1)
    erase(store)
    assert notes(store) == []
    with pytest.raises(OutcomeError, match="erased"):
        write(archive, score=1)  # this archive still remembers that there was no tombstone
    assert notes(store) == []


def test_a_version_1_grade_opens_and_later_or_damaged_ones_are_named():
    store = MemoryStore()
    key = f"control/notes/default/{FIRST}/grades/{'c' * 64}-{NEW}-1800000000000-00000000.json"
    stored = {"version": 1, "key": FIRST, "digest": NEW, "status": "scored", "score": 0.5}
    stored["grader"] = {"name": "mine", "sha256": "c" * 64}
    store.objects[key] = json.dumps(stored).encode()
    assert grades_of(Archive(store), "default", TRIAL)[0].score == 0.5
    for content, reason in ((b'{"version": 2}', "newer_format"), (b"{", "bad_format")):
        store.objects[key] = content
        with pytest.raises(OutcomeError, match=reason):
            grades_of(Archive(store), "default", TRIAL)
