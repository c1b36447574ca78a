"""What the ledger's `erase` entries have removed, and the checks that exactly that is gone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from concord_registry.ledger.entry import Entry
from concord_registry.ledger.kinds import Erase
from concord_registry.ledger.objects import is_intact, placeholder

Positions = Mapping[int, int]
"""The `erase` entry that removed each position."""


@dataclass(frozen=True)
class Erasures:
    """The sum of some `erase` entries.

    Attributes:
        lines: The erased lines of private parts, by entry.
        pieces: The erased pieces of objects, by digest.
        whole: The digests of the format 1 objects that were replaced by placeholders.
        entries: The numbers of the `erase` entries.
    """

    lines: Mapping[int, Positions] = field(default_factory=dict)
    pieces: Mapping[str, Positions] = field(default_factory=dict)
    whole: frozenset[str] = frozenset()
    entries: tuple[int, ...] = ()

    def with_entry(self, entry: Entry[Erase]) -> Erasures:
        data = entry.data
        lines, pieces = dict(self.lines), dict(self.pieces)
        for seq, positions in data.lines:
            lines[seq] = {**lines.get(seq, {}), **dict.fromkeys(positions, entry.seq)}
        for digest, positions in data.pieces.items():
            pieces[digest] = {**pieces.get(digest, {}), **dict.fromkeys(positions, entry.seq)}
        for digest, count in data.whole.items():
            pieces[digest] = dict.fromkeys(range(count), entry.seq)
        return Erasures(lines, pieces, self.whole.union(data.whole), (*self.entries, entry.seq))

    def of_objects(self, digests: Iterable[str]) -> list[int]:
        """Return the `erase` entries that removed anything from these objects."""
        return sorted({seq for digest in digests for seq in self.pieces.get(digest, {}).values()})

    def is_sound(self, content: object, digest: str) -> bool:
        """Whether `content` is the object of this name, without exactly the erased pieces."""
        if digest in self.whole:
            return content == placeholder(len(self.pieces[digest]))
        return is_intact(content, digest, self.pieces.get(digest, ()))

    def check_private(self, entry: Entry) -> None:
        """Raise `IntegrityError` unless a checked entry lacks exactly the erased lines."""
        expected = self.lines.get(entry.seq, {})
        if entry.erased == expected:
            return
        for position, seq in expected.items():
            if position not in entry.erased:
                raise entry.fault(f"still has text that entry {seq} erased")
        raise entry.fault("has lost text that no erasure accounts for")


def erased_by(numbers: Iterable[int]) -> str:
    """Name erasures for a message."""
    return f"erased by entry {', '.join(map(str, sorted(set(numbers))))}"
