"""Immutable objects in S3 or a directory, behind one interface."""

import re
from pathlib import Path

from uncut.errors import UsageError
from uncut.store.base import Encryption, ExpiryRule, Listed, Store

__all__ = ["Encryption", "ExpiryRule", "Listed", "Store", "open_store"]


def open_store(location: str, encryption: Encryption | None = None, create: bool = False) -> Store:
    """`location` is `s3://bucket/prefix` or a directory, which `create` makes if it is absent."""
    if location.startswith("s3://"):
        from uncut.store.s3.store import S3Store  # botocore is slow to import

        bucket, _, prefix = location.removeprefix("s3://").partition("/")
        return S3Store(bucket, prefix, encryption or Encryption())
    if re.match(r"\w{2,}:/|$", location):  # s3:/bucket is a typo, not a folder named "s3:"
        raise UsageError("store must be s3://bucket/prefix or a directory")
    if encryption and encryption != Encryption():
        raise UsageError("sse-kms-key-id needs an s3:// store")
    from uncut.store.directory import DirectoryStore

    return DirectoryStore(Path(location).expanduser(), create)
