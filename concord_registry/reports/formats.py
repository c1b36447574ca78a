"""Values as people read them."""

import math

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
