"""`concord transfer`. `concord --help` loads this module, so the work is imported on demand."""

from pathlib import Path
from typing import Annotated, Any

from concord_contracts.commands import Host


def transfer(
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
    from concord_coxen.transfer import run

    return run(host, str(markers), cohorts, bootstraps, seed)
