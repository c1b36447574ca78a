"""A figure as the bytes of a file, or as SVG inside a page."""

import hashlib
import io
import re
from typing import Literal, TypeAlias

from markupsafe import Markup
from matplotlib.figure import Figure

ImageFormat: TypeAlias = Literal["svg", "png"]

DPI = 200
MOVABLE = "movable"
"""The `gid` of the one artist that `shifted` moves."""


def image(figure: Figure, format: ImageFormat) -> bytes:
    buffer = io.BytesIO()
    unstamped = dict.fromkeys(["Creator", "Date", "Format", "Type"]) if format == "svg" else None
    figure.savefig(buffer, format=format, dpi=DPI, metadata=unstamped)
    return buffer.getvalue()


def inline(figure: Figure, label: str) -> Markup:
    """Give an `<svg>` element that can share a page with others.

    matplotlib's style rule would apply to the whole page, and its ids are either random or the
    same in every figure. Ids are renamed after the content, so a report is reproducible.
    """
    svg = image(figure, "svg").decode()
    svg = re.sub(r"<!--.*?-->|<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.S)
    svg = svg.replace(f' id="{MOVABLE}"', f' class="{MOVABLE}"')
    names = {name: n for n, name in enumerate(re.findall(r' id="([^"]+)"', svg))}
    pattern = re.compile(r'( id="|href="#|url\(#)([^")]+)')
    prefix = hashlib.sha256((label + pattern.sub("", svg)).encode()).hexdigest()[:6]
    svg = pattern.sub(lambda found: f"{found[1]}p{prefix}-{names.get(found[2])}", svg)
    svg = re.sub(r"\s+", " ", svg)
    return Markup('<svg role="img" aria-label="{}"').format(label) + Markup(svg[len("<svg") :])


def shifted(svg: Markup, inches: float) -> Markup:
    """Move an inline figure's `MOVABLE` artist to the right."""
    tag = f'<g class="{MOVABLE}"'
    return Markup(str(svg).replace(tag, f'{tag} transform="translate({72 * inches:.6f})"'))
