"""A search of the ledger, as the API and the console take it."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

import pandas as pd
from fastapi import Query

from concord_registry import Registry

LARGEST = 2**63 - 1


@dataclass
class Search:
    subject: Annotated[str, Query(description="A subject's or sample's id")] = ""
    version: Annotated[str, Query(description="NAME or NAME:VERSION")] = ""
    trial: Annotated[str, Query(description="A trial's name")] = ""
    person: Annotated[str, Query(description="Who acted")] = ""
    kind: Annotated[str, Query(description="Such as score, assign, lock or refusal")] = ""
    since: Annotated[str, Query(description="A date or time, in UTC unless it says")] = ""
    until: Annotated[str, Query(description="A date or time, in UTC unless it says")] = ""
    cohort: Annotated[str, Query(description="A cohort's digest")] = ""
    before: Annotated[int | None, Query(ge=1, le=LARGEST, description="An entry's number")] = None

    def given(self) -> dict[str, Any]:
        """A form sends its blank fields too."""
        given = {n: v.strip() if isinstance(v, str) else v for n, v in asdict(self).items()}
        return {name: value for name, value in given.items() if value}

    def run(self, registry: Registry, last: int) -> pd.DataFrame:
        return registry.audit_log(**self.given(), last=last)
