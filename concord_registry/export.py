"""Tables as CSV or JSON, and files that appear whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from concord_contracts.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@")


def _as_text(cell: object) -> object:
    risky = isinstance(cell, str) and (cell[:1] in "\t\r" or cell.lstrip()[:1] in FORMULA_STARTS)
    return f"'{cell}" if risky and str(cell).strip() else cell


def unescaped(cell: str) -> str:
    """Undo what `to_csv` does to text, since Concord's output is also its input."""
    escaped = cell.startswith("'") and cell[1:].lstrip().startswith(FORMULA_STARTS)
    return cell[1:].lstrip() if escaped else cell


def to_csv(frame: pd.DataFrame) -> str:
    """Write numbers in full, and text so that a spreadsheet does not run it as a formula."""
    safe: pd.DataFrame = frame.apply(lambda c: c.map(_as_text) if c.dtype.kind == "O" else c)
    return safe.rename(columns=lambda name: str(_as_text(name))).to_csv(
        index=False, lineterminator="\n"
    )


def to_records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """Give rows for JSON, with None for what is missing."""
    return frame.astype(object).mask(frame.isna(), None).to_dict("records")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a file to write, which becomes `path` if the block succeeds.

    It is made first, so that a bad destination is refused before any work is done.
    """
    draft = path.with_name(f".{os.urandom(4).hex()}.{path.name}")
    try:
        if path.is_dir():
            raise IsADirectoryError(0, "It is a folder")
        # Renaming would put a file in its place, even in that of /dev/null.
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise OSError(0, "It is a link, a pipe or a device")
        draft.touch(exist_ok=False)
    except OSError as error:
        raise _unwritable(path, error) from None
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        draft.unlink(missing_ok=True)


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {path}: {error.strerror}.", "Choose another place.")
