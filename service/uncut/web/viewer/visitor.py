"""What every page does: admit the caller, audit, and show a failure as a page of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from uncut.access.tokens import Principal, Scope
from uncut.errors import Outcome, OutcomeError, UncutError, UsageError
from uncut.operations import Session
from uncut.web.gate import INERT_HEADERS, Gate, Visit, problem
from uncut.web.viewer import cookies
from uncut.web.viewer.templating import environment

PAGE_HEADERS = {
    **INERT_HEADERS,
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


@dataclass
class Visitor:
    """One request. `form` is the body of a POST, and otherwise the query."""

    gate: Gate
    request: Request
    form: QueryParams
    token: str | None
    visit: Visit
    tenant: str | None

    @property
    def principal(self) -> Principal | None:
        return self.visit.principal

    @property
    def session(self) -> Session:
        assert self.principal
        return self.gate.session(self.principal, self.tenant)

    @property
    def csrf(self) -> str:
        return cookies.csrf_value(self.token)

    def text(self, name: str) -> str | None:
        return self.form.get(name, "").strip() or None

    def whole_number(self, name: str) -> int | None:
        text = self.text(name)
        if text and not (text.isdecimal() and len(text) < 19):
            raise UsageError(f"{name} must be a whole number")
        return int(text) if text else None

    def url(self, path: str, **query: object) -> str:
        """Relative, so that the viewer works under whatever path a proxy gives it."""
        root = "../" * (self.request.scope["path"].count("/") - 1) or "./"
        given = {k: v for k, v in {"tenant": self.tenant, **query}.items() if v is not None}
        return f"{root}{path}?{urlencode(given)}" if given else root + path

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        html = environment.get_template(template).render(visitor=self, url=self.url, **values)
        return HTMLResponse(html, status, PAGE_HEADERS)

    def redirect(self, url: str) -> Response:
        return RedirectResponse(url, 303, INERT_HEADERS)

    def explain(self, error: UncutError, back_to: str | None = None) -> Response:
        if self.request.headers.get("accept") == "application/json":
            return problem(error)
        if error.http_status == 401:
            if back_to is None:
                query = self.request.scope["query_string"].decode("latin-1")
                here = f"{self.request.scope['path'][1:]}?{query}".rstrip("?")
                back_to = here if self.request.method != "POST" else ""
            response = self.page("sign_in.html", 401, refused=bool(self.token), back_to=back_to)
        else:
            response = self.page("problem.html", error.http_status, error=error)
        if isinstance(error, OutcomeError):
            response.headers["Uncut-Outcome"] = error.outcome
        return response


def json_response(value: object, headers: Mapping[str, str] = INERT_HEADERS) -> Response:
    return Response(msgspec.json.encode(value), 200, headers, "application/json")


Handler = Callable[[Visitor], Response]


def open_route(gate: Gate, method: str, path: str, handler: Handler) -> Route:
    """A route that checks no token itself."""

    def respond(request: Request, form: QueryParams) -> Response:
        tenant = request.query_params.get("tenant") or None
        visitor = Visitor(gate, request, form, cookies.token_of(request), Visit(), tenant)
        try:
            if method == "POST":
                cookies.require_own_origin(request)
            return handler(visitor)
        except UncutError as error:
            return visitor.explain(error)

    async def endpoint(request: Request) -> Response:
        form = QueryParams(await request.body()) if method == "POST" else request.query_params
        return await run_in_threadpool(respond, request, form)

    return Route(path, endpoint, methods=[method], include_in_schema=False)


def guarded_route(
    gate: Gate, method: str, path: str, handler: Handler, serves_content: bool = False
) -> Route:
    """Needs `read`, and is audited under the handler's name. Content counts as a fetch."""

    def admit(visitor: Visitor) -> Response:
        request = cookies.as_bearer(visitor.request, visitor.token)
        with gate.visit(request, handler.__name__) as visit:
            visitor.visit = visit
            visit.details["arguments"] = {k: v[:255] for k, v in request.path_params.items()}
            gate.admit(request, visit, Scope.READ)
            visit.details["tenant"] = visitor.session.tenant
            if method == "POST":
                cookies.require_csrf_value(visitor.token, visitor.form.get("csrf", ""))
            return handler(visitor)

    def count(visitor: Visitor) -> Response:
        try:
            response = admit(visitor)
        except OutcomeError as error:
            gate.metrics.fetches.labels(error.outcome, error.reason).inc()
            raise
        gate.metrics.fetches.labels(Outcome.OK, "verified").inc()
        response.headers["Uncut-Outcome"] = Outcome.OK
        return response

    return open_route(gate, method, path, count if serves_content else admit)
