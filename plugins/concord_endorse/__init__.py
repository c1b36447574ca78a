"""The `endorse` method, described in `method.py`, and two commands from the same paper."""

from __future__ import annotations

from typing import TYPE_CHECKING

from concord_contracts import hookimpl

if TYPE_CHECKING:
    from concord_contracts.commands import Command
    from concord_contracts.method import Method


@hookimpl
def concord_methods() -> list[Method]:
    from concord_endorse.method import Endorse

    return [Endorse()]


@hookimpl
def concord_commands() -> list[Command]:
    from concord_contracts.commands import Command
    from concord_endorse.commands import dropout, risk_groups

    return [Command("dropout", dropout), Command("risk-groups", risk_groups)]
