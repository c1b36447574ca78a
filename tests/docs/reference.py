"""Makes the reference pages from the code. `python -m tests.docs.reference` rewrites them."""

import inspect
import re
from pathlib import Path

import typer

from concord_registry import Registry
from concord_registry.cli.app import build

DOCS = Path(__file__).parents[2] / "docs"

COMMANDS = """\
# Commands

`--store FOLDER` and `--key FILE` come before the command. `REF` is `NAME` or `NAME:VERSION`.

Results go to stdout: a table on a terminal, CSV in a pipe, and JSON with `--json`. Messages and
progress go to stderr.

| exit | means |
|---|---|
| 0 | done, no-calls included |
| 2 | refused, with the cause and the remedy |
| 3 | integrity failure |

| variable | sets |
|---|---|
| `CONCORD_STORE` | the [store](store.md)'s folder; default `./registry_store` |
| `CONCORD_KEY`, `CONCORD_KEY_PASSPHRASE` | your signing key, and its passphrase |
| `CONCORD_JOBS` | how many cores to use; default all |
| `CONCORD_DATABASE_URL`, `CONCORD_MLFLOW_URI` | [shared servers](deployment.md) |
| `CONCORD_DASK_SCHEDULER` | a [cluster](deployment.md) for resampling |
| `CONCORD_DEBUG` | 1 shows an error's traceback |
"""

API = """\
# Python API

```python
from concord_registry import Registry

registry = Registry("registry_store")  # and key=PATH
```

Each command is one call. A table may be a path, a DataFrame or an AnnData. Refusals raise
`concord_contracts.errors.RefusedError`, and integrity failures `IntegrityError`; both have a
`cause` and a `remedy`. Messages go to the logger `concord`.
"""


def commands():
    return "\n".join([COMMANDS, *_sections(typer.main.get_command(build()), "concord")])


def _sections(group, path):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _sections(command, f"{path} {name}")
            continue
        own = [p for p in command.params if p.name != "as_json"]
        needed = [_spelt(p) for p in own if p.required]
        rows = [f"| `{_spelt(p)}` | {_described(p)} |" for p in own]
        table = "\n".join(["", "| | |", "|---|---|", *rows, ""]) if rows else ""
        usage = " ".join([path, name, *needed])
        yield f"## {path} {name}\n\n`{usage}`\n\n{inspect.cleandoc(command.help)}\n{table}"


def _spelt(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    value = "" if parameter.is_flag else parameter.metavar or parameter.name.split("_")[-1].upper()
    return f"{min(parameter.opts, key=len)} {value}".strip()


def _described(parameter):
    default = getattr(parameter.default, "value", parameter.default)
    shown = (
        isinstance(default, str | int | float) and not isinstance(default, bool) and default != ""
    )
    text = f"{parameter.help or ''}{f' Default: {default}.' if shown else ''}"
    return " ".join(text.split()).replace("|", "\\|")


def api():
    sections = [API]
    for part in Registry.__mro__:
        for name, call in vars(part).items():
            if inspect.isfunction(call) and not name.startswith("_"):
                own = list(inspect.signature(call).parameters.values())[1:]
                bare = inspect.Signature([p.replace(annotation=p.empty) for p in own])
                signature = re.sub(r"\w*Path\(", "Path(", str(bare))
                sections.append(f"## {name}\n\n`{name}{signature}`\n\n{inspect.getdoc(call)}\n")
    return "\n".join(sections)


PAGES = {"commands.md": commands, "api.md": api}

if __name__ == "__main__":
    for page, make in PAGES.items():
        (DOCS / page).write_text(make())
