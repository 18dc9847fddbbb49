"""The limits that `--profile` presets. docs/backends.md gives each backend's own limits.

A character is at least a byte, so a limit in characters is safe as a limit in bytes. Where a
backend states no limit, the default stands, unless it is one in which people read content.
"""

from uncut.bounding.limits import Limits

_KIB = 1024
# A gRPC server takes 4 MiB unless it was told otherwise.
_UNDER_GRPC_DEFAULT = 4_000_000

PROFILES: dict[str, Limits] = {
    "tempo": Limits(max_value_bytes=2048),
    "jaeger": Limits(max_value_bytes=8 * _KIB, max_record_bytes=64 * _KIB),
    # Resource, scope and span attributes end up side by side in the next two, and each of the
    # three may reach our limits, so each gets a third.
    "datadog": Limits(max_value_bytes=25_000, max_attributes=1024 // 3),
    "honeycomb": Limits(
        max_value_bytes=64_000,
        max_attributes=600,
        max_record_bytes=300_000,
        max_forward_bytes=_UNDER_GRPC_DEFAULT,
    ),
    "newrelic": Limits(max_value_bytes=4095, max_attributes=64, max_forward_bytes=1_000_000),
    "elastic": Limits(max_value_bytes=1024),
    "langfuse": Limits(
        max_value_bytes=64 * _KIB,
        max_record_bytes=512 * _KIB,
        max_forward_bytes=_UNDER_GRPC_DEFAULT,
    ),
    # OpenInference spends several attributes on each message of a history.
    "phoenix": Limits(
        max_value_bytes=64 * _KIB,
        max_attributes=1024,
        max_record_bytes=512 * _KIB,
        max_forward_bytes=_UNDER_GRPC_DEFAULT,
    ),
}
