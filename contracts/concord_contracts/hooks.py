"""The hooks. They only describe what a plugin offers; ordinary calls do the work."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from collections.abc import Sequence

    from concord_contracts.commands import Command
    from concord_contracts.method import Method

GROUP = "concord"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec
def concord_methods() -> Sequence[Method]:
    """Return the plugin's methods. Scoring calls this, so leave heavy imports to `fit`."""
    raise NotImplementedError


@hookspec
def concord_commands() -> Sequence[Command]:
    """Return the plugin's commands. `concord --help` calls this, so import nothing heavy."""
    raise NotImplementedError
