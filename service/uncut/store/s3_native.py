"""PUT, GET and LIST through obstore, which needs a fraction of boto3's CPU for each.

boto3 still finds the endpoint and the credentials, and makes again any call that fails here:
obstore has no field for S3's error code, and calls a conflict that needs a retry "already exists".
"""

import os
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import S3Store

from uncut.store.base import Encryption

_FAILURES = (BaseError, OSError, ValueError)


class NativeError(Exception):
    """The call failed, for a cause that boto3 must name."""


class NativeClient:
    """Holds one set of credentials, so it is made anew when they change."""

    def __init__(self, client: Any, credentials: Any, bucket: str, encryption: Encryption) -> None:
        self.credentials = credentials
        config: Any = {
            "endpoint": client.meta.endpoint_url,
            "region": "us-east-1"
            if client.meta.region_name == "aws-global"
            else client.meta.region_name,
            # Set, so that no variable in the environment can set them otherwise.
            "virtual_hosted_style_request": False,
            "skip_signature": False,
        }
        if encryption.kms_key_id:
            config.update(server_side_encryption="aws:kms", sse_kms_key_id=encryption.kms_key_id)
        options: Any = {"allow_http": True, "connect_timeout": "3s", "timeout": "5s"}
        if (bundle := os.environ.get("AWS_CA_BUNDLE")) and config["endpoint"].startswith("https"):
            options["root_certificate"] = Path(bundle).read_bytes()
        keys: Any = {
            "access_key_id": credentials.access_key,
            "secret_access_key": credentials.secret_key,
            "token": credentials.token or None,
            "expires_at": None,
        }
        self._store = S3Store(
            bucket,
            config=config,
            client_options=options,
            retry_config={"max_retries": 0, "retry_timeout": timedelta(0)},
            credential_provider=lambda: keys,
        )

    def put(self, key: str, data: bytes) -> None:
        try:
            self._store.put(key, data, mode="create", use_multipart=False)
        except _FAILURES:
            raise NativeError from None

    def get(self, key: str) -> bytes | None:
        try:
            return bytes(self._store.get(key).bytes())
        except _FAILURES as error:
            if isinstance(error, FileNotFoundError) and "<Code>NoSuchKey</Code>" in str(error):
                return None
            raise NativeError from None

    def list_folder(self, folder: str) -> Iterator[tuple[str, int]]:
        try:
            for page in self._store.list(folder or None, chunk_size=1000):
                for item in page:
                    yield item["path"], item["size"]
        except _FAILURES:
            raise NativeError from None
