"""Stores that lack a part of S3: removal works there, or says that it did not."""

import json

import pytest

from tests.support.processes import run_uncut, wait_until
from tests.support.records import span, traces
from tests.support.s3_stub import error
from uncut.errors import OutcomeError
from uncut.store import open_store

NOT_IMPLEMENTED = error(501, "NotImplemented")
KEYS = [f"a/{number}" for number in range(5)]


@pytest.mark.parametrize(
    "answers",
    [
        {},  # the stub's bulk delete needs Content-MD5
        {"versions": NOT_IMPLEMENTED, "versioning": NOT_IMPLEMENTED},
        {"versions": (200, "<ListBucketResult/>")},
        {"bulk_delete": NOT_IMPLEMENTED},
        {"bulk_delete": error(400, "InvalidArgument")},
        {"bulk_delete": (405, "")},
        {"bulk_delete": (200, "<DeleteResult/>")},
    ],
    ids=str,
)
def test_delete_and_purge_work(answers, stub, store):
    stub.answers, stub.page_size = answers, 2
    stub.objects = dict.fromkeys([*KEYS, "ab"], b"1")
    store.delete([*KEYS[:2], "never"])
    assert store.purge("a/") == 3
    assert list(stub.objects) == ["ab"]


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        ({"versions": error(403, "AccessDenied")}, "refused s3:ListBucketVersions"),
        ({"versions": error(500, "InternalError")}, "InternalError"),
        ({"versions": error(400, "ExpiredToken")}, "credentials"),
        (dict.fromkeys(("delete", "bulk_delete"), NOT_IMPLEMENTED), "does not implement"),
        ({"bulk_delete": NOT_IMPLEMENTED, "delete": (204, "")}, "5 objects .* still listed"),
        (
            {
                "bulk_delete": (200, "<DeleteResult><Error><Key>a/0</Key></Error></DeleteResult>"),
                "delete": error(403, "AccessDenied"),
            },
            "refused s3:DeleteObjectVersion",
        ),
        (
            {
                "versions": NOT_IMPLEMENTED,
                "versioning": (
                    200,
                    "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>",
                ),
            },
            "keeps old versions",
        ),
    ],
)
def test_a_purge_that_leaves_something_fails(answers, words, stub, store):
    stub.answers, stub.objects = answers, dict.fromkeys(KEYS, b"1")
    with pytest.raises(OutcomeError, match=words):
        store.purge("a/")


@pytest.mark.slow
def test_erase_gc_and_revocation_with_neither_versions_nor_bulk_delete(stub, serve):
    def uncut(*arguments, check=True):
        return run_uncut(*arguments, "--store", "s3://bucket", "--json", env=stub.env, check=check)

    def segments():
        return [key for key in stub.objects if "/traces/" in key]

    stub.answers = dict.fromkeys(("versions", "versioning", "bulk_delete"), NOT_IMPLEMENTED)
    for trial, retention in (("erased", None), ("expired", "1s")):
        server = serve(stub.env, store="s3://bucket", api="off", retention=retention)
        server.post(traces(span({"eval.trial.id": trial})))
        assert server.stop() == 0

    stub.answers["delete"] = lambda call: "/traces/" in call.key and (204, "")
    assert uncut("erase", "erased", "--yes", check=False).returncode == 9
    assert len(segments()) == 2
    del stub.answers["delete"]
    uncut("erase", "erased", "--yes")
    assert len(segments()) == 1
    wait_until(lambda: uncut("gc") and not segments())

    token = json.loads(uncut("token", "create", "--scope", "read").stdout)
    uncut("token", "revoke", token["id"])
    assert json.loads(uncut("token", "list").stdout) == []


def test_purge_removes_old_versions_past_one_page(s3, bucket, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value or "")
    s3.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    store = open_store(f"s3://{bucket}/p +&é")
    store.put_all([(key, b"1") for key in KEYS])
    store.delete(KEYS[:2])
    call = store._client.call

    def with_small_pages(request):
        if "versions" in request.query:
            request = request._replace(query={**request.query, "max-keys": "3"})
        return call(request)

    monkeypatch.setattr(store._client, "call", with_small_pages)
    assert store.purge("a/") == 7
    assert not {"Versions", "DeleteMarkers"} & set(s3.client.list_object_versions(Bucket=bucket))
