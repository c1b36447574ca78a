"""The built-in transforms: logarithms, reference genes, NanoString and qPCR."""

from __future__ import annotations

from typing import TYPE_CHECKING

from concord_contracts import hookimpl

if TYPE_CHECKING:
    from concord_contracts import Transform

CONCORD_CONTRACT = 1


@hookimpl
def concord_transforms() -> list[Transform]:
    from concord_transforms.delta_ct import DeltaCt
    from concord_transforms.logarithms import Log2, LogCpm
    from concord_transforms.nanostring import NanoString
    from concord_transforms.reference_genes import ReferenceGenes

    return [Log2(), LogCpm(), ReferenceGenes(), NanoString(), DeltaCt()]
