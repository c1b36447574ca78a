"""The `mipp` method: classifiers on a few genes, found by forward search.

Start at `method.py`, which describes the method and what each module does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from concord_contracts import hookimpl

if TYPE_CHECKING:
    from concord_contracts.method import Method


@hookimpl
def concord_methods() -> list[Method]:
    from concord_mipp.method import Mipp

    return [Mipp()]
