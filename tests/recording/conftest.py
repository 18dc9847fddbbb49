import pytest

from tests.recording.model import SCRIPT, Model
from tests.recording.support import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def make_model(cleanup):
    def start(script=SCRIPT, tls=None):
        model = Model(script, tls)
        cleanup.callback(model.stop)
        return model

    return start
