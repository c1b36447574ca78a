"""Short texts for times and validations, shared by pages, the console and the command line."""

from collections.abc import Mapping
from typing import Any

STATISTICS = {
    "auc": "AUC",
    "c_index": "C-index",
    "spearman": "Spearman",
    "response_by_call": "Chi-square between calls",
    "log_rank": "Log-rank chi-square between calls",
    "activity_by_call": "Kruskal-Wallis H between calls",
}


def statistic(headline: Mapping[str, Any]) -> str:
    """Word a validation's main figure."""
    name = STATISTICS.get(headline["name"], headline["name"])
    estimate, low, high = (headline[key] for key in ("estimate", "low", "high"))
    if estimate is None:
        return f"{name} not computable"
    interval = "" if low is None or high is None else f" ({low:.3f} to {high:.3f})"
    return f"{name} {estimate:.3f}{interval}"


def with_interval(figure: Mapping[str, float | None]) -> str:
    """Word a `value` with its `low` and `high`, if it has them."""
    value, low, high = (figure[key] for key in ("value", "low", "high"))
    ends = "" if low is None or high is None else f" ({low:.3g} to {high:.3g})"
    return f"{value:.3g}{ends}"


def population(look: Mapping[str, Any]) -> str:
    """Word a validation's cohort, so that a subgroup does not pass for the whole."""
    columns = ", ".join(look["selected_by"])
    return f"{look['source']}{f', selected by {columns}' if columns else ''}"


def when(time: str) -> str:
    """Word a ledger's time."""
    return f"{time[:10]} {time[11:16]} UTC"
