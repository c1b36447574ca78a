"""Finds the samples of a cohort that a version has seen before, and those that repeat."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Flags
from concord_contracts.errors import InputError
from concord_registry.identity import same_samples
from concord_registry.signatures.qc.statistics import evenly_spaced
from concord_registry.stats import likeness
from concord_registry.stats.findings import ITSELF, Leakage, Match
from concord_registry.stats.likeness import (
    ALIKE,
    ENOUGH_FEATURES,
    FEWEST_FEATURES,
    SAME,
    SUSPECT,
    bar,
)
from concord_registry.validation.ancestry import FITTED, Seen

OVERLAP = 3


class LeakageError(InputError):
    """The cohort is not independent. `matches` has every sample, as the message may not."""

    matches: Sequence[Match] = ()


def leakage_error(leakage: Leakage, lead: str, remedy: str) -> LeakageError:
    """Build the refusal, whose message starts with `lead` and names the leaked samples."""
    if any(match.by == "id" for match in leakage.leaked):
        remedy += " If other patients merely have the same ids, rename them."
    error = LeakageError(f"{lead} {leakage.summary()}", remedy)
    error.matches = leakage.leaked
    return error


def find_leakage(
    profiles: pd.DataFrame, digest: str, called: Flags, counted: Flags, seen: Sequence[Seen]
) -> Leakage:
    """Check the `counted` samples. The others only help to standardise the cohort."""
    found, comparable = Leakage(), _comparable(profiles, slice(None))
    for earlier in seen:
        if earlier.cohort is None:
            _add_unheld(found, profiles.index[counted], digest, earlier)
            continue
        shared = _spread(
            profiles, comparable[comparable.isin(earlier.cohort.features)].sort_values()
        )
        same, alike = _compare(shared, called, counted, earlier.cohort, str(earlier))
        known = set(found.samples)
        same = [match for match in same if match.sample not in known]
        if earlier.role in FITTED:
            _add(found, same, alike, shared.shape[1], str(earlier))
        elif same:
            found.allowed.append(
                f"{len(same)} sample(s) are in {earlier}. That use read no outcomes, so it is "
                "allowed."
            )
    own = _spread(profiles, _comparable(profiles, called & counted))[called & counted]
    _add(found, *_repeats(own), own.shape[1], ITSELF)
    if called.sum() < likeness.FEWEST_TO_SCALE:
        found.gaps.append(
            f"The leakage check is weak: with under {likeness.FEWEST_TO_SCALE} samples, only a "
            "copy with unaltered values is recognised."
        )
    known = set(found.samples)
    found.alike = [match for match in found.alike if match.sample not in known]
    return found


def _add_unheld(found: Leakage, samples: pd.Index[str], digest: str, earlier: Seen) -> None:
    if digest in earlier.digests:
        found.leaked += [Match(s, s, str(earlier), "cohort digest", None) for s in samples]
    else:
        found.gaps.append(
            f"This store holds none of the samples that trained {earlier.version}, so the leakage "
            "check against them was not made."
        )


def _add(found: Leakage, same: list[Match], alike: list[Match], width: int, source: str) -> None:
    found.leaked += same
    found.alike += alike
    what = "for repeats within this cohort" if source == ITSELF else f"against {source}"
    if width < FEWEST_FEATURES:
        found.gaps.append(
            f"The check by values {what} was not made: there are {width} features to compare. "
            "Only ids were compared."
        )
        return
    new = len(same) or "none"
    found.checks.append(f"Checked {what}, by id and on {width:,} features: {new} found.")
    if width < ENOUGH_FEATURES:
        found.gaps.append(f"The check {what} is weak: there are only {width} features to compare.")


def _comparable(profiles: pd.DataFrame, rows: Flags | slice) -> pd.Index[str]:
    """The features that at least half of these samples have."""
    blanks = profiles.isna().to_numpy()[rows]
    return profiles.columns.take(np.flatnonzero(blanks.sum(axis=0) * 2 <= len(blanks)))


def _spread(profiles: pd.DataFrame, features: pd.Index[str]) -> pd.DataFrame:
    return profiles[features[evenly_spaced(len(features))]]


def _compare(
    profiles: pd.DataFrame, called: Flags, counted: Flags, stored: Cohort, source: str
) -> tuple[list[Match], list[Match]]:
    """Give the samples that are in `stored`, and those merely like one there."""
    samples, shared = profiles.index, profiles.columns
    namesakes = same_samples(samples, stored.samples)
    namesake = np.array([found[0] if found else -1 for found in namesakes], dtype=np.intp)
    named = counted & (namesake >= 0)
    if len(shared) < FEWEST_FEATURES:
        rows = np.flatnonzero(named).tolist()
        ids = [
            Match(samples[i], stored.samples[int(namesake[i])], source, "id", None) for i in rows
        ]
        return ids, []
    # One sample on the wrong scale would flatten all the others, so no-calls are scaled apart.
    groups = [np.flatnonzero(called), np.flatnonzero(~called)]
    r = likeness.between(profiles.to_numpy(), stored.select(shared).x, groups)
    best = r.max(axis=1)
    alike = best >= bar(ALIKE, len(shared))
    # Where cohorts do overlap, copies that were processed anew fall well below ALIKE.
    copied = counted & (best >= bar(SUSPECT if alike.sum() >= OVERLAP else SAME, len(shared)))
    other = np.where(named & ~copied, namesake, r.argmax(axis=1))
    by = np.select([named & copied, named], ["id and values", "id"], "values")

    def matches(rows: Flags) -> list[Match]:
        return [
            Match(samples[i], stored.samples[j], source, str(by[i]), round(float(r[i, j]), 4))
            for i, j in zip(np.flatnonzero(rows).tolist(), other[rows].tolist(), strict=True)
        ]

    return matches(named | copied), matches(counted & alike & ~named & ~copied)


def _repeats(profiles: pd.DataFrame) -> tuple[list[Match], list[Match]]:
    """Of a set of repeats, the first counts as the original."""
    samples, width = profiles.index, profiles.shape[1]
    if width < FEWEST_FEATURES or len(samples) < 2:
        return [], []
    same: list[Match] = []
    alike: list[Match] = []
    for sample, r in zip(samples, likeness.within(profiles.to_numpy()), strict=True):
        if (best := float(r.max())) >= bar(ALIKE, width):
            match = Match(sample, samples[int(r.argmax())], ITSELF, "values", round(best, 4))
            (same if best >= bar(SAME, width) else alike).append(match)
    return same, alike
