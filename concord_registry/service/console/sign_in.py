"""Signing in and out."""

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from concord_registry.ledger.state import TokenError
from concord_registry.service.bodies import form
from concord_registry.service.console import sessions
from concord_registry.service.console.views import page, redirect
from concord_registry.service.errors import explain, hide_store_errors
from concord_registry.service.runtime import service

router = APIRouter()


@router.get("/sign-in")
def sign_in_form(request: Request, next: str = "/") -> Response:
    # A link on another site must not sign its reader in as someone else.
    direct = request.headers.get("sec-fetch-site") == "none"
    return page(request, "sign-in.html", next=next, direct=direct, problem=None)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    async with form(request) as fields:
        token, onward = str(fields.get("token", "")).strip(), str(fields.get("next", "/"))
    try:
        with hide_store_errors():
            await run_in_threadpool(service(request).registry.as_token(token).bearer)
    except TokenError as error:
        return page(request, "sign-in.html", 403, next=onward, direct=False, problem=explain(error))
    response = redirect(sessions.local(onward))
    sessions.begin(request, response, token)
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    async with form(request) as fields:
        sessions.require_proof(request, fields)
    response = redirect("/sign-in")
    sessions.end(request, response)
    return response
