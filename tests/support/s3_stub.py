"""A small S3 in memory, for the ways of AWS and of other stores that no local server has."""

import base64
import contextlib
import hashlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote_plus, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape


class Call(NamedTuple):
    name: str  # put, get, head, list, versions, versioning, lifecycle, delete or bulk_delete
    key: str
    query: dict
    headers: dict
    body: bytes

    @property
    def access_key(self):
        return self.headers["authorization"].split("Credential=")[1].split("/")[0]

    @property
    def region(self):
        return self.headers["authorization"].split("/")[2]

    @property
    def has_md5(self):
        digest = base64.b64encode(hashlib.md5(self.body).digest()).decode()
        return self.headers.get("content-md5") == digest


def error(status, code, more=""):
    return status, f"<Error><Code>{code}</Code>{more}</Error>"


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """A client that gives up is no news."""


@contextlib.contextmanager
def serving(handler, port=0, tls=None):
    """Runs a loopback HTTP server, and gives its port."""
    handler.log_message = lambda *_: None
    with _Server(("127.0.0.1", port), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class S3Stub:
    """`answers` overrides calls by name: a (status, body), or a function that may return one."""

    page_size = 1000
    bytes_per_second = None  # of one link that all connections share
    short_by = 0

    def __init__(self, cleanup, tls=None):
        self.objects, self.answers, self.calls = {}, {}, []
        self._link = threading.Lock()
        stub = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                stub._serve(self)

            do_PUT = do_POST = do_DELETE = do_HEAD = do_GET

        port = cleanup.enter_context(serving(Handler, tls=tls))
        self.env = {"AWS_ENDPOINT_URL": f"{'https' if tls else 'http'}://127.0.0.1:{port}"}

    def count(self, name):
        return sum(call.name == name for call in self.calls)

    def _carry(self, size):
        for start in range(0, size, 8192):
            part = min(8192, size - start)
            if self.bytes_per_second:
                with self._link:
                    time.sleep(part / self.bytes_per_second)
            yield start, part

    def _serve(self, handler):
        length = int(handler.headers["content-length"] or 0)
        body = b"".join(handler.rfile.read(part) for _, part in self._carry(length))
        if len(body) < length:
            return
        url = urlsplit(handler.path)
        key = unquote(url.path).removeprefix("/bucket").removeprefix("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        name = handler.command.lower().replace("post", "bulk_delete")
        if name == "get" and not key:
            name = next((n for n in ("versions", "versioning", "lifecycle") if n in query), "list")
        call = Call(name, key, query, {k.lower(): v for k, v in handler.headers.items()}, body)
        self.calls.append(call)
        answer = self.answers.get(name)
        answer = answer(call) if callable(answer) else answer
        status, reply, *headers = answer or getattr(self, f"_{name}")(call)
        reply = reply.encode() if isinstance(reply, str) else reply
        handler.send_response(status)
        for header in (*headers, ("content-length", len(reply) + self.short_by)):
            handler.send_header(*header)
        handler.end_headers()
        handler.close_connection = bool(self.short_by)
        for start, part in self._carry(0 if name == "head" else len(reply)):
            handler.wfile.write(reply[start : start + part])

    def _put(self, call):
        if call.key in self.objects and "if-none-match" in call.headers:
            return error(412, "PreconditionFailed")
        self.objects[call.key] = call.body
        return 200, ""

    def _get(self, call):
        return (
            (200, self.objects[call.key]) if call.key in self.objects else error(404, "NoSuchKey")
        )

    def _list(self, call):
        prefix, after = call.query["prefix"], call.query.get("continuation-token", "")
        keys = [
            k for k in sorted(self.objects) if k.startswith(prefix) and k.encode().hex() > after
        ]
        if "delimiter" in call.query:
            names = sorted({key[len(prefix) :].split("/")[0] for key in keys})
            items = [
                f"<CommonPrefixes><Prefix>{prefix}{n}/</Prefix></CommonPrefixes>" for n in names
            ]
        else:
            items = [
                f"<Contents><Key>{quote_plus(key)}</Key><Size>{len(self.objects[key])}</Size></Contents>"
                for key in keys[: self.page_size]
            ]
            if len(keys) > self.page_size:
                token = keys[self.page_size - 1].encode().hex()
                items += ["<IsTruncated>true</IsTruncated>"]
                items += [f"<NextContinuationToken>{token}</NextContinuationToken>"]
        items += ["<EncodingType>url</EncodingType>"]
        return 200, f"<ListBucketResult>{''.join(items)}</ListBucketResult>"

    def _versions(self, call):
        keys = [key for key in sorted(self.objects) if key.startswith(call.query["prefix"])]
        items = (f"<Version><Key>{key}</Key><VersionId>null</VersionId></Version>" for key in keys)
        return 200, f"<ListVersionsResult>{''.join(items)}</ListVersionsResult>"

    def _versioning(self, _):
        return 200, "<VersioningConfiguration/>"

    def _lifecycle(self, _):
        return error(404, "NoSuchLifecycleConfiguration")

    def _delete(self, call):
        return error(404, "NoSuchKey") if self.objects.pop(call.key, None) is None else (204, "")

    def _bulk_delete(self, call):
        if not call.has_md5:
            return error(400, "MissingContentMD5")
        keys = [item.text for item in ElementTree.fromstring(call.body).iterfind(".//{*}Key")]
        for key in keys:
            self.objects.pop(key, None)
        items = "".join(f"<Deleted><Key>{escape(key)}</Key></Deleted>" for key in keys)
        return 200, f"<DeleteResult>{items}</DeleteResult>"
