"""Answers that AWS gives and no local S3 server does, from a stub."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from uncut.errors import OutcomeError
from uncut.store import open_store

LISTED = "<Contents><Key>a/k</Key><Size>1</Size></Contents>"


def error(status, code):
    return status, f"<Error><Code>{code}</Code></Error>"


@pytest.fixture
def stub(monkeypatch, cleanup):
    """The store, and its answers to calls on an `object` and to a `list`."""
    answers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers["content-length"] or 0))
            status, body = answers["list" if "list-type" in self.path else "object"]
            self.send_response(status)
            self.send_header("content-length", str(len(body) + answers.get("short_by", 0)))
            self.send_header("x-amz-checksum-crc32", "AAAAAA==")
            self.end_headers()
            self.wfile.write(body.encode())

        do_PUT = do_GET

        def log_message(self, *_):
            pass

    server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    cleanup.callback(server.shutdown)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
    return open_store("s3://bucket"), answers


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
def test_errors_are_named_by_code(status, code, expected, stub):
    store, answers = stub
    answers.update(
        object=error(status, code), list=(200, f"<ListBucketResult>{LISTED}</ListBucketResult>")
    )
    with pytest.raises(OutcomeError) as raised:
        store.get("a/k")
    [failure] = store.put_many([("a/k", b"1")])
    assert str(raised.value).startswith(expected) and str(failure).startswith(expected)


def test_a_403_counts_as_absent_only_when_a_listing_proves_it(stub):
    store, answers = stub
    answers.update(object=error(403, "AccessDenied"), list=(200, "<ListBucketResult/>"))
    assert store.get("a/k") is None
    answers["list"] = error(403, "AccessDenied")
    with pytest.raises(OutcomeError, match=r"denied.*s3:ListBucket"):
        store.get("a/k")


def test_a_body_cut_short_is_unavailable(stub):
    store, answers = stub
    answers.update(object=(200, "half"), short_by=4)
    with pytest.raises(OutcomeError, match="store_down"):
        store.get("a/k")
