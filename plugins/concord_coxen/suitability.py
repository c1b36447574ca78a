"""CONCORD's step 2: is co-expression between two cancers as strong as that within one?"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu, norm

from concord_contracts.cohort import Floats
from concord_coxen.sources import Sources
from concord_stats.coexpression import chance_median, coefficients, profiles
from concord_stats.resampling import run_tasks

ALPHA = 0.025


@dataclass(frozen=True)
class Coefficients:
    """The markers' wCOXEN for each pair of original cohorts, and bCOXEN for each other cohort."""

    within: dict[tuple[str, str], Floats]
    between: dict[str, Floats]

    @classmethod
    def of(cls, sources: Sources, rows: Mapping[str, Floats]) -> "Coefficients":
        """Take each cohort's `profiles`."""
        pairs = combinations(sources.original, 2)
        return cls(
            {(a, b): coefficients(rows[a], rows[b]) for a, b in pairs},
            {name: coefficients(rows[sources.anchor], rows[name]) for name in sources.others},
        )

    @property
    def lowest(self) -> tuple[str, str]:
        return min(self.within, key=lambda pair: float(np.median(self.within[pair])))

    @property
    def differences(self) -> Floats:
        medians: Floats = np.median(list(self.between.values()), axis=1)
        return medians - float(np.median(self.within[self.lowest]))


def judge(sources: Sources, rows: Mapping[str, Floats], bootstraps: int, seed: int) -> pd.DataFrame:
    """Give a row for each other cohort, the most alike first."""
    found = Coefficients.of(sources, rows)
    lowest, between = found.within[found.lowest], list(found.between.values())
    p = np.array([mannwhitneyu(values, lowest, alternative="less").pvalue for values in between])
    adjusted, medians = np.minimum(p * len(p), 1), np.median(between, axis=1)
    rng = np.random.default_rng(seed)
    chance = [chance_median(rows[sources.anchor], rows[name], rng) for name in sources.others]
    # Repeated patients weaken every coefficient, which moves the replicates' own percentiles
    # away from the estimate. So only their spread is used.
    replicates = run_tasks(_resampled, sources, range(bootstraps), seed, "Bootstrapping")
    reach = norm.ppf(0.975) * np.std(replicates, axis=0, ddof=1)
    verdicts = np.where(adjusted > ALPHA, "suitable", "unsuitable")
    table = {
        "cohort": list(sources.others),
        "samples": [len(cohort.samples) for cohort in sources.others.values()],
        "bcoxen": medians,
        "wcoxen": np.median(lowest),
        "difference": found.differences,
        "low": found.differences - reach,
        "high": found.differences + reach,
        "p_adjusted": adjusted,
        # Noise is no worse than noise, so the paper's rule alone would pass it.
        "verdict": np.where(medians > chance, verdicts, "no better than chance"),
    }
    return pd.DataFrame(table).sort_values("difference", ascending=False, kind="stable")


def _resampled(sources: Sources, _: int, rng: np.random.Generator) -> Floats:
    rows = {
        name: profiles(rng.choice(cohort.x, len(cohort.x)))
        for name, cohort in sources.patients.items()
    }
    return Coefficients.of(sources, rows).differences
