"""Answers that AWS gives and no local S3 server does, from a stub."""

import pytest

from tests.support.s3_stub import error
from uncut.errors import OutcomeError, UnreachableError
from uncut.store import open_store
from uncut.store.base import log_repeat


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (403, "AccessDenied", "denied (store_policy)"),
        (400, "ExpiredToken", "unavailable (credentials)"),
        (403, "SignatureDoesNotMatch", "unavailable (credentials)"),
        (403, "InvalidObjectState", "unavailable (archived)"),
        (400, "KMS.DisabledException", "unavailable (credentials)"),
        (404, "NoSuchBucket", "unavailable (no_bucket)"),
        (503, "SlowDown", "unavailable (throttled)"),
        (500, "InternalError", "unavailable (store_down)"),
        (409, "ConditionalRequestConflict", "unavailable (store_down)"),
    ],
)
def test_errors_are_named_by_code_and_an_upload_is_sent_once(status, code, expected, stub, store):
    stub.objects["a/k"] = b"1"
    stub.answers.update(get=error(status, code), put=error(status, code))
    with pytest.raises(OutcomeError) as raised:
        store.get("a/k")
    [failure] = store.put_many([("a/k", b"1")])
    assert str(raised.value).startswith(expected) and str(failure).startswith(expected)
    assert stub.count("put") == 1


@pytest.mark.parametrize("call", ["put", "put_all"])
def test_a_passing_fault_gets_a_second_try_that_is_logged(call, stub, store, caplog):
    log_repeat.cache_clear()
    stub.answers["put"] = lambda _: stub.count("put") == 1 and error(500, "InternalError")
    store.put("k", b"1") if call == "put" else store.put_all([("k", b"1")])
    assert (stub.objects, stub.count("put")) == ({"k": b"1"}, 2)
    assert "Sending a call to the store again" in caplog.text


@pytest.mark.parametrize("refusal", [error(403, "AccessDenied"), error(500, "InternalError"), None])
def test_one_tenants_refusal_is_not_charged_to_another(refusal, stub, store):
    def refuse(call):
        if call.key.startswith("bad/") and not refusal:
            raise ConnectionAbortedError  # hangs up without an answer
        return call.key.startswith("bad/") and refusal

    stub.answers["put"] = refuse
    keys = [f"{tenant}/{number}" for tenant in ("bad", "good") for number in range(100)]
    failures = store.put_many([(key, b"1") for key in keys])
    assert [bool(failure) for failure in failures] == [True] * 100 + [False] * 100
    assert not any(isinstance(failure, UnreachableError) for failure in failures)
    assert (sorted(stub.objects), stub.count("put")) == (sorted(keys[100:]), 200)


def test_a_403_counts_as_absent_only_when_a_listing_proves_it(stub, store):
    stub.answers["get"] = error(403, "AccessDenied")
    assert store.get("a/k") is None
    stub.answers["list"] = error(403, "AccessDenied")
    with pytest.raises(OutcomeError, match=r"denied.*s3:ListBucket"):
        store.get("a/k")


def test_a_call_inherits_nothing_from_the_one_before(stub, store):
    store.get("k")
    store.put("k", b"1")
    store.get("k")
    first, _, last = ((call.name, call.headers.keys(), call.body) for call in stub.calls)
    assert first == last


def test_a_body_cut_short_is_unavailable(stub, store):
    stub.objects["a/k"], stub.short_by = b"half", 4
    with pytest.raises(OutcomeError, match="store_down"):
        store.get("a/k")


@pytest.mark.parametrize(
    "page",
    [
        "",
        "<html>Sign in to this network</html>",
        "<Error><Code>InternalError</Code></Error>",
        "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
    ],
)
def test_a_strange_listing_is_never_taken_for_an_empty_one(page, stub, store):
    stub.answers["list"] = 200, page
    with pytest.raises(OutcomeError, match="store_down"):
        list(store.list("a/"))


def test_a_listing_goes_on_past_pages_and_odd_keys(stub, store):
    keys = ["a/\x01", "a/b c+%20", "a/c", "a/d", "a/é"]
    stub.page_size, stub.objects = 2, dict.fromkeys([*keys, "a/"], b"")
    assert [item.key for item in store.list("a/")] == keys


@pytest.mark.parametrize("configured", [None, "us-west-2"])
@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "AuthorizationHeaderMalformed", "<Region>eu-west-1</Region>"),
        error(400, "IllegalLocationConstraintException", "<Message>Wrong region</Message>"),
        error(301, "PermanentRedirect"),
    ],
    ids=["in the body", "400, then HEAD", "301, then HEAD"],
)
def test_the_region_is_learnt_once(configured, refusal, stub, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    if configured:
        monkeypatch.setenv("AWS_DEFAULT_REGION", configured)
    for name in ("put", "get", "list"):
        stub.answers[name] = lambda call: call.region != "eu-west-1" and refusal
    stub.answers["head"] = 403, "", ("x-amz-bucket-region", "eu-west-1")
    store = open_store("s3://bucket")
    store.put("probe", b"")
    stub.calls.clear()
    assert not any(store.put_many([(f"a/{number}", b"1") for number in range(20)]))
    assert (store.get("a/0"), len(list(store.list("a/")))) == (b"1", 20)
    assert [call.region for call in stub.calls] == ["eu-west-1"] * 22


def test_a_bucket_that_needs_content_md5_is_learnt_once(stub, store):
    refusal = error(400, "InvalidRequest", "<Message>Content-MD5 is required</Message>")
    stub.answers["put"] = lambda call: not call.has_md5 and refusal
    store.put("a", b"1")
    store.put("b", b"2")
    assert (len(stub.objects), stub.count("put")) == (2, 3)
