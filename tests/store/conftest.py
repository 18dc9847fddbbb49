import pytest

from tests.support.s3_stub import S3Stub
from uncut.store import open_store


@pytest.fixture
def stub(cleanup, monkeypatch):
    stub = S3Stub(cleanup)
    monkeypatch.setenv("AWS_ENDPOINT_URL", stub.env["AWS_ENDPOINT_URL"])
    return stub


@pytest.fixture
def store(stub):
    return open_store("s3://bucket")
