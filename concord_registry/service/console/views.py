"""Renders the console's pages, with its navigation, and its error pages."""

from functools import cache
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from jinja2 import ChoiceLoader, Environment, PackageLoader
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from concord_registry.ledger.kinds import SCORING_ROLES, TOKEN_ROLES
from concord_registry.ledger.wording import when
from concord_registry.reports.pages import environment
from concord_registry.service.console import sessions
from concord_registry.service.errors import Problem
from concord_registry.trials.status import READERS

# These roles only decide which links are shown. The registry checks access.
NAVIGATION = [
    ("/", "Signatures", TOKEN_ROLES),
    ("/score", "Score", SCORING_ROLES),
    ("/trials", "Trials", READERS),
    ("/subject", "Subjects", ("operator", "auditor")),
    ("/ledger", "Ledger", ("auditor",)),
    ("/docs", "API", TOKEN_ROLES),
]


@cache
def _templates() -> Environment:
    loaders = [PackageLoader(__package__), PackageLoader("concord_registry.reports")]
    made = environment().overlay(loader=ChoiceLoader(loaders))
    made.filters = made.filters | {"when": when}
    return made


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    person = request.scope["state"].get("person")
    roles = person.roles if person else frozenset()
    places = {address: name for address, name, wanted in NAVIGATION if not roles.isdisjoint(wanted)}
    frame = {"person": person, "places": places, "proof": sessions.proof(request)}
    return HTMLResponse(_templates().get_template(template).render(frame | values), status)


def redirect(address: str) -> RedirectResponse:
    return RedirectResponse(address, HTTPStatus.SEE_OTHER)


def refusal(request: Request, problem: Problem) -> Response:
    if problem.status == HTTPStatus.UNAUTHORIZED:
        asked = f"{request.scope['path']}?{request.url.query}".rstrip("?")
        back = request.method == "GET" and asked != "/"
        return redirect(f"/sign-in?{urlencode({'next': asked})}" if back else "/sign-in")
    title = HTTPStatus(problem.status).phrase.capitalize()
    title = {403: "Not allowed", 409: "Refused", 422: "Refused"}.get(problem.status, title)
    response = page(request, "problem.html", problem.status, title=title, problem=problem)
    response.headers.update(problem.headers)
    return response
