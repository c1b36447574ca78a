"""What every request passes before its body is read: the token, the limits and the headers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from concord_registry.ledger.state import TokenError
from concord_registry.service.bodies import check_size, declared_size
from concord_registry.service.console import sessions
from concord_registry.service.context import Service
from concord_registry.service.errors import Problem, busy, reticent

OPEN = frozenset({"/v1/health", "/v1/health/ready", "/sign-in"})
STATIC = "/static/"
LONGEST_ADDRESS = 4096
SMALL_BODY = 4096
SILENT_SECONDS = 60
BODIES_IN_HAND = 4
STRANGERS_IN_HAND = 64
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' "
    "data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
PAGE_HEADERS = [
    *HEADERS,
    (b"content-security-policy", POLICY.encode()),
    (b"referrer-policy", b"same-origin"),
]


def is_api(request: Request) -> bool:
    path: str = request.scope["path"]
    return path.startswith("/v1/")


class Room:
    """Counts what is in hand, and refuses more than `most`. Only the event loop touches it."""

    def __init__(self, most: int) -> None:
        self.most, self.used = most, 0

    def take(self, amount: int) -> None:
        if self.used + amount > self.most:
            raise busy()
        self.used += amount

    @contextmanager
    def holding(self) -> Iterator[None]:
        self.take(1)
        try:
            yield
        finally:
            self.used -= 1


class Gate:
    """Everything is closed unless it is listed as open, so a new route cannot forget its token."""

    def __init__(
        self,
        app: ASGIApp,
        service: Service,
        refuse: Callable[[Request, Exception], Awaitable[Response]],
    ) -> None:
        self._app, self._service, self._refuse = app, service, refuse
        self._queue = Room(service.settings.max_queue)
        self._bytes = Room(BODIES_IN_HAND * service.settings.max_body)
        # Those who have yet to show a good token must not crowd out those who have.
        self._strangers = Room(STRANGERS_IN_HAND)
        service.metrics.queue.set_function(lambda: self._queue.used)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope["state"] = {"service": self._service}
        request, began, status = Request(scope), time.perf_counter(), 0

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added = HEADERS if is_api(request) else PAGE_HEADERS
                message["headers"] = [*message["headers"], *added]
            await send(message)

        try:
            await self._pass(request, receive, stamped)
        except Exception as error:
            response = await self._refuse(request, error)
            if not status:
                await response(scope, receive, stamped)
        route = getattr(scope.get("route"), "name", "none")
        self._service.metrics.seconds(route, status).observe(time.perf_counter() - began)

    async def _pass(self, request: Request, receive: Receive, send: Send) -> None:
        scope = request.scope
        if len(scope["path"]) + len(scope["query_string"]) > LONGEST_ADDRESS:
            raise Problem(414, "too-large", "The address is too long.", "Check it.")
        if scope["method"] not in ("GET", "HEAD") and not is_api(request):
            sessions.require_same_origin(request)
        if scope["path"] in OPEN or scope["path"].startswith(STATIC):
            with self._metered(request, receive, SMALL_BODY) as metered:
                return await self._app(scope, metered, send)
        await self._identify(request)
        settings = self._service.settings
        with self._queue.holding(), self._metered(request, receive, settings.max_body) as metered:
            await self._app(scope, metered, send)

    async def _identify(self, request: Request) -> None:
        """The API takes no cookie, and so another site cannot make a browser call it."""
        if is_api(request):
            scheme, _, secret = request.headers.get("authorization", "").partition(" ")
            secret = secret.strip() if scheme.lower() == "bearer" else ""
        else:
            secret = sessions.secret(request)
        if not secret:
            remedy = "Send `Authorization: Bearer TOKEN`, with one from `concord people token`."
            challenge = {"WWW-Authenticate": "Bearer"}
            raise Problem(401, "unauthenticated", "The request has no token.", remedy, challenge)
        caller = self._service.registry.as_token(secret)
        try:
            # This only spares the reading of a stranger's body: the registry checks again.
            person = caller.bearer(fresh=False)
        except TokenError:
            with self._strangers.holding(), reticent():
                person = await run_in_threadpool(caller.bearer)
        request.scope["state"] |= {"caller": caller, "person": person}

    @contextmanager
    def _metered(self, request: Request, receive: Receive, most: int) -> Iterator[Receive]:
        """Hold a body to its limit as it is declared, and again as it comes."""
        check_size(declared_size(request), most)
        size = 0

        async def metered() -> Message:
            nonlocal size
            try:
                async with asyncio.timeout(SILENT_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise Problem(
                    408, "timeout", "The body stopped coming.", "Send it again."
                ) from None
            more = len(message.get("body", b""))
            check_size(size + more, most)
            self._bytes.take(more)
            size += more
            return message

        try:
            yield metered
        finally:
            self._bytes.used -= size
