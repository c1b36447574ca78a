"""Signed files that leave a store: an exported version, a checkpoint, a bundle's manifest."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from concord_contracts.data import Data
from concord_contracts.errors import InputError, IntegrityError
from concord_registry.canonical import canonical
from concord_registry.ledger.keys import Key, signed_by

Content = TypeVar("Content", bound=Data)

FORMAT = 1
LARGEST_FILE = 1 << 28


class _Statement(Data):
    concord: str
    format: int
    key: str
    signature: str
    content: dict[str, Any]


def _signed_bytes(kind: str, content: dict[str, Any]) -> bytes:
    return f"concord {kind} {FORMAT}\n".encode() + canonical(content)


def write_statement(kind: str, content: Data, key: Key) -> bytes:
    fields = content.model_dump()
    signature = key.sign(_signed_bytes(kind, fields))
    statement = _Statement(
        concord=kind, format=FORMAT, key=key.public, signature=signature, content=fields
    )
    return json.dumps(statement.model_dump(), indent=2).encode() + b"\n"


def parse_statement(kind: str, model: type[Content], text: bytes, name: str) -> tuple[Content, str]:
    """Give the content and the key that signed it. The caller decides whether to trust it."""
    unusable = InputError(f"{name} is not a Concord {kind}, or it is cut short.", "Check the file.")
    try:
        statement = _Statement.model_validate(json.loads(text))
        signed = _signed_bytes(kind, statement.content)
    except (ValueError, RecursionError):
        raise unusable from None
    if statement.concord != kind:
        raise unusable
    if statement.format != FORMAT:
        raise InputError(
            f"{name} has format {statement.format}, and this release reads format {FORMAT}.",
            "Upgrade Concord.",
        )
    if not signed_by(statement.key, signed, statement.signature):
        raise IntegrityError(f"{name} was altered after it was signed.", "Get another copy.")
    try:
        return model.model_validate(statement.content), statement.key
    except ValidationError:
        raise unusable from None


def read_statement(kind: str, model: type[Content], path: Path) -> tuple[Content, str]:
    try:
        with path.open("rb") as file:
            large = path.stat().st_size > LARGEST_FILE
            text = b"" if large else file.read(LARGEST_FILE)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if large:
        raise InputError(
            f"{path.name} is over {LARGEST_FILE >> 20} MiB, which no {kind} is.", "Check the file."
        )
    return parse_statement(kind, model, text, path.name)
