"""GET and HEAD /v1/artifacts/{ref}."""

import re

from starlette.requests import Request
from starlette.responses import Response

from uncut.access.tokens import Scope
from uncut.artifacts.refs import Kind, Ref
from uncut.artifacts.rendering import as_json
from uncut.errors import Outcome, OutcomeError
from uncut.web.gate import INERT_HEADERS, Gate, problem

FETCH_PATH = "/v1/artifacts/{ref:text}"
_MEDIA_TYPES = {Kind.TEXT: "text/plain; charset=utf-8", Kind.BYTES: "application/octet-stream"}
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")


def fetch_artifact(gate: Gate, request: Request) -> Response:
    text = request.path_params["ref"]
    ref = _parse(text)
    try:
        with gate.metrics.fetch_seconds.time(), gate.visit(request, "fetch") as visit:
            if isinstance(ref, Ref):
                trace = ref.segment.trace
                visit.details.update(ref=text, tenant=trace.tenant, trace_id=trace.id.hex())
            principal = gate.admit(request, visit, Scope.READ)
            if isinstance(ref, OutcomeError):
                raise ref
            principal.require_tenant(ref.segment.trace.tenant)
            format = request.query_params.get("format", "raw")
            response = _respond(gate, ref, format, request.headers.get("range", ""))
    except OutcomeError as error:
        gate.metrics.fetches.labels(error.outcome, error.reason).inc()
        return problem(error)
    gate.metrics.fetches.labels(Outcome.OK, "verified").inc()
    return response


def _parse(text: str) -> Ref | OutcomeError:
    try:
        return Ref.parse(text)
    except OutcomeError as error:
        return error


def _respond(gate: Gate, ref: Ref, format: str, range_header: str) -> Response:
    if format not in ("raw", "json"):
        raise OutcomeError(Outcome.INVALID, "bad_request", "format must be raw or json.")
    content = gate.archive.fetch(ref)
    media_type = _MEDIA_TYPES.get(ref.kind, "application/x-protobuf")
    if format == "json":
        content, media_type = as_json(ref.kind, content), "application/json"
    headers = {**INERT_HEADERS, "Uncut-Outcome": Outcome.OK.value, "Accept-Ranges": "bytes"}
    # Several ranges, or a malformed one, get the whole body, as HTTP allows.
    match = _RANGE.fullmatch(range_header)
    if (
        not match
        or not any(match.groups())
        or (all(match.groups()) and int(match[1]) > int(match[2]))
    ):
        return Response(content, 200, headers, media_type)
    total = len(content)
    start = int(match[1]) if match[1] else max(total - int(match[2]), 0)
    end = min(int(match[2]) + 1, total) if all(match.groups()) else total
    if start >= end:
        error = OutcomeError(Outcome.INVALID, "bad_request", f"The artifact has {total} bytes.")
        error.http_status, error.headers = 416, {"Content-Range": f"bytes */{total}"}
        raise error
    headers["Content-Range"] = f"bytes {start}-{end - 1}/{total}"
    return Response(content[start:end], 206, headers, media_type)
