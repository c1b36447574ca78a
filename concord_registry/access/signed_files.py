"""Signed files that leave a store: an exported version, a checkpoint, a bundle's manifest."""

import json
from pathlib import Path
from typing import Any, TypeVar

from concord_contracts.data import Data
from concord_contracts.errors import InputError, IntegrityError
from concord_registry.canonical import canonical
from concord_registry.ledger.keys import Signer, message_to_sign, signed_by

Content = TypeVar("Content", bound=Data)

FORMAT = 2
LARGEST_FILE = 1 << 28


class _SignedFile(Data):
    """Format 2 has a `payload` of JSON text. Format 1 had the parsed `content`."""

    concord: str
    format: int
    key: str
    signature: str
    payload: str = ""
    content: dict[str, Any] = {}

    def message(self) -> bytes:
        if self.format == 1:
            return f"concord {self.concord} 1\n".encode() + canonical(self.content)
        return _message(self.concord, self.payload)


def _message(kind: str, payload: str) -> bytes:
    return message_to_sign(f"concord {kind} {FORMAT}", payload.encode())


def write_signed_file(kind: str, content: Data, signer: Signer) -> bytes:
    payload = canonical(content.model_dump()).decode()
    signature = signer.sign(_message(kind, payload))
    file = _SignedFile(
        concord=kind, format=FORMAT, key=signer.public, signature=signature, payload=payload
    )
    return json.dumps(file.model_dump(exclude={"content"}), indent=2).encode() + b"\n"


def parse_signed_file(
    kind: str, model: type[Content], text: bytes, name: str
) -> tuple[Content, str]:
    """Return the content and the key that signed it. The caller decides whether to trust the key.

    Raises:
        InputError: It is no such file, or has a newer format.
        IntegrityError: Its signature does not hold.
    """
    unusable = InputError(f"{name} is not a Concord {kind}, or it is cut short.", "Check the file.")
    try:
        fields = json.loads(text)
        if not isinstance(fields, dict) or fields.get("concord") != kind or "format" not in fields:
            raise unusable
        if fields["format"] not in (1, FORMAT):
            raise InputError(
                f"{name} has format {fields['format']!s:.20}, and this release reads formats up "
                f"to {FORMAT}.",
                "Upgrade Concord.",
            )
        file = _SignedFile.model_validate(fields)
        if not signed_by(file.key, file.message(), file.signature):
            raise IntegrityError(f"{name} was altered after it was signed.", "Get another copy.")
        content = file.content if file.format == 1 else json.loads(file.payload)
        return model.model_validate(content), file.key
    except (ValueError, RecursionError):
        raise unusable from None


def read_signed_file(kind: str, model: type[Content], path: Path) -> tuple[Content, str]:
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
    return parse_signed_file(kind, model, text, path.name)
