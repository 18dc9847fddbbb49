import pytest

from tests.support.processes import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Shared by a module, so each test names its own trials and runs."""
    running = Server(tmp_path_factory.mktemp("review") / "server", otlp_grpc="off").start()
    yield running
    running.kill()
