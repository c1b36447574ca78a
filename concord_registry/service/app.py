"""Puts the service together."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from concord_contracts.errors import Message
from concord_contracts.progress import log
from concord_registry import Registry
from concord_registry.service import api
from concord_registry.service.console import entrance, records, results, signatures, views
from concord_registry.service.context import Json, Service
from concord_registry.service.errors import explain
from concord_registry.service.gate import Gate, is_api
from concord_registry.service.group_commit import Gatherer
from concord_registry.service.metrics import Metrics
from concord_registry.service.settings import Settings

# Few enough to bound the memory of uploads, and to leave connections for commits and readiness.
THREADS = 8
PAGES = (entrance, signatures, results, records)


def create_app(registry: Registry, settings: Settings | None = None) -> FastAPI:
    """Give the ASGI application. It keeps nothing that another replica would need."""
    metrics = Metrics()
    service = Service(registry, settings or Settings(), metrics, Gatherer(registry, metrics))
    app = FastAPI(
        title="Concord",
        summary="Score patients with locked gene-expression signatures.",
        version=version("concord-registry"),
        openapi_url=None,
        # FastAPI's own would record addresses and errors' messages.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,
        lifespan=_lifespan,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _refuse, RequestValidationError: _refuse},
    )
    app.include_router(api.router)
    app.include_router(api.health)
    for part in PAGES:
        app.include_router(part.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[(views.__package__, "static")]), "static")
    app.add_middleware(Gate, service=service, refuse=_refuse)
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"token": []}]
    return app


@asynccontextmanager
async def _lifespan(_: FastAPI) -> AsyncIterator[None]:
    current_default_thread_limiter().total_tokens = THREADS
    log.addFilter(_mask_log)
    try:
        yield
    finally:
        log.removeFilter(_mask_log)


def _mask_log(record: logging.LogRecord) -> bool:
    """Keep patients' values out of the server's log, as when a plugin's reader quotes a file."""
    record.msg = Message(record.msg).masked()
    return True


async def _refuse(request: Request, error: Exception) -> Response:
    problem = explain(error)
    if not is_api(request):
        return views.refusal(request, problem)
    return Json(problem.body(), problem.status, problem.headers)
