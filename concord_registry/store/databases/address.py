"""Reads a PostgreSQL URL. No error repeats any of it, as a mistyped password may be anywhere."""

from __future__ import annotations

import os
import ssl
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from concord_contracts.errors import InputError

VARIABLE = "CONCORD_DATABASE_URL"
SCHEMES = ("postgresql", "postgres", "postgresql+pg8000")
OPTIONS = ("host", "port", "user", "password", "sslmode", "sslrootcert", "sslcert", "sslkey")
SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
FORM = (
    "Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any of @ / ? # % & [ ] in the "
    "password percent-encoded, or give the password in PGPASSWORD."
)


@dataclass(frozen=True)
class Address:
    """The options mean what they mean to libpq. A `host` that starts with / holds a socket."""

    database: str
    user: str
    password: str = field(repr=False)
    host: str = "localhost"
    port: int = 5432
    sslmode: str = "prefer"
    sslrootcert: str = ""
    sslcert: str = ""
    sslkey: str = ""

    @classmethod
    def parse(cls, url: str) -> Address:
        given = _options(url.strip())
        if given is None:
            raise InputError(f"{VARIABLE} is not a PostgreSQL URL.", FORM)
        # Otherwise PGSSLMODE=verify-full would silently check nothing.
        preset = {name: os.environ.get(f"PG{name.upper()}") for name in OPTIONS}
        given = {name: value for name, value in preset.items() if value} | given
        if not given.keys() <= {*OPTIONS, "database"}:
            raise InputError(
                f"{VARIABLE} has an unknown option.", f"Choose from: {', '.join(OPTIONS)}."
            )
        if not given.keys() >= {"user", "database"}:
            raise InputError(f"{VARIABLE} does not name both a user and a database.", FORM)
        if given.get("sslmode", "prefer") not in SSL_MODES:
            raise InputError(
                f"{VARIABLE} or PGSSLMODE has an unknown sslmode.",
                f"Choose from: {', '.join(SSL_MODES)}.",
            )
        port = given.pop("port", "5432")
        if not (port.isdecimal() and 0 < int(port) < 1 << 16):
            raise InputError(f"{VARIABLE} has no valid port.", FORM)
        return cls(port=int(port), **{"password": ""} | given)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"postgresql://{self.user}@{host}:{self.port}/{self.database}"

    def tls(self) -> ssl.SSLContext | bool | None:
        """Give pg8000's `ssl_context`: False for none, and None for TLS if the server has it."""
        if self.sslmode == "disable" or self.host.startswith("/"):
            return False
        if self.sslmode in ("allow", "prefer") and not (self.sslcert or self.sslrootcert):
            return None
        own_root = self.sslrootcert not in ("", "system")
        try:
            context = ssl.create_default_context(cafile=self.sslrootcert if own_root else None)
            if self.sslcert:
                context.load_cert_chain(self.sslcert, self.sslkey or None)
        except OSError as error:
            raise InputError(
                f"Cannot read a certificate that {VARIABLE} names: {error.strerror}.",
                "Check sslrootcert, sslcert and sslkey.",
            ) from None
        verifying = self.sslmode.startswith("verify") or bool(self.sslrootcert)
        # Anyone can have a certificate from a public authority, so there the name must match.
        context.check_hostname = self.sslmode == "verify-full" or (verifying and not own_root)
        if not verifying:
            context.verify_mode = ssl.CERT_NONE
        return context


def _options(url: str) -> dict[str, str] | None:
    # Returning keeps the parser's own error, which quotes the URL, out of any traceback.
    try:
        parts = urlsplit(url)
        given = {
            "user": parts.username,
            "password": parts.password,
            "host": parts.hostname,
            "port": None if parts.port is None else str(parts.port),
            "database": parts.path[1:],
        }
        query = parse_qsl(
            parts.query.replace("+", "%2B"), keep_blank_values=True, strict_parsing=True
        )
        url.encode()
    except ValueError:
        return None
    # An @ past the host means that a / ? or # in the password ended the host early.
    if parts.scheme not in SCHEMES or "#" in url or "@" in parts.path + parts.query:
        return None
    return {name: unquote(value) for name, value in given.items() if value} | dict(query)
