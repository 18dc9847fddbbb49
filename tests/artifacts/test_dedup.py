import base64
import json
import random

import pytest

from tests.support.in_process import Rig
from tests.support.records import span, traces
from tests.support.senders import noise
from uncut.artifacts.chains import MAX_SEGMENTS
from uncut.artifacts.refs import Ref
from uncut.errors import BusyError

TRACE = b"t" * 16


def send(rig, value):
    """Returns the ref, and the bytes that the store gained."""
    before = sum(map(len, rig.store.objects.values()))
    ref = Ref.parse(rig.one(traces(span({"v": value}, trace_id=TRACE))).ref)
    return ref, sum(map(len, rig.store.objects.values())) - before


def test_a_screenshot_is_stored_once_wherever_it_appears():
    rig, history = Rig(), []
    for seed in range(4):
        image = base64.b64encode(random.Random(seed).randbytes(600_000)).decode()
        assert send(rig, image)[1] > 590_000
        history.append({"role": "tool", "content": f"data:image/png;base64,{image}"})
        assert send(rig, json.dumps(history))[1] < 20_000
    assert send(rig, json.dumps(history[::-1]))[1] < 20_000


def test_a_failed_commit_teaches_the_chain_nothing():
    rig, first, second = Rig(), noise(40_000), noise(40_000)
    send(rig, first)

    def refuse(*_):
        raise BusyError("full")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(BusyError):
        patch.setattr(rig.pipeline, "_commit", refuse)
        send(rig, first + second)
    assert send(rig, first + second)[1] > 30_000


def test_a_chain_ends_at_its_longest():
    rig, value = Rig(), noise(20_000)
    gains = [send(rig, value)[1] for _ in range(MAX_SEGMENTS + 2)]
    assert [number for number, gain in enumerate(gains) if gain > 10_000] == [0, MAX_SEGMENTS]
