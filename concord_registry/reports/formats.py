"""Values as people read them."""

import math
import re
from collections.abc import Iterable

NOTHING = "\N{EN DASH}"


def readable(value: object) -> str:
    """Give four significant digits, whole numbers in full, and a dash for what is missing."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return NOTHING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        whole = 1000 <= abs(value) < 1e9
        return f"{value:.0f}" if whole else f"{value + 0.0:.4g}"
    return str(value)


def file_stems(titles: Iterable[str]) -> list[str]:
    """Make names that are safe on any system, and all different."""
    stems: list[str] = []
    for title in titles:
        name = stem = re.sub(r"[^a-z0-9]+", "-", title.lower())[:60].strip("-") or "untitled"
        copy = 1
        while name in stems:
            copy += 1
            name = f"{stem}-{copy}"
        stems.append(name)
    return stems
