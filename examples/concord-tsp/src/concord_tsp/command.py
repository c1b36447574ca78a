"""A command that works with any version, through the host."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from concord_contracts import Host

if TYPE_CHECKING:
    from concord_contracts.diagnostics import Diagnostic


def gene_ranks(
    host: Host,
    ref: Annotated[str, "NAME or NAME:VERSION."],
    file: Annotated[Path, "An expression file."],
) -> "list[Diagnostic]":
    """Give each weighted gene's median rank within samples, by call."""
    from concord_contracts.diagnostics import Table

    cohort = host.measure(ref, {"expression": file})
    calls = host.score(ref, cohort)["call"]
    ranks = cohort.frame()[list(host.signature(ref).weights)].rank(axis=1)
    by_call = ranks.groupby(calls).median().T.rename_axis("gene").reset_index()
    return [Table.of("Median rank within samples", by_call)]
