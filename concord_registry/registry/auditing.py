"""The auditor's calls."""

import pandas as pd

from concord_registry.audit.log import read_log
from concord_registry.audit.verification import Verification, verify
from concord_registry.registry.base import Base


class Auditing(Base):
    def audit_log(self) -> pd.DataFrame:
        """Give the ledger, an entry to a row."""
        return read_log(self._store)

    def audit_verify(self) -> Verification:
        """Check the chain, the signings, every object and MLflow, or raise `IntegrityError`."""
        return verify(self._store)
