"""A sealed signature on its way into a store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from concord_contracts.cohort import Cohort
from concord_contracts.diagnostics import Diagnostic
from concord_registry.signatures.verification import Scorer


@dataclass(frozen=True)
class Draft:
    """`samples` holds, by role, the unscaled values that leakage checks and bridges will need."""

    scorer: Scorer
    diagnostics: Sequence[Diagnostic] = ()
    samples: Mapping[str, Sequence[Cohort]] = field(default_factory=dict)
