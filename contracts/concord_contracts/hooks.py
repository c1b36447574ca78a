"""The hooks. They only describe what a plugin offers; ordinary calls do the work."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from collections.abc import Sequence

    from concord_contracts.commands import Command
    from concord_contracts.method import Method
    from concord_contracts.readers import Reader
    from concord_contracts.transform import Transform

GROUP = "concord"
# The version of the plugin contract. A plugin module states the one that it was written for as
# CONCORD_CONTRACT. It rises only with a change that breaks plugins.
CONTRACT = 1

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec
def concord_methods() -> Sequence[Method]:
    """Return the plugin's methods. Scoring calls this, so leave heavy imports to `fit`."""
    raise NotImplementedError


@hookspec
def concord_transforms() -> Sequence[Transform]:
    """Return the plugin's transforms. Scoring calls this, so leave heavy imports to `fit`."""
    raise NotImplementedError


@hookspec
def concord_commands() -> Sequence[Command]:
    """Return the plugin's commands. `concord --help` calls this, so import nothing heavy."""
    raise NotImplementedError


@hookspec
def concord_readers() -> Sequence[Reader]:
    """Return the plugin's file formats. Reading any file calls this, so import inside `read`."""
    raise NotImplementedError
