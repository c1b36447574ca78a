"""What a route is given: the running service, and the registry as its caller uses it."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import orjson
from anyio import CapacityLimiter
from fastapi import Depends, Request, Response

from concord_registry import Registry
from concord_registry.service.group_commit import Gatherer
from concord_registry.service.metrics import Metrics
from concord_registry.service.settings import Settings


@dataclass(frozen=True)
class Service:
    registry: Registry
    settings: Settings
    metrics: Metrics
    gatherer: Gatherer
    # Readiness has a thread of its own, so that a replica busy with uploads does not look dead.
    probing: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(1))


class Json(Response):
    """Numbers are written in the fewest digits that read back to the same bits."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def service(request: Request) -> Service:
    found: Service = request.scope["state"]["service"]
    return found


async def caller(request: Request) -> Registry:
    found: Registry = request.scope["state"]["caller"]
    return found


Caller = Annotated[Registry, Depends(caller)]
