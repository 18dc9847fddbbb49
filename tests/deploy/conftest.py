import contextlib

import pytest

from tests.deploy.charts import Charts
from tests.deploy.cluster import Cluster
from tests.deploy.programs import filled_in


@pytest.fixture(scope="session")
def charts(tmp_path_factory):
    return Charts(tmp_path_factory.mktemp("charts"))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.mktemp("cluster"))


@pytest.fixture
def store(bucket):
    return f"s3://{bucket}/uncut"


@pytest.fixture
def identities(s3, bucket):
    """The environment of a user with each policy of deploy/iam, and with nothing else."""
    assert s3.kind == "minio", "these tests need TEST_S3=minio"
    return {
        role: s3.user(filled_in(f"iam/{role}.json", bucket)["Statement"])
        for role in ("writer", "reader", "gc", "admin")
    }
