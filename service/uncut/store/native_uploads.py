"""Bulk uploads through obstore, which needs a fifth of boto3's CPU for each PUT.

boto3 still finds the endpoint and the credentials, and still makes any PUT that fails here:
obstore hides S3's error code, and reports a conflict that must be retried as "already exists".
"""

import asyncio
import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import S3Store

from uncut.store.base import CONCURRENCY, Encryption


class NativeUploader:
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
        options: Any = {"allow_http": True, "connect_timeout": "3s", "timeout": "10s"}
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

    def put_all(self, objects: Sequence[tuple[str, bytes]]) -> list[bool]:
        """Whether each object was stored."""
        stored = [False] * len(objects)
        waiting = enumerate(objects)

        async def work() -> None:
            for index, (key, data) in waiting:
                try:
                    await self._store.put_async(key, data, mode="create", use_multipart=False)
                except (BaseError, OSError, ValueError):
                    return  # in an outage, each worker then waits out one timeout and no more
                stored[index] = True

        async def run() -> None:
            await asyncio.gather(*(work() for _ in objects[:CONCURRENCY]))

        asyncio.run(run())
        return stored
