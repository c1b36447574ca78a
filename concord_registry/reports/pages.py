"""The templates and their stylesheet."""

import re
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from concord_registry.reports.formats import readable
from concord_registry.reports.tables import blocks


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
    made.filters.update(readable=readable, blocks=blocks)
    made.tests["digest"] = lambda value: bool(
        re.fullmatch(r"(SHA256:\S+|[0-9a-f]{32,})", str(value))
    )
    made.globals["stylesheet"] = stylesheet
    return made
