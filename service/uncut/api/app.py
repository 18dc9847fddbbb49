"""Assembles the application served on the API port."""

from importlib.metadata import version

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import Response

from uncut.api.artifacts import artifact_routes
from uncut.api.gate import Gate, problem
from uncut.api.operation_routes import add_operation
from uncut.errors import UncutError, UsageError
from uncut.review import operations as review
from uncut.sweeps import operations as sweeps
from uncut.trials import operations as trials

MAX_BODY_BYTES = 4 << 20
OPERATIONS = [*trials.OPERATIONS, *sweeps.OPERATIONS, *review.OPERATIONS]


def create_app(gate: Gate) -> FastAPI:
    app = FastAPI(
        title="Uncut",
        version=version("uncut"),
        # The stock documentation pages load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        # FastAPI's own traces would carry refs and searches to wherever OTEL_* points.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.include_router(artifact_routes(gate))
    router = APIRouter()
    for operation in OPERATIONS:
        add_operation(router, gate, operation)
    app.include_router(router)

    @app.exception_handler(UncutError)
    def explain(_request: Request, error: UncutError) -> Response:
        return problem(error)

    @app.exception_handler(RequestValidationError)
    def explain_arguments(_request: Request, error: RequestValidationError) -> Response:
        faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        return problem(UsageError("; ".join(faults)))

    return app
