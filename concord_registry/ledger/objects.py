"""The objects that entries name: how each is hashed, and how results are laid out in one.

An object that holds patients' data is a list of salted pieces, usually one for each sample. Its
digest covers the pieces' digests, so a piece can be replaced by its digest without changing the
object's. The salt goes with the piece, and what remains says nothing of it.

Any other object, and every object of format 1, is named by the SHA-256 of its bytes.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from concord_contracts.errors import IntegrityError
from concord_registry.canonical import canonical
from concord_registry.ledger.entry import RESTORE, UNREADABLE, parse_json

MAGIC = b"concord pieces\n\0"
LENGTH_BYTES, SALT_BYTES, DIGEST_BYTES = 4, 16, 32


class MalformedObjectError(IntegrityError):
    """An object has the right digest, and not the layout that its entry calls for."""

    def __init__(self) -> None:
        super().__init__("A stored object is malformed.", RESTORE)


def pack_pieces(pieces: Sequence[bytes]) -> bytes:
    salts = os.urandom(SALT_BYTES * len(pieces))
    parts = [MAGIC]
    for number, piece in enumerate(pieces):
        salt = salts[number * SALT_BYTES : (number + 1) * SALT_BYTES]
        parts += (SALT_BYTES + len(piece)).to_bytes(LENGTH_BYTES), salt, piece
    return b"".join(parts)


def _salted_pieces(content: bytes) -> tuple[list[bytes], list[int]]:
    """Return the pieces with their salts, and the positions at which only a digest is left."""
    pieces: list[bytes] = []
    removed = []
    end, size = len(MAGIC), len(content)
    while end < size:
        start = end + LENGTH_BYTES
        length = int.from_bytes(content[end:start])
        if length == 0:
            removed.append(len(pieces))
        end = start + (length or DIGEST_BYTES)
        pieces.append(content[start:end])
    if end > size:
        raise MalformedObjectError
    return pieces, removed


def _digest(pieces: Sequence[bytes], removed: Iterable[int]) -> str:
    digests = [sha256(piece).digest() for piece in pieces]
    for position in removed:
        digests[position] = pieces[position]
    return sha256(MAGIC + b"".join(digests)).hexdigest()


def object_digest(content: bytes) -> str:
    """Return the name of an object, which stays the same when pieces are removed."""
    if not content.startswith(MAGIC):
        return sha256(content).hexdigest()
    return _digest(*_salted_pieces(content))


def is_intact(content: object, digest: str) -> bool:
    """Whether `content` is the object of this name, with none of its pieces removed."""
    if not isinstance(content, bytes):
        return False
    if not content.startswith(MAGIC):
        return sha256(content).hexdigest() == digest
    try:
        pieces, removed = _salted_pieces(content)
    except MalformedObjectError:
        return False
    return not removed and _digest(pieces, ()) == digest


def without_pieces(content: bytes, positions: Collection[int]) -> bytes:
    """Return the object with these pieces replaced by their digests."""
    pieces, removed = _salted_pieces(content)
    parts = [MAGIC]
    for position, piece in enumerate(pieces):
        if position in removed:
            parts += bytes(LENGTH_BYTES), piece
        elif position in positions:
            parts += bytes(LENGTH_BYTES), sha256(piece).digest()
        else:
            parts += len(piece).to_bytes(LENGTH_BYTES), piece
    return b"".join(parts)


def unpack_pieces(content: bytes) -> list[bytes]:
    """Return an intact object's pieces, without salts. An object of plain bytes is one piece."""
    if not content.startswith(MAGIC):
        return [content]
    return [piece[SALT_BYTES:] for piece in _salted_pieces(content)[0]]


def joined(contents: Iterable[bytes]) -> bytes:
    """Return the pieces of several objects, end to end."""
    return b"".join(piece for content in contents for piece in unpack_pieces(content))


class Result(NamedTuple):
    """One sample's result. It is stored as a JSON array, in a piece of its own."""

    sample: str
    score: float | None
    percentile: float | None
    call: str
    reason: str
    components: dict[str, float | None]


class ValidatedSample(msgspec.Struct):
    """What other workflows read of a validation's row."""

    sample: str
    score: float | None
    call: str
    analysed: bool


class _ResultColumns(msgspec.Struct):
    """A batch's results in format 1."""

    sample: list[str]
    score: list[float | None]
    percentile: list[float | None]
    call: list[str]
    reason: list[str]
    components: dict[str, list[float | None]]


class _ValidatedSamples(msgspec.Struct):
    """A validation's rows in format 1."""

    samples: list[ValidatedSample]


_RESULTS, _VALIDATED = list[Result], list[ValidatedSample]


def pack_rows(rows: Iterable[Any]) -> bytes:
    """Return an object with each row's JSON as a piece."""
    return pack_pieces([canonical(row) for row in rows])


def read_results(content: bytes) -> list[Result]:
    if content.startswith(MAGIC):
        results: list[Result] = _parse(_json_array(content), _RESULTS)
        return results
    stored = _parse(content, _ResultColumns)
    columns = [stored.sample, stored.score, stored.percentile, stored.call, stored.reason]
    if len({len(column) for column in (*columns, *stored.components.values())}) > 1:
        raise MalformedObjectError
    parts = [
        {name: column[row] for name, column in stored.components.items()}
        for row in range(len(stored.sample))
    ]
    return list(map(Result, *columns, parts))


def read_validated(content: bytes) -> list[ValidatedSample]:
    if content.startswith(MAGIC):
        return list(_parse(_json_array(content), _VALIDATED))
    return list(_parse(content, _ValidatedSamples).samples)


def _json_array(content: bytes) -> bytes:
    return b"[%b]" % b",".join(unpack_pieces(content))


def _parse(text: bytes, shape: Any) -> Any:
    try:
        return msgspec.convert(parse_json(text), shape)
    except UNREADABLE:
        raise MalformedObjectError from None
