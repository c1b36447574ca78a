"""Folders of output files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from concord_contracts.errors import InputError


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """Make a private folder before the work that fills it, and remove it if that work fails."""
    try:
        new = not folder.exists()
        folder.mkdir(0o700, parents=True, exist_ok=True)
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
