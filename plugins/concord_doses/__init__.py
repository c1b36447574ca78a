"""`concord doses`: dose-response readings to the activity table that `train` reads."""

from concord_contracts import hookimpl
from concord_contracts.commands import Command


@hookimpl
def concord_commands() -> list[Command]:
    from concord_doses.command import doses

    return [Command("doses", doses)]
