"""Two methods that combine the scores of locked signatures, which are called components."""

from __future__ import annotations

from typing import TYPE_CHECKING

from concord_contracts import hookimpl

if TYPE_CHECKING:
    from concord_contracts.method import Method


@hookimpl
def concord_methods() -> list[Method]:
    from concord_combination.independence import Independence
    from concord_combination.regression import Regression

    return [Independence(), Regression()]
