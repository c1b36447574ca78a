"""Maps and transforms a whole cohort, with the code that will later do so for each patient."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from concord_contracts.cohort import Cohort
from concord_contracts.errors import InputError, listed, some
from concord_contracts.progress import log
from concord_contracts.readers import unit_for
from concord_registry.cohorts.description import CohortDescription
from concord_registry.cohorts.features import how_to_combine, matcher
from concord_registry.cohorts.load import load_cohort, respelt
from concord_registry.cohorts.maps import read_map
from concord_registry.readers import BUILT_IN, Readers
from concord_registry.readers.labels import kind_of
from concord_registry.readers.sources import label
from concord_registry.signatures.panel import Panel, Preprocessor


@dataclass(frozen=True)
class Measured:
    """A cohort after its map and transform, with no blanks, and not yet scaled.

    Attributes:
        name: What messages call it.
        panel: The map and transform that were applied.
    """

    name: str
    cohort: Cohort
    panel: Panel

    def with_cohort(self, cohort: Cohort) -> Measured:
        return replace(self, cohort=cohort)

    def freeze(self, features: Sequence[str], sentinels: Sequence[str]) -> Panel:
        """Cut the panel down to what a signature reads."""
        whole = self.panel
        mapped = [*features, *sentinels, *whole.library] if whole.sources else []
        sources = {feature: whole.sources[feature] for feature in mapped}
        return whole.model_copy(
            update={"features": list(features), "sentinels": list(sentinels), "sources": sources}
        )


def read_measured(
    description: CohortDescription, features: Collection[str] = (), *, readers: Readers = BUILT_IN
) -> Measured:
    """Read, map and transform a cohort. Ids that match `features` take their spelling."""
    cohort, sources = read_raw(description, features, readers)
    return measure(cohort, description, sources)


def read_raw(
    description: CohortDescription, features: Collection[str], readers: Readers
) -> tuple[Cohort, dict[str, list[str]]]:
    """Give the cohort before its map and transform, and the map's source ids for each feature."""
    name = label(description.expression)
    if not description.map:
        return respelt(load_cohort(description, features, readers=readers), features, name), {}
    sources = _respelt_targets(read_map(description.map, readers), features)
    expected = {source for group in sources.values() for source in group}
    return respelt(load_cohort(description, expected, readers=readers), expected, name), sources


def _respelt_targets(
    sources: dict[str, list[str]], features: Collection[str]
) -> dict[str, list[str]]:
    """Join the map's features that differ only in spelling, under the expected one if any."""
    targets = tuple(sorted(sources))
    names = matcher(sorted(features)).match(targets).closest()
    joined: dict[str, set[str]] = {}
    for target in targets:
        for name in names.get(target, [target]):
            joined.setdefault(name, set()).update(sources[target])
    return {name: sorted(group) for name, group in joined.items()}


def measure(
    cohort: Cohort, description: CohortDescription, sources: Mapping[str, Sequence[str]]
) -> Measured:
    """Drop samples that are over half blank, then features with blanks; then map and transform.

    Raises:
        InputError: No feature is left, or the map or the transform does not suit the values.
    """
    name, blank = label(description.expression), np.isnan(cohort.x)
    # Features that are blank in every sample are not counted.
    present = ~blank.all(axis=0)
    empty = blank[:, present].sum(axis=1) * 2 > present.sum()
    if empty.any():
        lost = cohort.samples[empty]
        log.warning(f"{name}: left out {len(lost)} sample(s) over half blank: {some(lost)}.")
        cohort, blank = cohort.take(~empty), blank[~empty]
    lost = cohort.features[np.flatnonzero(blank.any(axis=0))]
    if lost.size:
        log.warning(f"{name}: left out {len(lost):,} feature(s) with blanks: {some(lost)}.")
        cohort = cohort.select(cohort.features.drop(lost))
    if not cohort.x.size:
        raise InputError(
            f"Every feature of {name} has a blank.", "Remove or impute the samples with most."
        )
    panel = Panel(features=list(cohort.features), transform=description.transform)
    if description.map:
        panel = _combining(_mapped(panel, sources, name), description.map.source, name)
    if description.transform:
        _check_loggable(cohort, name)
    if description.transform == "log-cpm":
        counts = _apply(panel.model_copy(update={"transform": None}), cohort).x
        shares = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)).mean(axis=0)
        panel = panel.model_copy(
            update={"library": panel.features, "library_shares": shares.tolist()}
        )
    return Measured(name, _apply(panel, cohort), panel)


def _mapped(panel: Panel, sources: Mapping[str, Sequence[str]], name: str) -> Panel:
    """Keep the sources that this cohort has, as another probe would later change its gene."""
    has = set(panel.features)
    present = {
        feature: [s for s in group if s in has] for feature, group in sorted(sources.items())
    }
    present = {feature: group for feature, group in present.items() if group}
    if not present:
        raise InputError(
            f"The map's `from` column ({some((g[0] for g in sources.values()), 3)}) has none of "
            f"the ids in {name} ({some(panel.features, 3)}).",
            "Check the `from` and `to` columns, or remove the map.",
        )
    return panel.model_copy(update={"features": list(present), "sources": present})


def _combining(panel: Panel, source_column: str, name: str) -> Panel:
    """Decide whether a feature's sources are summed or averaged, as for repeated rows."""
    ids = sorted({source for group in panel.sources.values() for source in group})
    # GEO's platform tables call their column of probes "ID".
    probes = source_column.upper() == "ID" and not kind_of(ids).startswith(("Ensembl", "RefSeq"))
    column = "probe" if probes else source_column
    if combine := how_to_combine({unit_for(panel.transform)}, [(column, ids)]):
        return panel.model_copy(update={"combine": combine})
    single = {feature: group for feature, group in panel.sources.items() if len(group) == 1}
    several = [feature for feature in panel.sources if feature not in single]
    cause = (
        f"The map gives several ids of {name} to {len(several):,} feature(s) ({listed(several)}), "
        "and they are not known to be counts, TPM or probes."
    )
    if len(several) > len(single):
        raise InputError(
            cause,
            "If they are probes, name the map's `from` column 'probe', and they are averaged. If "
            "they are counts or TPM, name it 'transcript' and give a `transform`, to sum them.",
        )
    if several:
        log.warning(f"{cause} Those features are left out.")
    return panel.model_copy(update={"features": list(single), "sources": single})


def _check_loggable(cohort: Cohort, name: str) -> None:
    if (negative := np.flatnonzero(cohort.x.min(axis=1) < 0)).size:
        raise InputError(
            f"{name} has negative values (in {some(cohort.samples[negative], 3)}), so it seems "
            "logged already.",
            "Remove the transform.",
        )


def _apply(panel: Panel, cohort: Cohort) -> Cohort:
    if not panel.sources and panel.transform is None:
        return cohort
    preprocessor = Preprocessor(panel)
    # Only the map's sources are passed, so that no feature is read under its own id instead.
    frozen = sorted({s for group in panel.sources.values() for s in group}) or panel.features
    x = preprocessor.measure(
        cohort.frame()[frozen].reindex(columns=preprocessor.reads).to_numpy()
    ).x
    return replace(
        cohort, features=preprocessor.reads[: len(panel.features)], x=np.ascontiguousarray(x)
    )
