"""A session is a token in a cookie, so any replica knows it, and it ends when the token does."""

import hmac

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response

from concord_registry.service.errors import Problem
from concord_registry.service.runtime import service


def _cookie(request: Request) -> str:
    # The __Host- prefix stops a sibling subdomain from setting the cookie.
    return "__Host-concord" if service(request).settings.secure else "concord"


def secret(request: Request) -> str:
    return request.cookies.get(_cookie(request), "")


def begin(request: Request, response: Response, token: str) -> None:
    secure = service(request).settings.secure
    response.set_cookie(_cookie(request), token, secure=secure, httponly=True, samesite="lax")


def end(request: Request, response: Response) -> None:
    response.delete_cookie(_cookie(request), secure=service(request).settings.secure, httponly=True)


def proof(request: Request) -> str:
    """Give the CSRF token that a form must carry. Only a page of this session can know it."""
    return hmac.new(secret(request).encode(), b"form", "sha256").hexdigest()


def require_proof(request: Request, fields: FormData) -> None:
    if not hmac.compare_digest(str(fields.get("proof")).encode(), proof(request).encode()):
        raise _foreign()


def require_same_origin(request: Request) -> None:
    """Refuse a form that the browser says came from another origin, or another port."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        if site not in ("same-origin", "none"):
            raise _foreign()
    elif "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host"):
        raise _foreign()


def local(address: str) -> str:
    """Give the address to redirect to, or "/" if it could lead off this site."""
    plain = address.isprintable() and "\\" not in address and not address.startswith("//")
    return address if plain and address.startswith("/") else "/"


def _foreign() -> Problem:
    cause = "This form did not come from a page of this session."
    return Problem(403, "not-allowed", cause, "Load the page again, and send it from there.")
