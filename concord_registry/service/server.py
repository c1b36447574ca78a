"""Starts the server."""

import gc
import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from concord_contracts.errors import InputError
from concord_registry import Registry
from concord_registry.service.app import create_app
from concord_registry.service.settings import Settings

GRACE_SECONDS = 30
# Longer than the minute that proxies keep a connection, so that none is closed as they reuse it.
IDLE_SECONDS = 75


def run(registry: Registry, settings: Settings, say: Callable[[str], None]) -> None:
    """Serve until interrupted. Whatever can be refused is, before the store is touched."""
    config = _configure(registry, settings)
    with _listen(settings) as listener:
        token = registry.prepare_service()
        address = _address(settings, listener.getsockname()[1])
        say(f"Serving the console at {address}, and the API under /v1. Ctrl+C stops it.")
        if token is None:
            say("To sign in, make a token: `concord people token NAME --role ROLE`.")
        else:
            # A browser sends no fragment, so the token reaches no proxy's log.
            say(f"Sign in as {token.person.name} with this link, which is shown only now:")
            say(f"{address}/sign-in#token={token.secret}")
        # The collector would otherwise walk every imported module again and again.
        gc.freeze()
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _configure(registry: Registry, settings: Settings) -> uvicorn.Config:
    if settings.tls_key and not settings.tls_cert:
        raise InputError("--tls-key goes with a certificate.", "Give --tls-cert too.")
    config = uvicorn.Config(
        create_app(registry, settings),
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        # Addresses hold subjects' ids. The ledger and the metrics say what was served.
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(
            f"Cannot use the certificate {settings.tls_cert} and its key: {error.strerror}.",
            "Give a PEM certificate chain with --tls-cert, and its key with --tls-key.",
        ) from None
    return config


def _listen(settings: Settings) -> socket.socket:
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda option: option[0])
        if not (ipaddress.ip_address(address[0]).is_loopback or settings.secure):
            raise InputError(
                f"On {settings.host}, tokens and patients' values would cross the network in the "
                "clear.",
                "Give --tls-cert and --tls-key, or --behind-proxy if a proxy provides TLS.",
            )
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error}.",
            "Choose another --host or --port.",
        ) from None


def _address(settings: Settings, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    host = f"[{host}]" if ":" in host else host
    return f"{'https' if settings.tls_cert else 'http'}://{host}:{port}"
