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
| `CONCORD_TODAY` | today's date, to confirm [the clock](store.md#the-clock) of an idle store |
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

Each command is one call. A table may be a path, a DataFrame or an AnnData. A `ref` is `NAME` or
`NAME:VERSION`, and a `reason` goes into the ledger. Messages go to the logger `concord`.

Errors are in `concord_contracts.errors`. Each has a `cause`, a `remedy`, and the offending `values`
that they quote. Any call may raise these; a call's entry gives only what is particular to it.

| error | means |
|---|---|
| `InputError` | a file or an argument cannot be used |
| `NotFoundError` | there is no such store, version, trial or method |
| `NotAllowedError` | you lack the role |
| `StateError` | the present state does not allow it |
| `PluginError` | a plugin is missing or broken |
| `StoreError` | the store cannot be reached or written |
| `RefusedError` | the base class of all the above |
| `IntegrityError` | stored data or installed code no longer match the record |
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
    """Give Registry's methods in the order of its source, under its `# --- ` headings."""
    sections = [API]
    parts = re.findall(r"^    # --- (.+)|^    def ([a-z]\w*)", inspect.getsource(Registry), re.M)
    for heading, name in parts:
        sections.append(f"## {heading}\n" if heading else _method(name))
    return "\n".join(sections)


def _method(name):
    call = getattr(Registry, name)
    signature = inspect.signature(call)
    own = [p.replace(annotation=p.empty) for p in list(signature.parameters.values())[1:]]
    returned = re.sub(r"\w+\.", "", signature.return_annotation)
    return (
        f"### {name}\n\n`{name}{inspect.Signature(own)} -> {returned}`\n\n{inspect.getdoc(call)}\n"
    )


PAGES = {"commands.md": commands, "api.md": api}

if __name__ == "__main__":
    for page, make in PAGES.items():
        (DOCS / page).write_text(make())
