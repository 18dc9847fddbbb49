"""The sign-in cookie, and the checks that keep other sites from using it."""

import hmac
import re

from starlette.requests import Request
from starlette.responses import Response

from uncut.access.tokens import bearer_token, viewer_pass
from uncut.errors import UncutError
from uncut.web.gate import IN_VIEWER


class ForeignRequestError(UncutError):
    http_status = 403

    def __init__(self) -> None:
        super().__init__("This request did not come from a current page of Uncut. Reload the page.")


def _name(request: Request) -> str:
    """Browsers share cookies between ports, and two viewers on one host must not clash."""
    port = re.search(r":(\d{1,5})$", request.headers.get("host", ""))
    return f"uncut_{port[1]}" if port else "uncut"


def token_of(request: Request) -> str | None:
    cookie = request.cookies.get(_name(request))
    return bearer_token(request.headers.get("authorization")) or cookie or None


def as_bearer(request: Request, token: str | None) -> Request:
    """The request as the API's gate expects it. The API itself never accepts the cookie."""
    headers = [item for item in request.scope["headers"] if item[0] != b"authorization"]
    if token:
        headers.append((b"authorization", b"Bearer " + token.encode(errors="replace")))
    return Request({**request.scope, "headers": headers, IN_VIEWER: True})


def set_token(request: Request, response: Response, token: str) -> None:
    # Behind a proxy that ends TLS, only the origin tells. Lax lets a backend's link open signed in.
    secure = request.scope["scheme"] == "https" or request.headers.get("origin", "")[:6] == "https:"
    response.set_cookie(
        _name(request), viewer_pass(token), httponly=True, samesite="lax", secure=secure
    )


def clear_token(request: Request, response: Response) -> None:
    response.delete_cookie(_name(request), httponly=True)


def csrf_value(token: str | None) -> str:
    return hmac.new((token or "").encode(errors="replace"), b"csrf", "sha256").hexdigest()[:32]


def require_own_origin(request: Request) -> None:
    """SameSite is not enough: every port of 127.0.0.1 is one site, the agent's included."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        is_own = site in ("same-origin", "none")
    else:
        is_own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_own:
        raise ForeignRequestError


def require_csrf_value(token: str | None, given: str) -> None:
    if not hmac.compare_digest(csrf_value(token).encode(), given.encode(errors="replace")):
        raise ForeignRequestError
