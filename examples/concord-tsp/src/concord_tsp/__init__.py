"""An example plugin. Every command loads this module, so each hook imports what it needs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from concord_contracts import Command, hookimpl

if TYPE_CHECKING:
    from concord_contracts.method import Method
    from concord_contracts.readers import Reader

CONCORD_CONTRACT = 1


@hookimpl
def concord_methods() -> list[Method]:
    from concord_tsp.method import TopScoringPairs

    return [TopScoringPairs()]


@hookimpl
def concord_readers() -> list[Reader]:
    from concord_tsp.reader import GSM

    return [GSM]


@hookimpl
def concord_commands() -> list[Command]:
    from concord_tsp.command import gene_ranks

    return [Command("gene-ranks", gene_ranks)]
