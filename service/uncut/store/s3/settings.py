"""The bucket's address and the credentials, from the usual AWS settings, kept up to date."""

import functools
import io
import json
import os
import ssl
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies
from urllib3 import HTTPResponse
from urllib3.util import parse_url

from uncut.errors import NoCredentialsError, UsageError
from uncut.store.forks import renew_in_each_process
from uncut.store.s3.connections import STALL_SECONDS, Connections
from uncut.store.s3.signing import AccessKeys

_RECHECK_SECONDS = 1.0
# For STS and SSO, whose defaults would hold up every call for minutes.
_CREDENTIAL_CALLS = Config(
    connect_timeout=STALL_SECONDS, read_timeout=STALL_SECONDS, retries={"total_max_attempts": 2}
)


class BucketAddress(NamedTuple):
    host: str
    path: str  # of the bucket: empty where the host names it
    region: str
    connections: Connections


class AwsSettings:
    """A wrong setting is a `UsageError` from the constructor. Later failures are never that."""

    def __init__(self, bucket: str, location: str) -> None:
        self._bucket, self._location = bucket, location
        self._address: BucketAddress | None = None
        self._files: list[Path] = []
        self._file_states: list[object] = []
        renew_in_each_process(self)
        try:
            self._find_source()
        except Exception as error:
            if _is_wrong_setting(error):
                raise UsageError(f"the AWS settings for store are wrong: {error}") from None
            self._note_failure(error)

    def renew(self) -> None:
        self._lock = threading.Lock()
        self._source: Any = None  # botocore's credentials, which hold a lock and connections
        self._found: AccessKeys | str = ""  # the keys, or why there are none
        self._found_at = self._recheck_at = 0.0

    def current(self) -> tuple[AccessKeys, BucketAddress]:
        if time.monotonic() >= self._recheck_at:
            with self._lock:
                if time.monotonic() >= self._recheck_at:
                    self._look_up()
        if isinstance(found := self._found, str):
            raise NoCredentialsError.because(f"No AWS credentials for {self._location}: {found}")
        assert self._address
        return found, self._address

    def replace_keys(self, refused: AccessKeys) -> bool:
        """Looks for other keys than those that the store refused, and says if there are any."""
        with self._lock:
            if self._found == refused:
                if time.monotonic() >= self._found_at + _RECHECK_SECONDS:
                    self._source = None
                self._look_up()
            return isinstance(self._found, AccessKeys) and self._found != refused

    def move_to(self, region: str) -> bool:
        """Says whether the bucket can be addressed in that region."""
        with self._lock:
            try:
                if self._address and self._address.region != region:
                    self._address = _address(botocore.session.Session(), self._bucket, region)
            except (exceptions.BotoCoreError, ValueError, OSError):
                return False
            return True

    def _look_up(self) -> None:
        started = time.monotonic()
        try:
            if self._source is None or self._file_states != [*map(_state, self._files)]:
                self._find_source()
            frozen = self._source.get_frozen_credentials()
            if not f"{frozen.access_key}{frozen.token}".isprintable():
                raise _UnprintableKeysError
        except Exception as error:  # the providers raise all kinds, and run other people's programs
            self._note_failure(error)
            return
        self._found = AccessKeys(frozen.access_key, frozen.secret_key, frozen.token)
        # While the keys still work, a provider that is slow to renew them gets a tenth of the time.
        now = time.monotonic()
        self._recheck_at = now + max(_RECHECK_SECONDS, min(10 * (now - started), 60))

    def _find_source(self) -> None:
        # A session reads its files once, so each search needs a new one.
        session = botocore.session.Session()
        session.set_default_client_config(_CREDENTIAL_CALLS)
        names = map(session.get_config_variable, ("credentials_file", "config_file"))
        self._files = [Path(os.path.expandvars(name)).expanduser() for name in names]
        self._file_states = [*map(_state, self._files)]
        self._address = self._address or _address(session, self._bucket, None)
        self._source, self._found_at = session.get_credentials(), time.monotonic()
        if self._source is None:
            raise exceptions.NoCredentialsError

    def _note_failure(self, error: Exception) -> None:
        self._source, self._found = None, _why_no_credentials(error)
        self._recheck_at = time.monotonic() + _RECHECK_SECONDS


