"""What an operator can set. The CLI fills these in; docs/configuration.md describes each."""

import ipaddress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from uncut.bounding.limits import Limits


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


@dataclass(frozen=True)
class TlsConfig:
    cert: Path | None = None
    key: Path | None = None
    # Who must have signed the peer's certificate. On a listener, setting it demands one.
    ca: Path | None = None


@dataclass(frozen=True)
class ForwardConfig:
    endpoint: str
    protocol: str = "grpc"
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    compression: str = "none"
    timeout_seconds: float = 10.0
    tls: TlsConfig = TlsConfig()


@dataclass(frozen=True)
class OutputConfig:
    """How records leave: shared by `serve` and `resend`."""

    limits: Limits
    forward: ForwardConfig | None
    public_url: str | None


@dataclass(frozen=True)
class ServeConfig:
    store: str
    data_dir: Path
    otlp_grpc: Address | None
    otlp_http: Address | None
    api: Address | None
    metrics: Address | None
    output: OutputConfig
    tenant: str
    retention_ms: int | None
    max_request_bytes: int
    max_outbox_bytes: int
    max_memory_bytes: int
    drain_seconds: float
    gc_interval_seconds: float | None
    tls: TlsConfig
    tokens_file: Path | None
    allow_anonymous_ingest: bool
    require_ingest_token: bool
    audit_log: Path | None
    sse_kms_key_id: str | None
    log_level: str
