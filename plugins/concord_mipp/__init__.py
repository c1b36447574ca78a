"""Misclassification-penalised posterior: classifiers on a few genes, found by forward search."""

from __future__ import annotations

from typing import TYPE_CHECKING

from concord_contracts import hookimpl

if TYPE_CHECKING:
    from concord_contracts.method import Method


@hookimpl
def concord_methods() -> list[Method]:
    from concord_mipp.method import Mipp

    return [Mipp()]
