"""A refusal as the google.rpc.Status that both transports send."""

from typing import Any

from google.rpc import code_pb2, error_details_pb2, status_pb2

from uncut.errors import BusyError, RefusedError
from uncut.ingest.intake import RETRY_HINT_SECONDS

_CODES = {
    400: code_pb2.INVALID_ARGUMENT,
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    404: code_pb2.UNIMPLEMENTED,
    405: code_pb2.UNIMPLEMENTED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    415: code_pb2.INVALID_ARGUMENT,
    503: code_pb2.UNAVAILABLE,
}


def status_of(error: RefusedError) -> Any:
    status = status_pb2.Status(code=_CODES[error.http_status], message=str(error))
    if isinstance(error, BusyError):
        status.details.add().Pack(
            error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_HINT_SECONDS})
        )
    return status
