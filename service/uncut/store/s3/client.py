"""Signs and sends the requests to one bucket. Every second sending is decided here, and logged."""

import base64
import functools
import hashlib
import random
import time
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

from uncut.errors import UnreachableError
from uncut.store.base import log_repeat
from uncut.store.s3 import failures
from uncut.store.s3.connections import HttpAnswer, NoAnswerError, NotConnectedError, StalledError
from uncut.store.s3.settings import AwsSettings, BucketAddress
from uncut.store.s3.signing import AccessKeys, signed_headers
from uncut.store.s3.upload_window import UploadWindow

_PASSING_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_REGION_STATUSES = (301, 302, 307, 400)


class BucketRequest(NamedTuple):
    method: str
    key: str = ""  # none for the bucket itself
    query: Mapping[str, str] = {}
    headers: Mapping[str, str] = {}
    body: bytes = b""


class BucketClient:
    def __init__(self, bucket: str, location: str) -> None:
        self._location = location
        self._settings = AwsSettings(bucket, location)
        self._window = UploadWindow()
        self._puts_need_md5 = False

    def call(self, request: BucketRequest, retry: bool = True) -> HttpAnswer:
        """The store's answer, whatever its status. `retry` allows one more try after a fault."""
        corrections = 3  # of the region, the keys and the checksum
        while True:
            keys, address = self._settings.current()
            with_md5 = request.method == "POST" or (request.method == "PUT" and self._puts_need_md5)
            try:
                answer = self._send(request, keys, address, with_md5)
                if answer.status < 300 or answer.status in (404, 412):
                    return answer
                if corrections and (cause := self._correct(answer, keys, address, with_md5)):
                    corrections -= 1
                    log_repeat(cause)
                    continue
                cause = failures.error_code(answer)
                if not retry or not (
                    answer.status in _PASSING_STATUSES or cause == "RequestTimeout"
                ):
                    return answer
            except NoAnswerError as error:
                cause = "no answer"
                if not retry or isinstance(error, NotConnectedError):
                    failure = failures.store_down(str(error), self._location)
                    if isinstance(error, NotConnectedError | StalledError):
                        raise UnreachableError(*failure.args) from None
                    raise failure from None
            retry = False
            log_repeat(cause)
            time.sleep(random.uniform(0.05, 0.3))

    def _correct(
        self, answer: HttpAnswer, keys: AccessKeys, address: BucketAddress, had_md5: bool
    ) -> str | None:
        """Learns from a refusal what this and all later calls must do differently."""
        if failures.error_code(answer) in failures.REFUSED_KEYS:
            return "new credentials" if self._settings.replace_keys(keys) else None
        if answer.status not in _REGION_STATUSES:
            return None
        region = _named_region(answer)
        if not region and answer.status != 400:
            region = _named_region(self._send(BucketRequest("HEAD"), keys, address, False))
        if region and region != address.region and self._settings.move_to(region):
            return f"the bucket is in {region}"
        if b"content-md5" in answer.body.lower() and not had_md5:  # as under Object Lock
            self._puts_need_md5 = True
            return "the bucket needs Content-MD5"
        return None

    def _send(
        self, request: BucketRequest, keys: AccessKeys, address: BucketAddress, with_md5: bool
    ) -> HttpAnswer:
        method, key, parameters, extra_headers, body = request
        path = f"{address.path}/{quote(key)}" if key else address.path or "/"
        query = "&".join([f"{name}={quote(parameters[name], '')}" for name in sorted(parameters)])
        headers = {"host": address.host, **extra_headers}
        if with_md5:
            digest = hashlib.md5(body, usedforsecurity=False).digest()
            headers["content-md5"] = base64.b64encode(digest).decode()

        def exchange() -> HttpAnswer:
            now = _timestamp(int(time.time()))
            lines = signed_headers(keys, address.region, now, method, path, query, headers, body)
            target = f"{path}?{query}" if query else path
            grace = self._window.grace_seconds if body else lambda: 0.0
            return address.connections.exchange(method, target, lines, body, grace)

        return self._window.carry(len(body), exchange) if body else exchange()


@functools.lru_cache(1)
def _timestamp(second: int) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))


def _named_region(answer: HttpAnswer) -> str | None:
    header = answer.headers.get(b"x-amz-bucket-region", b"").decode(errors="replace")
    return header or failures.error_field(answer, "Region")
