"""Folders of output files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from concord_contracts.errors import InputError


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """Make a folder before the work that fills it. If that fails, no empty new folder stays."""
    try:
        new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to the folder {folder}: {error.strerror}.", "Choose another place."
        ) from None
    try:
        yield
    except BaseException:
        if new:
            with suppress(OSError):
                folder.rmdir()
        raise
