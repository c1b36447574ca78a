"""Results on stdout: a table on a terminal, CSV in a pipe, JSON when asked."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from concord_contracts.errors import InputError
from concord_registry.cli.layout import fields, lay_out
from concord_registry.cli.messages import printable
from concord_registry.cli.options import wants_json
from concord_registry.cli.streams import results
from concord_registry.outputs import replacing, to_csv, to_records

if TYPE_CHECKING:
    import pandas as pd

# Names that would promise something other than a table of text.
OTHER_FORMATS = {"xlsx", "xlsm", "xlsb", "xls", "ods", "docx", "pdf", "html", "htm", "png", "svg"}
OTHER_FORMATS |= {"parquet", "feather", "h5ad", "rds", "rda", "rdata", "sav", "dta", "xpt"}
OTHER_FORMATS |= {"sas7bdat", "gz", "bz2", "xz", "zst", "zip"}


def on_terminal() -> bool:
    return results().isatty()


def emit_line(text: str) -> None:
    _write(f"{text}\n", None)


def emit_json(value: object, file: Path | None = None) -> None:
    _write(json.dumps(value, indent=2, allow_nan=False, default=str) + "\n", file)


def emit(context: typer.Context, frame: pd.DataFrame, file: Path | None = None) -> None:
    suffix = "" if file is None else file.suffix.lower()
    if wants_json(context) or suffix == ".json":
        emit_json(to_records(frame), file)
    elif file is None and on_terminal():
        print_table(frame)
    else:
        _write(to_csv(frame, "\t" if suffix == ".tsv" else ","), file)


def emit_row(context: typer.Context, row: Mapping[str, object]) -> None:
    """Emit a result that is one record."""
    import pandas as pd

    if wants_json(context):
        emit_json(row)
    else:
        emit(context, pd.DataFrame([row]))


def emit_fields(context: typer.Context, pairs: Sequence[tuple[str, str]]) -> None:
    """Emit a description, as labels and their values."""
    import pandas as pd

    shown = [(printable(label), printable(value)) for label, value in pairs]
    if on_terminal():
        emit_line("\n".join(fields(shown, shutil.get_terminal_size().columns)))
    else:
        emit(context, pd.DataFrame(shown, columns=["field", "value"]))


@contextmanager
def destination(output: Path | None, inputs: Sequence[Path] = ()) -> Iterator[Path | None]:
    """Give the file to emit a table to, or None for stdout."""
    if output is not None and output.suffix.lower().removeprefix(".") in OTHER_FORMATS:
        raise InputError(
            f"This result is a table of text, so it cannot be written as {output.name}.",
            "End the name with .csv, which Excel opens, or with .tsv or .json.",
        )
    with output_file(output, inputs) as draft:
        yield draft


@contextmanager
def output_file(output: Path | None, inputs: Sequence[Path]) -> Iterator[Path | None]:
    """Give the draft of an output, if one was asked for. It may not be one of the inputs."""
    if output is None:
        yield None
        return
    check_not_input(output, inputs)
    with replacing(output) as draft:
        yield draft


def check_not_input(output: Path, inputs: Sequence[Path]) -> None:
    """An input may be a folder of files."""
    target = output.resolve()
    for path in map(Path.resolve, inputs):
        if target == path or (target.parent == path and target.exists()):
            raise InputError(f"{output} is also an input, and would be lost.", "Write elsewhere.")


def check_apart(first: Path | None, second: Path | None) -> None:
    if first and second and first.resolve() == second.resolve():
        raise InputError(f"{first} is named for two outputs.", "Give each a file of its own.")


def _write(text: str, file: Path | None) -> None:
    if file is not None:
        file.write_text(text, encoding="utf-8", newline="")
        return
    try:
        print(text, end="", file=results(), flush=True)
    except BrokenPipeError:
        # The reader has had enough, and Typer ends quietly.
        raise
    except OSError as error:
        # Or Python would try to flush it again as it exits.
        with suppress(OSError):
            results().close()
        cause = f"The command has run, but its results cannot be written: {error.strerror}."
        raise InputError(cause, "Send them to another place.") from None


def print_table(frame: pd.DataFrame, title: str = "", stderr: bool = False) -> None:
    lines = lay_out(frame, shutil.get_terminal_size().columns)
    heading = ["", printable(title)] if title else []
    text = "\n".join([*heading, *lines])
    if stderr:
        print(text, file=sys.stderr)
    else:
        emit_line(text)
