"""One contract, for every kind of store."""

import pytest

from tests.support.processes import wait_until
from uncut.errors import Outcome, OutcomeError
from uncut.store import open_store


@pytest.fixture(params=["directory", pytest.param("s3", marks=pytest.mark.s3)])
def location(request, tmp_path, monkeypatch):
    if request.param == "directory":
        return str(tmp_path)
    s3 = request.getfixturevalue("s3")
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value or "")
    return f"s3://{s3.new_bucket()}/some/odd prefix+é%20"


@pytest.fixture
def store(location):
    return open_store(location)


def keys(store, prefix=""):
    return [item.key for item in store.list(prefix)]


@pytest.mark.parametrize("data", [b"", bytes(range(256)) * 9000], ids=["empty", "large"])
def test_what_is_put_is_got(store, data):
    store.put("a/b/c", data)
    assert store.get("a/b/c") == data
    assert [(item.key, item.size) for item in store.list("a/")] == [("a/b/c", len(data))]


def test_an_etag_changes_only_when_the_object_is_replaced(store):
    def replaced_by(data):
        store.delete(["a/k"])
        store.put("a/k", data)
        return next(store.list("a/")).etag

    first = replaced_by(b"1")
    store.put("a/k", b"2")
    assert first and next(store.list("a/")).etag == first
    wait_until(lambda: replaced_by(b"2") != first)  # a disk's clock moves in ticks


def test_an_absent_key_is_none(store):
    store.put("a/b/c", b"1")
    assert store.get("a/b/d") is store.get("a/b") is store.get("z/z") is None


def test_an_object_is_never_replaced(store):
    store.put("a/k", b"first")
    store.put("a/k", b"second")
    assert list(store.put_many([("a/k", b"third"), ("a/l", b"new")])) == [None, None]
    assert (store.get("a/k"), store.get("a/l")) == (b"first", b"new")


def test_listing_is_by_prefix_in_key_order(store):
    ordered = ["d/a-1", "d/a/x", "d/a/y/z", "d/ab", "d/b/x"]
    assert not any(store.put_many([(key, b"") for key in reversed(ordered)]))
    assert keys(store) == keys(store, "d/") == ordered
    assert keys(store, "d/a") == ordered[:4]
    assert keys(store, "d/c/") == []
    assert list(store.folders("d/")) == ["a", "b"]


def test_delete_and_purge(store):
    store.put_many([(key, b"1") for key in ("d/a/1", "d/a/2", "d/ab/1", "d/b/1")])
    store.delete(["d/b/1", "d/never"])
    assert store.purge("d/a/") == 2
    assert keys(store) == ["d/ab/1"]


def test_a_store_that_does_not_exist_is_unavailable_and_not_empty(location):
    absent = open_store(location.replace("s3://", "s3://no-") + "/absent")
    [failure] = absent.put_many([("a/k", b"")])
    assert (failure.outcome, failure.reason) == (Outcome.UNAVAILABLE, "no_bucket")
    for call in (
        lambda: absent.get("a/k"),
        lambda: keys(absent, "a/"),
        lambda: absent.put("a/k", b""),
    ):
        with pytest.raises(OutcomeError, match="no_bucket"):
            call()
