"""What a verification finds wrong, reported in the ledger's order."""

from collections.abc import Sequence
from typing import NamedTuple

from concord_contracts.errors import IntegrityError

FAULTS_SHOWN = 10


class Fault(NamedTuple):
    seq: float
    text: str


def raise_faults(faults: Sequence[Fault]) -> None:
    if faults:
        first = sorted(faults, key=lambda fault: fault.seq)[:FAULTS_SHOWN]
        more = " There are more faults." if len(faults) > FAULTS_SHOWN else ""
        raise IntegrityError(
            " ".join(fault.text for fault in first) + more,
            "Keep this copy as evidence, and restore the store from a backup.",
        )
