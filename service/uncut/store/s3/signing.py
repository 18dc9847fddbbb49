"""AWS Signature Version 4, cheaper in CPU than botocore's general signer."""

import functools
import hashlib
import hmac
from dataclasses import dataclass, field


@dataclass(frozen=True)
class AccessKeys:
    access_key: str
    secret_key: str = field(repr=False)
    token: str | None = field(repr=False)


def signed_headers(
    keys: AccessKeys,
    region: str,
    timestamp: str,
    method: str,
    path: str,
    query: str,
    headers: dict[str, str],
    body: bytes,
) -> str:
    """The request's header lines, with its signature.

    `timestamp` is like 20270102T150405Z. `path` and `query` are already percent-encoded, `query`
    is sorted, and the names in `headers` are lower-case.
    """
    body_hash = hashlib.sha256(body).hexdigest()
    headers = {**headers, "x-amz-content-sha256": body_hash, "x-amz-date": timestamp}
    if keys.token:
        headers["x-amz-security-token"] = keys.token
    names = sorted(headers)
    lines = "".join([f"{name}:{headers[name]}\n" for name in names])
    signed_names = ";".join(names)
    request = f"{method}\n{path}\n{query}\n{lines}\n{signed_names}\n{body_hash}"
    scope = f"{timestamp[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{timestamp}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = _signer(keys.secret_key, scope).copy()
    signature.update(text.encode())
    return lines.replace("\n", "\r\n") + (
        f"authorization: AWS4-HMAC-SHA256 Credential={keys.access_key}/{scope}, "
        f"SignedHeaders={signed_names}, Signature={signature.hexdigest()}\r\n"
    )


@functools.lru_cache(8)
def _signer(secret_key: str, scope: str) -> hmac.HMAC:
    key = f"AWS4{secret_key}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
