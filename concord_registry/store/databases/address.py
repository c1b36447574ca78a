"""Hands a PostgreSQL URL to libpq, without ever repeating a part that may be a password."""

import os
import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from concord_contracts.errors import InputError

VARIABLE = "CONCORD_DATABASE_URL"
# An @ past the host means that a / or ? in the password ended the host early. libpq would then
# take a piece of the password for the host or the database, and quote it in its errors.
URL = re.compile(r"postgres(?:ql|ql\+pg8000)?://(?:(?P<login>[^/?]*)@)?(?P<rest>[^@]*)")


def connection_settings(url: str) -> dict[str, Any]:
    """Give libpq's settings for a URL. Its PG* variables and files supply the rest, as for psql.

    Raises:
        InputError: the URL is malformed, or has an option that libpq does not know.
    """
    settings = _parse(url.strip())
    # In `user:password` with no host, the password stands where a port would.
    if settings is None or not re.fullmatch(r"[\d,]*", settings.get("port", "")):
        raise InputError(
            f"{VARIABLE} is not a PostgreSQL URL, or has an option that psql does not know.",
            "Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any of @ / ? % & in "
            "the password percent-encoded, or give the password in PGPASSWORD.",
        )
    return settings | _public_authorities(settings)


def describe(settings: dict[str, Any]) -> str:
    """Name the database for a message, with no password."""
    user, host, port, name = (settings.get(key, "") for key in ("user", "host", "port", "dbname"))
    host = f"[{host}]" if ":" in host else host
    return f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{name}"


def _parse(url: str) -> dict[str, Any] | None:
    if not (parts := URL.fullmatch(url)):
        return None
    # libpq ends the password at its first @, and refuses a space or a stray %.
    login = re.sub(r"[@ ]|%(?![0-9a-fA-F]{2})", lambda found: quote(found[0]), parts["login"] or "")
    # Returning keeps libpq's own error, which quotes the URL, out of any traceback.
    try:
        return conninfo_to_dict(f"postgresql://{login}@{parts['rest']}")
    except (psycopg.Error, UnicodeError):
        return None


def _public_authorities(settings: dict[str, Any]) -> dict[str, str]:
    """Trust the system's authorities where a certificate must be checked and none is named.

    psycopg's own build of libpq cannot find them, even with `sslrootcert=system`. Anyone can have
    a certificate from a public authority, so its name must then match the host.
    """
    mode, root, service = (
        settings.get(name, os.environ.get(f"PG{name.upper()}", ""))
        for name in ("sslmode", "sslrootcert", "service")
    )
    named = root or service or Path("~/.postgresql/root.crt").expanduser().exists()
    if root == "system" or (mode in ("verify-ca", "verify-full") and not named):
        system = ssl.get_default_verify_paths().cafile or "system"
        return {"sslmode": "verify-full", "sslrootcert": system}
    return {}
