"""Locked scoring: verify the version, score, and record before any result leaves."""

from concord_registry.scoring.batches import (
    SHORTEST_DIGEST,
    Batch,
    Scorers,
    check_expected,
    numbers,
    pack_results,
    several,
)

__all__ = [
    "SHORTEST_DIGEST",
    "Batch",
    "Scorers",
    "check_expected",
    "numbers",
    "pack_results",
    "several",
]
