import pytest

from tests.sweeps.sweep import CHEAT, READ, Sweep, trial


@pytest.fixture
def empty(tmp_path):
    return Sweep(tmp_path)


@pytest.fixture
def sweep(empty):
    return empty.add(
        trial("honest"), trial("cheat", [READ, CHEAT]), trial("killed", finished=False)
    )
