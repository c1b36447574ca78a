"""Co-expression extrapolation: carry a drug's markers from cell lines to patients."""

from __future__ import annotations

from typing import TYPE_CHECKING

from concord_contracts import hookimpl
from concord_contracts.commands import Command

if TYPE_CHECKING:
    from concord_contracts.method import Method


@hookimpl
def concord_methods() -> list[Method]:
    from concord_coxen.methods import CoxenLda, CoxenPcr

    return [CoxenPcr(), CoxenLda()]


@hookimpl
def concord_commands() -> list[Command]:
    from concord_coxen.command import transfer

    return [Command("transfer", transfer)]
