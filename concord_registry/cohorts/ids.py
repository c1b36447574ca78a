"""Matches the ids in a file to the ids that are wanted."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from concord_contracts.cohort import Floats, Positions
from concord_contracts.errors import some
from concord_contracts.readers import Combine
from concord_registry.cohorts.repeats import combined

_VERSIONED = re.compile(r"(ENS[A-Z]*\d+)\.\d+|(\d+)\.0")
_PAIRED = re.compile(r"(\S+) ?\((\d+|ENS[A-Z]*[\d.]+)\)|([^|\s]+)\|(\d+)")
EXACT, RESPELT, PAIRED, SHARED = range(4)


def key(name: str) -> str:
    """An id without its case, surrounding spaces or Ensembl version."""
    name = name.strip().upper()
    if "///" in name:
        return "///".join(sorted(key(part) for part in name.split("///")))
    if "." in name and (match := _VERSIONED.fullmatch(name)):
        return match[1] or match[2]
    return name


def _halves(folded: str) -> list[str]:
    """The two names in `TP53 (7157)` or `TP53|7157`."""
    match = _PAIRED.fullmatch(folded) if folded.endswith(")") or "|" in folded else None
    return [key(half) for half in match.groups() if half] if match else []


class Matcher:
    """Knows the wanted ids. What one id of a file stands for depends on no other."""

    def __init__(self, wanted: Sequence[str]) -> None:
        self.wanted = wanted
        self._exact = {name: column for column, name in enumerate(wanted)}
        keys = [key(name) for name in wanted]
        self._keys = _unambiguous(list(zip(keys, range(len(keys)), strict=True)))
        self._halves = _unambiguous([(h, c) for c, k in enumerate(keys) for h in _halves(k)])
        self.match = lru_cache(maxsize=4)(self._match)

    def _match(self, ids: tuple[str, ...]) -> Match:
        links = [
            (column, rank, name, position)
            for position, name in enumerate(ids)
            for column, rank in self._stands_for(name)
        ]
        return Match(self.wanted, links)

    def _stands_for(self, name: str) -> Iterable[tuple[int, int]]:
        folded = key(name)
        halves = _halves(folded)
        ranks = {}
        if "///" in folded:
            ranks = {self._keys.get(part): SHARED for part in folded.split("///")}
        for half in halves:
            ranks[self._keys.get(half)] = PAIRED
        if self._halves:
            # Of two pairs, the numbers decide: a symbol may have passed to another gene.
            ranks[self._halves.get(halves[1] if halves else folded)] = PAIRED
        if name in self._exact:
            ranks[self._exact[name]] = EXACT
        elif folded in self._keys:
            ranks[self._keys[folded]] = RESPELT
        return [(column, rank) for column, rank in ranks.items() if column is not None]


def exactly(wanted: Sequence[str]) -> Callable[[tuple[str, ...]], Match]:
    """Match as `Matcher.match` does, but keep every spelling apart."""
    columns = {name: column for column, name in enumerate(wanted)}
    return lambda ids: Match(
        wanted, [(columns[n], EXACT, n, at) for at, n in enumerate(ids) if n in columns]
    )


def _unambiguous(pairs: list[tuple[str, int]]) -> dict[str, int]:
    counts = Counter(name for name, _ in pairs)
    return {name: column for name, column in pairs if counts[name] == 1}


@lru_cache(maxsize=16)
def _matcher(wanted: tuple[str, ...]) -> Matcher:
    return Matcher(wanted)


def matcher(wanted: Collection[str]) -> Matcher:
    """Give the matcher for these ids, which is kept for the next patient."""
    return _matcher(tuple(wanted.tolist() if hasattr(wanted, "tolist") else wanted))


@dataclass(frozen=True)
class Gathered:
    """Values in the order of the wanted ids.

    `repeated` ids had several rows, which were combined by `how`. `ambiguous` ids had spellings
    that disagree, and `unresolved` ones had rows that disagree and no rule to combine them.
    """

    x: Floats
    how: Combine | None
    repeated: list[str]
    ambiguous: list[str]
    unresolved: list[str]

    def notes(self, name: str) -> list[str]:
        """Say what the user should know of the source called `name`."""
        notes = []
        if self.repeated:
            verb = "summed" if self.how == "sum" else "averaged"
            count = f"{len(self.repeated):,} repeated feature(s)"
            notes.append(f"{name}: {verb} {count}: {some(self.repeated)}.")
        if self.ambiguous:
            notes.append(f"{name}: ambiguous ids count as missing: {some(self.ambiguous)}.")
        if self.unresolved:
            notes.append(
                f"{name}: repeated features count as missing, as their rows are not known to be "
                f"counts, TPM or probes: {some(self.unresolved)}."
            )
        return notes


class Match:
    """`positions` are those of the file's ids that supply the wanted ids at `columns`."""

    def __init__(self, wanted: Sequence[str], links: list[tuple[int, int, str, int]]) -> None:
        self._wanted, self._links = wanted, links
        self.positions = sorted({position for *_, position in links})
        self.columns = sorted({column for column, *_ in links})

    @property
    def found(self) -> list[str]:
        return [self._wanted[column] for column in self.columns]

    def closest(self) -> dict[str, list[str]]:
        """Give, for an id, the wanted ids that no other id spells more closely."""
        best: dict[int, int] = {}
        names: dict[str, list[str]] = {}
        for column, rank, name, _ in sorted(self._links):
            if best.setdefault(column, rank) == rank:
                names.setdefault(name, []).append(self._wanted[column])
        return names

    @cached_property
    def _plan(self) -> tuple[Positions, Positions, dict[int, dict[tuple[int, str], list[int]]]]:
        slots = {position: slot for slot, position in enumerate(self.positions)}
        counts = Counter(column for column, *_ in self._links)
        columns, sources = [], []
        several: dict[int, dict[tuple[int, str], list[int]]] = {}
        for column, rank, name, position in self._links:
            if counts[column] == 1:
                columns.append(column)
                sources.append(slots[position])
            else:
                several.setdefault(column, {}).setdefault((rank, name), []).append(slots[position])
        return np.array(columns, dtype=np.intp), np.array(sources, dtype=np.intp), several

    def gather(self, values: Floats, how: Combine | None = None) -> Gathered:
        """Take samples x `positions`. A sample gets the closest spelling that it has a value for.

        Rows of one spelling combine by `how`. Equally close spellings that disagree leave a blank.
        """
        columns, sources, several = self._plan
        x = np.full((len(values), len(self._wanted)), np.nan)
        step = max((1 << 20) // max(len(sources), 1), 1)
        for start in range(0, len(x), step):
            # Adding zero turns -0 into 0.
            x[start : start + step, columns] = values[start : start + step, sources] + 0.0
        repeated, ambiguous, unresolved = [], [], []
        for column, spellings in sorted(several.items()):
            undecided = np.ones(len(x), dtype=bool)
            for rank in sorted({rank for rank, _ in spellings}):
                names = sorted(name for closeness, name in spellings if closeness == rank)
                rows = [values[:, spellings[rank, name]] for name in names]
                merged = np.array([combined(each, how) for each in rows])
                low, high = np.fmin.reduce(merged), np.fmax.reduce(merged)
                x[:, column] = np.where(undecided & (low == high), low, x[:, column])
                if (undecided & (low < high)).any():
                    ambiguous.append(f"{self._wanted[column]} ({' or '.join(names)})")
                given = ~np.isnan(np.hstack(rows)).all(axis=1)
                if how is None and (undecided & given & np.isnan(low)).any():
                    unresolved.append(self._wanted[column])
                undecided &= ~given
            if how is not None:
                repeated += [name for (_, name), slots in spellings.items() if len(slots) > 1]
        return Gathered(x, how, repeated, ambiguous, unresolved)
