"""`concord demo`: a tour on simulated data, shown as the commands that a user types."""

from collections.abc import Callable
from pathlib import Path

from concord_registry.demo.steps import STEPS
from concord_registry.demo.workspace import Workspace


def run_demo(
    folder: Path, command_line: Callable[[list[str]], None], say: Callable[[str], None]
) -> None:
    """Run every step in `folder`, which must be new or empty.

    `command_line` runs one `concord` command from its arguments, and `say` shows a message.
    """
    workspace = Workspace(folder, command_line, say)
    with workspace.enter():
        for step in STEPS:
            step(workspace)
    say(f"\nThe files are in {folder}. Copy a study, and point it at your own data.")
