"""Decides which gene an id names. Scoring, training and the plugins all use these rules.

From the closest match to the loosest:

1. The id is a known one, exactly.
2. It differs only in case, surrounding spaces, an Ensembl version or a trailing `.0`.
3. One of the two is a pair, such as `TP53 (7157)` or `TP53|7157`, and the other is half of it.
   If both are pairs, their numbers decide, because a symbol may have passed to another gene.
4. The id lists several genes, such as `DDR1 /// MIR4640`, and a known one is among them.

A spelling that two known ids share matches neither. Former symbols need a map.
"""

import re
from collections import Counter
from collections.abc import Sequence

__all__ = ["EXACT", "LISTED", "PAIRED", "RESPELT", "GeneMatcher", "gene_key"]

EXACT, RESPELT, PAIRED, LISTED = range(4)

_VERSIONED = re.compile(r"(ENS[A-Z]*\d+)\.\d+|(\d+)\.0")
_PAIR = re.compile(r"(\S+) ?\((\d+|ENS[A-Z]*[\d.]+)\)|([^|\s]+)\|(\d+)")


def gene_key(name: str) -> str:
    """Return an id without its case, surrounding spaces or Ensembl version."""
    name = name.strip().upper()
    if "///" in name:
        return "///".join(sorted(gene_key(part) for part in name.split("///")))
    versioned = _VERSIONED.fullmatch(name) if "." in name else None
    return (versioned[1] or versioned[2]) if versioned else name


class GeneMatcher:
    """Looks ids up among the distinct `known` ones. No look-up depends on another."""

    def __init__(self, known: Sequence[str]) -> None:
        self.known = known
        self._exact = {name: position for position, name in enumerate(known)}
        keys = [(gene_key(name), position) for position, name in enumerate(known)]
        self._keys = _unambiguous(keys)
        self._halves = _unambiguous([(half, at) for key, at in keys for half in _halves(key)])

    def find(self, name: str) -> int | None:
        """Return the position of the one known id that is closest by rules 1 to 3, or None."""
        candidates = self.candidates(name)
        for rule in (EXACT, RESPELT, PAIRED):
            positions = [position for position, used in candidates.items() if used == rule]
            if positions:
                return positions[0] if len(positions) == 1 else None
        return None

    def candidates(self, name: str) -> dict[int, int]:
        """Return the position of each known id that `name` matches, with the closest rule."""
        key = gene_key(name)
        halves = _halves(key)
        rules: dict[int | None, int] = {}
        if "///" in key:
            rules = {self._keys.get(part): LISTED for part in key.split("///")}
        for half in halves:
            rules[self._keys.get(half)] = PAIRED
        if self._halves:
            rules[self._halves.get(halves[1] if halves else key)] = PAIRED
        if name in self._exact:
            rules[self._exact[name]] = EXACT
        elif key in self._keys:
            rules[self._keys[key]] = RESPELT
        return {position: rule for position, rule in rules.items() if position is not None}


def _halves(key: str) -> list[str]:
    """Return the symbol and the number of a pair, or nothing for any other id."""
    pair = _PAIR.fullmatch(key) if key.endswith(")") or "|" in key else None
    return [gene_key(half) for half in pair.groups() if half] if pair else []


def _unambiguous(pairs: list[tuple[str, int]]) -> dict[str, int]:
    counts = Counter(key for key, _ in pairs)
    return {key: position for key, position in pairs if counts[key] == 1}