class _UnprintableKeysError(Exception):
    """They would break the header that carries them."""


def _state(path: Path) -> object:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns


def _address(session: botocore.session.Session, bucket: str, region: str | None) -> BucketAddress:
    """Has botocore prepare a request, and keeps its URL instead of sending it."""
    urls = []

    def keep_url(request: Any, **_: object) -> AWSResponse:
        urls.append(request.url)
        return AWSResponse(request.url, 200, {}, HTTPResponse(io.BytesIO()))  # type: ignore[arg-type]

    region = region or session.get_config_variable("region") or os.environ.get("AWS_REGION") or None
    client: Any = session.create_client("s3", region, config=Config(signature_version=UNSIGNED))
    client.meta.events.register("before-send", keep_url)
    client.head_bucket(Bucket=bucket)
    url = parse_url(urls[0])
    if url.scheme not in ("http", "https"):
        raise ValueError("the endpoint must start with http:// or https://")
    bundle = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
    tls = functools.partial(_tls, bundle)
    if url.scheme == "https":
        tls()  # so that a bad bundle is a wrong setting
    return BucketAddress(
        str(url.netloc),
        (url.path or "").rstrip("/"),
        client.meta.region_name.replace("aws-global", "us-east-1"),
        Connections(url, tls, get_environ_proxies(urls[0]).get(url.scheme)),
    )


@functools.cache
def _tls(bundle: str | None) -> ssl.SSLContext:
    """Trusts the system's authorities, and those of the bundle or else botocore's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    try:
        context.load_verify_locations(bundle or get_cert_path(True))
    except OSError as error:
        raise ValueError(f"the CA bundle {bundle} cannot be read: {error.strerror}") from None
    return context


def _is_wrong_setting(error: Exception) -> bool:
    """As against credentials that may yet arrive."""
    match error:
        case exceptions.ProfileNotFound():  # a typo, unless the files are still to be written
            return bool(botocore.session.Session().available_profiles)
        case exceptions.PartialCredentialsError():
            return bool(error.kwargs["provider"] == "env")
        case json.JSONDecodeError():
            return False
    return isinstance(
        error,
        ValueError
        | exceptions.ConfigParseError
        | exceptions.InvalidConfigError
        | exceptions.ParamValidationError
        | exceptions.BaseEndpointResolverError
        | exceptions.EndpointProviderError,
    )


def _why_no_credentials(error: Exception) -> str:
    """Quotes no provider's own output, which may hold a secret."""
    match error:
        case exceptions.NoCredentialsError():
            return "none were found. Set AWS_PROFILE or the keys, or give this workload a role."
        case exceptions.SSOError() | exceptions.TokenRetrievalError():
            return "the SSO login is missing or has expired. Run `aws sso login`."
        case exceptions.CredentialRetrievalError() if error.kwargs["provider"] == "container-role":
            return (
                "the container credentials endpoint gave none. "
                "Check that the Pod Identity or ECS agent is up, and that this workload has a role."
            )
        case exceptions.CredentialRetrievalError():
            return f"the provider {error.kwargs['provider']} failed. Try it with the AWS CLI."
        case exceptions.ClientError():
            code = error.response.get("Error", {}).get("Code")
            return f"{error.operation_name} was refused ({code}). Check the role and who it trusts."
        case (
            exceptions.ProfileNotFound()
            | exceptions.PartialCredentialsError()
            | exceptions.ConfigParseError()
            | exceptions.InvalidConfigError()
            | exceptions.ConnectionError()
            | exceptions.ReadTimeoutError()
        ):
            return f"{str(error).rstrip('.')}."
        case OSError(filename=str(name)):
            return f"{name} cannot be read ({error.strerror}). Check that it is mounted."
        case RuntimeError() if "expired" in str(error):
            return "the keys have expired. Renew them."
        case _UnprintableKeysError():
            return "the key id or token holds a line break or a control character. Remove it."
    return f"their provider failed ({type(error).__name__}). Try it with the AWS CLI."
