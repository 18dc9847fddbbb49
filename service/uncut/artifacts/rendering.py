"""A fetched record or value as JSON, for reading."""

import base64

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from uncut.artifacts.refs import Kind
from uncut.errors import Outcome, OutcomeError
from uncut.otlp.json_codec import to_json_tree
from uncut.otlp.signals import LOGS, TRACES

_MESSAGES = {Kind.TRACES: TRACES.request, Kind.LOGS: LOGS.request, Kind.ANY_VALUE: AnyValue}


def as_json(kind: Kind, content: bytes) -> bytes:
    if kind is Kind.TEXT:
        return msgspec.json.encode({"stringValue": content.decode(errors="replace")})
    if kind is Kind.BYTES:
        return msgspec.json.encode({"bytesValue": base64.b64encode(content).decode()})
    try:
        return msgspec.json.encode(to_json_tree(_MESSAGES[kind], content))
    except DecodeError:
        detail = "It is intact, but was sent malformed or nested too deeply for JSON. Fetch it raw."
        raise OutcomeError(Outcome.INVALID, "bad_request", detail) from None
