"""What `concord transfer` compares: the cohorts, cut down to a study's or a version's markers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from concord_contracts.cohort import Cohort
from concord_contracts.commands import Host
from concord_contracts.data import Data
from concord_contracts.errors import FitError, InputError, some
from concord_contracts.progress import log, track
from concord_coxen.markers import choose_panel, find_markers
from concord_coxen.params import MarkerParams
from concord_stats.coexpression import FEWEST_GENES

MOST_MARKERS = 500
FEWEST_SAMPLES = 10
PANEL = "training panel"


class CohortsFile(Data):
    """Cohorts by name, each described as in a study."""

    original: dict[str, dict[str, Any]]
    others: dict[str, dict[str, Any]]

    @model_validator(mode="after")
    def _enough(self) -> Self:
        if len(self.original) < 2:
            raise ValueError("`original` needs two cohorts, to show how alike one cancer's are")
        if not self.others:
            raise ValueError("`others` needs a cohort")
        if twice := self.original.keys() & self.others.keys():
            raise ValueError(f"{some(sorted(twice))} is among both `original` and `others`")
        if PANEL in self.original | self.others:
            raise ValueError(f"the name '{PANEL}' is kept for the study's")
        return self


@dataclass(frozen=True)
class Sources:
    """Every cohort has the same markers, strongest first. Only a study gives a `panel`."""

    original: dict[str, Cohort]
    others: dict[str, Cohort]
    panel: Cohort | None
    params: MarkerParams

    @property
    def anchor(self) -> str:
        """The original cancer's largest cohort, with which the others are compared."""
        return max(self.original, key=lambda name: len(self.original[name].samples))

    @property
    def patients(self) -> dict[str, Cohort]:
        return self.original | self.others

    @property
    def markers(self) -> pd.Index[str]:
        return self.original[self.anchor].features


def read_sources(host: Host, markers: str, cohorts: Path | str | Mapping[str, Any]) -> Sources:
    source = cohorts if isinstance(cohorts, Mapping) else Path(cohorts)
    file = host.document(source, CohortsFile)
    panel, params, candidates = _candidates(host, markers)
    folder = source.parent if isinstance(source, Path) else Path()
    read = {
        name: _read(host, name, description, candidates, folder)
        for name, description in track(
            (file.original | file.others).items(),
            len(file.original) + len(file.others),
            "Reading cohorts",
        )
    }
    _check_distinct(read)
    chosen = _shared(candidates, read)
    if panel is not None:
        chosen = list(find_markers(panel.select(chosen), params).index)
    elif len(chosen) < len(candidates):
        log.warning(f"Only {len(chosen):,} of the {len(candidates):,} markers are in every cohort.")
    if len(chosen) < FEWEST_GENES:
        raise FitError(
            f"Only {len(chosen)} marker(s) are in every cohort, and comparing co-expression needs "
            f"{FEWEST_GENES}.",
            "Leave out the cohort with the fewest, or loosen the study's `fdr`.",
        )
    if len(chosen) > MOST_MARKERS:
        log.info(f"Comparing the strongest {MOST_MARKERS} of the {len(chosen):,} markers.")
        chosen = chosen[:MOST_MARKERS]
    return Sources(
        {name: read[name].select(chosen) for name in file.original},
        {name: read[name].select(chosen) for name in file.others},
        None if panel is None else panel.select(chosen),
        params,
    )


def _candidates(host: Host, markers: str) -> tuple[Cohort | None, MarkerParams, list[str]]:
    """Give a study's panel with the features to search, or a version's features by weight."""
    if Path(markers).suffix.lower() not in (".yaml", ".yml"):
        weights = host.signature(markers).weights
        if len(weights) < FEWEST_GENES:
            raise InputError(
                f"{markers} weighs only {some(weights)}, and comparing co-expression needs "
                f"{FEWEST_GENES} genes.",
                "Give a study or a larger signature; for a combination, each component in turn.",
            )
        return None, MarkerParams(), sorted(weights, key=lambda feature: -abs(weights[feature]))
    study = host.study(Path(markers))
    if not isinstance(study.params, MarkerParams):
        raise InputError(
            f"The study's method, '{study.method}', has no COXEN marker search.",
            "Train it, and give the version's name instead.",
        )
    number, _ = choose_panel(study.cohorts, study.params)
    return study.cohorts.training[number], study.params, list(study.cohorts.shared(number))


def _read(
    host: Host, name: str, description: Mapping[str, Any], wanted: Sequence[str], folder: Path
) -> Cohort:
    try:
        cohort = host.cohort(description, wanted, folder)
    except InputError as error:
        raise InputError(f"Cohort '{name}': {error.cause}", error.remedy) from None
    if len(cohort.samples) < FEWEST_SAMPLES:
        raise FitError(
            f"Cohort '{name}' has {len(cohort.samples)} of the {FEWEST_SAMPLES} samples needed.",
            "Add samples, or leave it out.",
        )
    usable = cohort.features[cohort.features.isin(wanted) & (np.ptp(cohort.x, axis=0) > 0)]
    if len(usable) < FEWEST_GENES:
        raise InputError(
            f"Cohort '{name}' has {len(usable)} of the markers. They have ids such as "
            f"{some(wanted, 3)}, and it has {some(cohort.features, 3)}.",
            "Give it a `map` to the markers' kind of id.",
        )
    return cohort.select(usable)


def _shared(candidates: Sequence[str], cohorts: Mapping[str, Cohort]) -> list[str]:
    shared = [f for f in candidates if all(f in cohort.features for cohort in cohorts.values())]
    if not shared:
        raise InputError("No marker is in every cohort.", "Leave out the cohort with the fewest.")
    return shared


def _check_distinct(cohorts: Mapping[str, Cohort]) -> None:
    """Shared patients make two cohorts look alike, whatever their biology."""
    for (a, first), (b, second) in combinations(cohorts.items(), 2):
        if np.array_equal(first.x, second.x):
            raise InputError(f"'{a}' and '{b}' are the same cohort.", "List each cohort once.")
        if count := first.samples.isin(second.samples).sum():
            log.warning(
                f"'{a}' and '{b}' share {count} sample id(s). If those are the same patients, "
                "the pair's coefficients are too high."
            )
