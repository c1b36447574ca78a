"""`concord demo`: the whole story on simulated data, told as the commands that a user types."""

from collections.abc import Callable
from pathlib import Path

from concord_registry.demo import audit, combination, endorse, mipp, signature, trial, validation
from concord_registry.demo.stage import Stage

PARTS = (
    signature.tell,
    validation.tell,
    combination.tell,
    mipp.tell,
    endorse.tell,
    trial.tell,
    audit.tell,
)


def run_demo(
    folder: Path, command_line: Callable[[list[str]], None], say: Callable[[str], None]
) -> None:
    stage = Stage(folder, command_line, say)
    with stage.set():
        for part in PARTS:
            part(stage)
    say(f"\nThe files are in {folder}. Copy a study, and point it at your own data.")
