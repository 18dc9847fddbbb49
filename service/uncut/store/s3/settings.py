"""The bucket's address and the credentials, from the usual AWS settings, kept up to date."""

import contextlib
import io
import json
import os
import ssl
import threading
import time
from pathlib import Path
from typing import Any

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
from uncut.store.s3.transport import STALL_SECONDS, AccessKeys, Authorities, Transport

_RECHECK_SECONDS = 1.0
# For STS and SSO, whose defaults would hold up every call for minutes.
_CREDENTIAL_CALLS = Config(
    connect_timeout=STALL_SECONDS, read_timeout=STALL_SECONDS, retries={"total_max_attempts": 2}
)


class AwsSettings:
    """A wrong setting is a `UsageError` from the constructor. Later failures are never that."""

    def __init__(self, bucket: str, location: str) -> None:
        self._bucket, self._location = bucket, location
        self._transport: Transport | None = None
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

    def current(self) -> tuple[AccessKeys, Transport]:
        if time.monotonic() >= self._recheck_at:
            with self._lock:
                if time.monotonic() >= self._recheck_at:
                    self._look_up()
        if isinstance(found := self._found, str):
            raise NoCredentialsError.because(f"No AWS credentials for {self._location}: {found}")
        assert self._transport
        return found, self._transport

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
                if self._transport and self._transport.region != region:
                    self._transport = _transport(botocore.session.Session(), self._bucket, region)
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
        self._transport = self._transport or _transport(session, self._bucket, None)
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


def _transport(session: botocore.session.Session, bucket: str, region: str | None) -> Transport:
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
    proxy, login = _proxy(get_environ_proxies(urls[0]).get(url.scheme))
    uses_tls = url.scheme == "https" or proxy.startswith("https:")
    return Transport(
        url.url,
        client.meta.region_name.replace("aws-global", "us-east-1"),
        _authorities(bundle) if uses_tls else Authorities(),
        proxy,
        login,
    )


def _proxy(setting: str | None) -> tuple[str, str | None]:
    """Its URL and its login, apart, so that no message quotes the password."""
    if not setting:
        return "", None
    with contextlib.suppress(ValueError):
        url = parse_url(setting if "://" in setting else f"http://{setting}")
        if url.host and url.scheme in ("http", "https"):
            port = url.port or (443 if url.scheme == "https" else 80)  # libcurl assumes 1080
            return f"{url.scheme}://{url.host}:{port}", url.auth
    raise ValueError("the proxy must be an http:// or https:// URL")


def _authorities(bundle: str | None) -> Authorities:
    """The system's folder of certificates, and the user's bundle."""
    system = ssl.get_default_verify_paths()
    if bundle:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(bundle)
        except OSError as error:
            raise ValueError(f"the CA bundle {bundle} cannot be read: {error.strerror}") from None
    # Each connection holds its own copy of a whole file, but only what it needs from a folder.
    elif "SSL_CERT_FILE" in os.environ or not (
        system.capath and any(Path(system.capath).glob("*.0"))
    ):
        bundle = system.cafile or str(get_cert_path(True))
    return Authorities(bundle, system.capath)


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
