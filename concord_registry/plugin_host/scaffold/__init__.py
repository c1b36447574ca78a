"""`concord plugin new`: a package for a method author to start from."""

import re
from importlib.resources import files
from pathlib import Path

from jinja2 import StrictUndefined, Template

from concord_contracts.errors import InputError
from concord_contracts.hooks import CONTRACT
from concord_contracts.simulation import write_cohorts
from concord_registry.plugins import Plugins

# Each template, and where it goes.
LAYOUT = {
    "README.md": "README.md",
    "pyproject.toml": "pyproject.toml",
    "study.yaml": "study.yaml",
    "plugin.py": "src/{package}/__init__.py",
    "method.py": "src/{package}/method.py",
    "test_method.py": "tests/test_method.py",
}


def write_plugin(folder: Path, plugins: Plugins) -> list[Path]:
    """Fill the templates, with names taken from the folder's, and add simulated cohorts."""
    words = re.findall(r"[a-z0-9]+", folder.resolve().name.lower())
    words = words[1:] if words[:1] == ["concord"] else words
    name, package = "-".join(words), "_".join(["concord", *words, "plugin"])
    if not name[:1].isalpha() or name in plugins.methods:
        raise InputError(
            f"The method's name, '{name}', is taken or does not start with a letter.",
            "Choose another folder, such as my-method.",
        )
    names = {
        "name": name,
        "package": package,
        "distribution": package.replace("_", "-"),
        "method": "".join(map(str.capitalize, words)) + "Method",
        "contract": CONTRACT,
    }
    try:
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty.", "Give a new folder.")
        for template, place in LAYOUT.items():
            text = (files(__name__) / "template" / f"{template}.jinja").read_text()
            file = folder / place.format(**names)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(
                Template(text, undefined=StrictUndefined, keep_trailing_newline=True).render(names)
            )
        write_cohorts(folder / "simulated")
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}.", "Give another folder."
        ) from None
    return sorted(path for path in folder.rglob("*") if path.is_file())
