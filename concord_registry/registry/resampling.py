"""Cross-validation and screens. They register nothing, and only a combination reads the store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from concord_registry.registry.base import Base

if TYPE_CHECKING:
    from concord_registry.crossvalidation.workflow import Crossvalidation
    from concord_registry.training.study import StudySource


class Resampling(Base):
    def crossvalidate(
        self,
        studies: StudySource | Sequence[StudySource],
        *,
        folds: int = 5,
        repeats: int = 2,
        permutations: int = 0,
    ) -> Crossvalidation:
        """Refit one or more studies inside the same outer folds, and judge the held-out samples.

        The tuning cohort is folded, or without one the training cohort. Its covariates, if any are
        given, add a baseline. `permutations` of its outcomes give a p-value.
        """
        from concord_registry.crossvalidation.workflow import crossvalidate

        several = isinstance(studies, Sequence) and not isinstance(studies, str)
        sources: Any = studies if several else [studies]
        scheme = {"folds": folds, "repeats": repeats, "permutations": permutations}
        return crossvalidate(self._context, sources, scheme)

    def screen(
        self, study: StudySource, drugs: str | Sequence[str] = "all", *, folds: int = 5
    ) -> pd.DataFrame:
        """Cross-validate a study for each of its training table's drugs, and rank them."""
        from concord_registry.crossvalidation.screen import screen

        names = None if drugs == "all" else [drugs] if isinstance(drugs, str) else drugs
        return screen(self._context, study, names, folds)
