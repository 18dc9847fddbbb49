"""A store in an S3 bucket."""

import contextlib
import itertools
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import boto3
import urllib3
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    CredentialRetrievalError,
    NoCredentialsError,
    PartialCredentialsError,
)

from uncut.errors import Outcome, OutcomeError, UsageError
from uncut.store.base import CONCURRENCY, Encryption, ExpiryRule, Listed, Store
from uncut.store.s3_errors import classify
from uncut.store.s3_native import NativeClient, NativeError

_CONFIG = Config(
    connect_timeout=3,
    read_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=CONCURRENCY,
    parameter_validation=False,
    # Readers verify every object against its name. With validation on, an error response that
    # carries a checksum header crashes botocore.
    response_checksum_validation="when_required",
)
_DELETE_BATCH = 1000


class S3Store(Store):
    def __init__(self, bucket: str, prefix: str, encryption: Encryption) -> None:
        super().__init__()
        if not re.fullmatch(r"[\w.-]{3,255}", bucket, re.ASCII):
            raise UsageError("store must name a bucket, as in s3://bucket/prefix")
        self._bucket, self._encryption = bucket, encryption
        self._native_lock = threading.Lock()
        self._native: NativeClient | None = None
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        self.location = f"s3://{bucket}/{self._prefix}".rstrip("/")
        try:
            self._session = boto3.Session()
            self._client: Any = self._session.client("s3", config=_CONFIG)
        except (BotoCoreError, ValueError) as error:
            raise UsageError(f"the AWS settings for store are wrong: {error}") from None
        self._put_options = {"Bucket": bucket, "IfNoneMatch": "*"}
        if encryption.kms_key_id:
            self._put_options.update(
                ServerSideEncryption="aws:kms", SSEKMSKeyId=encryption.kms_key_id
            )

    def put(self, key: str, data: bytes) -> None:
        with contextlib.suppress(NativeError):
            return self._native_client().put(self._prefix + key, data)
        with self._named_failures("s3:PutObject", harmless=("PreconditionFailed",)):
            self._client.put_object(Key=self._prefix + key, Body=data, **self._put_options)
        return None

    def _native_client(self) -> NativeClient:
        with self._named_failures("sts:AssumeRole"):
            if (source := self._session.get_credentials()) is None:
                raise NoCredentialsError
            credentials = source.get_frozen_credentials()
        with self._native_lock:
            if self._native is None or self._native.credentials != credentials:
                self._native = NativeClient(
                    self._client, credentials, self._bucket, self._encryption
                )
            return self._native

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(NativeError):
            return self._native_client().get(self._prefix + key)
        try:
            with self._named_failures("s3:GetObject", harmless=("NoSuchKey",)):
                response = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
                return bytes(response["Body"].read())
        except OutcomeError as error:
            if error.outcome is not Outcome.DENIED:
                raise
            # AWS answers 403 for an absent key unless the caller may list the bucket.
            try:
                if any(item.key == key for item in self.list(key)):
                    raise error from None
            except OutcomeError as list_error:
                if list_error is error or list_error.outcome is not Outcome.DENIED:
                    raise
                raise classify("403", "s3:GetObject and s3:ListBucket", self.location) from None
        return None

    def list(self, prefix: str) -> Iterator[Listed]:
        resume = {}
        if prefix.endswith("/"):  # obstore lists only whole folders
            with contextlib.suppress(NativeError):
                for key, size in self._native_client().list_folder(self._prefix + prefix):
                    # It drops the slash from the marker that a console makes for a folder.
                    if key.startswith(self._prefix + prefix):
                        resume["StartAfter"] = key
                        yield Listed(key[len(self._prefix) :], size)
                return
        for page in self._pages("list_objects_v2", "s3:ListBucket", prefix, **resume):
            for item in page.get("Contents", ()):
                yield Listed(item["Key"].removeprefix(self._prefix), item["Size"])

    def folders(self, prefix: str) -> Iterator[str]:
        for page in self._pages("list_objects_v2", "s3:ListBucket", prefix, Delimiter="/"):
            for item in page.get("CommonPrefixes", ()):
                yield item["Prefix"].removeprefix(self._prefix + prefix).rstrip("/")

    def delete(self, keys: Sequence[str]) -> None:
        self._delete(({"Key": self._prefix + key} for key in keys), "s3:DeleteObject")

    def purge(self, prefix: str) -> int:
        versions = [
            {"Key": item["Key"], "VersionId": item["VersionId"]}
            for page in self._pages("list_object_versions", "s3:ListBucketVersions", prefix)
            for item in (*page.get("Versions", ()), *page.get("DeleteMarkers", ()))
        ]
        self._delete(versions, "s3:DeleteObjectVersion")
        return len(versions)

    def expiry_rules(self) -> Sequence[ExpiryRule]:
        found = []
        no_rules = ("NoSuchLifecycleConfiguration",)
        with self._named_failures("s3:GetLifecycleConfiguration", harmless=no_rules):
            found = self._client.get_bucket_lifecycle_configuration(Bucket=self._bucket)["Rules"]
        return [rule for item in found if (rule := _expiry_rule(item, self._prefix))]

    def _pages(self, operation: str, action: str, prefix: str, **options: str) -> Iterator[Any]:
        paginator = self._client.get_paginator(operation)
        with self._named_failures(action):
            yield from paginator.paginate(
                Bucket=self._bucket, Prefix=self._prefix + prefix, **options
            )

    def _delete(self, objects: Iterable[dict[str, str]], action: str) -> None:
        remaining = iter(objects)
        while batch := [*itertools.islice(remaining, _DELETE_BATCH)]:
            with self._named_failures(action):
                response = self._client.delete_objects(
                    Bucket=self._bucket, Delete={"Objects": batch, "Quiet": True}
                )
            if failures := response.get("Errors"):
                raise classify(failures[0]["Code"], action, self.location)

    @contextlib.contextmanager
    def _named_failures(self, action: str, harmless: tuple[str, ...] = ()) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "unknown error")
            if code not in harmless:
                # A refusal by STS is about our credentials, whatever its code.
                from_sts = error.operation_name.startswith("AssumeRole")
                raise classify(
                    "InvalidToken" if from_sts else code, action, self.location
                ) from None
        except (NoCredentialsError, PartialCredentialsError, CredentialRetrievalError):
            detail = f"No AWS credentials were found for {self.location}. Provide them."
            raise OutcomeError(Outcome.UNAVAILABLE, "credentials", detail) from None
        except (BotoCoreError, urllib3.exceptions.HTTPError) as error:
            raise classify(type(error).__name__, action, self.location) from None


def _expiry_rule(rule: dict[str, Any], store_prefix: str) -> ExpiryRule | None:
    expiration = rule.get("Expiration", {})
    if rule["Status"] != "Enabled" or not expiration.keys() & {"Days", "Date"}:
        return None
    conditions = rule.get("Filter", {})
    conditions = conditions.get("And", conditions)
    if conditions.get("Tag") or conditions.get("Tags"):  # Uncut tags nothing
        return None
    prefix = conditions.get("Prefix", rule.get("Prefix", ""))
    if not (prefix.startswith(store_prefix) or store_prefix.startswith(prefix)):
        return None
    date_ms = int(expiration["Date"].timestamp() * 1000) if "Date" in expiration else None
    return ExpiryRule(
        rule.get("ID", ""), prefix[len(store_prefix) :], expiration.get("Days"), date_ms
    )
