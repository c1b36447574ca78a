"""The pages of signatures, and the API's reference."""

from fastapi import APIRouter, Request, Response

from concord_registry.outputs import to_records
from concord_registry.service.console.manual import operations
from concord_registry.service.console.views import page
from concord_registry.service.runtime import Caller

router = APIRouter()


@router.get("/")
def signatures_page(request: Request, registry: Caller) -> Response:
    return page(request, "signatures.html", versions=to_records(registry.list()))


@router.get("/signatures/{ref}")
def card_page(request: Request, registry: Caller, ref: str) -> Response:
    report = registry.report(ref)
    return page(request, "card.html", report=report, card=registry.show(report.title))


@router.get("/diff")
def diff_page(request: Request, registry: Caller, old: str, new: str) -> Response:
    return page(request, "diff.html", report=registry.diff(old, new).report(), old=old, new=new)


@router.get("/docs")
def manual_page(request: Request, registry: Caller) -> Response:
    registry.bearer()
    return page(request, "manual.html", groups=operations(request.app.openapi()))
