"""Co-expression extrapolation (COXEN): carries a drug's markers from cell lines to patients.

It has two methods, described in `pcr.py` and `lda.py`, and the command `concord transfer`.
Every command loads this module, so the work is imported only when it is needed.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from concord_contracts import hookimpl
from concord_contracts.commands import Command, Host

if TYPE_CHECKING:
    from concord_contracts.method import Method


@hookimpl
def concord_methods() -> "list[Method]":
    from concord_coxen.methods import CoxenLda, CoxenPcr

    return [CoxenPcr(), CoxenLda()]


@hookimpl
def concord_commands() -> list[Command]:
    return [Command("transfer", transfer_command)]


def transfer_command(
    host: Host,
    markers: Annotated[str, "A COXEN study (FILE.yaml), or a version (NAME or NAME:VERSION)."],
    cohorts: Annotated[Path, "A YAML file that names the `original` cohorts and the `others`."],
    *,
    bootstraps: Annotated[int, "Resamplings of the patients, for the intervals."] = 500,
    seed: Annotated[int, "Seed of the resamplings and of the relabelled null."] = 0,
) -> list[Any]:
    """Find the cancers to which a drug's markers can move.

    Compares the markers' co-expression between the original cancer and each other one with that
    among the original cancer's own cohorts. No outcome is needed.
    """
    from concord_coxen.transfer import assess_transfer

    return assess_transfer(host, str(markers), cohorts, bootstraps, seed)
