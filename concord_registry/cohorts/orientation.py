"""Decides whether a matrix has its features down the rows or across the columns."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from concord_contracts.errors import InputError, some
from concord_registry.cohorts.column_names import VALUES
from concord_registry.cohorts.columns import Columns
from concord_registry.cohorts.id_forms import look_like_features, look_like_samples
from concord_registry.cohorts.ids import Matcher

CLEAR_LEAD = 4
MANY = 10


class UnorientedError(InputError):
    """Neither side is clearly the features. `matched` says whether any expected id was there."""

    found = ""
    matched = False


def rows_are_features(table: Columns, wanted: Matcher, samples: Collection[str]) -> bool:
    header, known = tuple(table.header), set(samples)
    rows = [tuple(table.text[at]) for at in table.ids if at or not table.numbered] or [()]
    down, across = [], []
    if wanted.wanted:
        down = max([wanted.match(ids).found for ids in rows], key=len)
        across = wanted.match(header).found
    if known:
        down = down + [sample for sample in header if sample in known]
        across = across + max([list(known.intersection(ids)) for ids in rows], key=len)
    for verdict in _verdicts(table, rows, down, across, len(wanted.wanted)):
        if verdict is not None:
            return verdict
    found = f"rows {some(rows[0] or table.text[0], 3)} and columns {some(header[1:], 3)}"
    error = UnorientedError(
        f"Cannot tell whether the rows of {table.name} are features or samples: it has {found}.",
        "Name its first column 'feature' or 'sample'.",
    )
    error.found, error.matched = found, bool(down or across)
    raise error


def _verdicts(
    table: Columns, rows: list[tuple[str, ...]], down: list[str], across: list[str], expected: int
) -> Iterator[bool | None]:
    """Weigh the evidence, the strongest first. `down` and `across` are the expected ids found."""
    # Samples that are merely numbered can pass for Entrez ids, so names count first.
    yield _leader(*(len(found) - sum(map(str.isdecimal, found)) for found in (down, across)))
    yield _leader(any(map(look_like_features, rows)), look_like_features(table.header))
    yield _leader(look_like_samples(table.header[1:]), any(map(look_like_samples, rows)))
    lead = _leader(len(down), len(across))
    by_chance = lead is not None and _counts_up(rows[0] if lead else table.header[1:])
    yield lead if max(len(down), len(across)) >= max(expected / 2, MANY) and not by_chance else None
    said = {table.heads.get(at) for at in table.ids}
    yield _leader("feature" in said, not said.isdisjoint({"sample", "patient"}))
    units = [head for head in table.heads.values() if head in VALUES]
    yield True if units and len(table.header) - len(table.labels) < len(units) + 3 else None
    yield None if down and across and by_chance else lead


def _leader(down: int, across: int) -> bool | None:
    if max(down, across) == 0 or max(down, across) < CLEAR_LEAD * min(down, across):
        return None
    return down > across


def _counts_up(ids: Sequence[str]) -> bool:
    """The numbers 1 to 500 match many Entrez ids by chance, so they prove nothing."""
    return all(n.isdecimal() and len(n) < 9 and int(n) <= 2 * len(ids) for n in ids)
