"""Signing in with a token, and out."""

from starlette.responses import Response

from uncut.access.tokens import Scope
from uncut.errors import OutcomeError
from uncut.web.viewer import cookies
from uncut.web.viewer.visitor import Visitor


def sign_in_form(visitor: Visitor) -> Response:
    return visitor.page("sign_in.html", refused=False, back_to="")


def sign_in(visitor: Visitor) -> Response:
    visitor.token, back_to = visitor.text("token"), visitor.text("back_to") or ""
    request = cookies.as_bearer(visitor.request, visitor.token)
    try:
        with visitor.gate.visit(request, "sign_in") as visit:
            visitor.gate.admit(request, visit, Scope.READ)
    except OutcomeError as error:
        return visitor.explain(error, back_to)
    response = visitor.redirect(f"./{back_to}")  # the dot keeps it on this host
    cookies.set_token(request, response, visitor.token or "")
    return response


def sign_out(visitor: Visitor) -> Response:
    cookies.require_csrf_value(visitor.token, visitor.form.get("csrf", ""))
    response = visitor.redirect("./sign-in")
    cookies.clear_token(visitor.request, response)
    return response
