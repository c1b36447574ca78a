"""The templates and their stylesheet."""

import re
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from concord_contracts.diagnostics import Table
from concord_registry.reports.formats import readable


@cache
def stylesheet() -> Markup:
    """Give the CSS. Its rules reach only what is inside an element of class `report`."""
    return Markup((files(__package__) / "templates" / "report.css").read_text(encoding="utf-8"))


def render(template: str, **values: object) -> Markup:
    return Markup(environment().get_template(template).render(values))


@cache
def environment() -> Environment:
    """Other pages may `overlay` this, to use the macros in parts.html."""
    made = Environment(
        loader=PackageLoader("concord_registry.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters.update(readable=readable, alignments=_alignments)
    made.tests["digest"] = lambda value: bool(
        re.fullmatch(r"(SHA256:\S+|[0-9a-f]{32,})", str(value))
    )
    made.globals["stylesheet"] = stylesheet
    return made


def _alignments(table: Table) -> list[str]:
    """Give each column's class. Long text may break anywhere, so that no table is clipped."""
    classes = []
    for position in range(len(table.columns)):
        cells = [row[position] for row in table.rows if row[position] is not None]
        if cells and all(type(cell) in (int, float) for cell in cells):
            classes.append("number")
        elif any(len(word) > 22 for cell in cells for word in str(cell).split()):
            classes.append("long")
        else:
            classes.append("text" if any(len(str(cell)) > 22 for cell in cells) else "short")
    return classes
