"""Random allocation: the random numbers that a seed gives, and the draw that uses them.

Everything here is pure, and docs/randomisation.md specifies it for outside verifiers. Recorded
trials are checked against it, so no result of it may ever change.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any

from concord_registry.identity import folded

SIMPLE, BLOCKS, MINIMISATION = range(3)
METHODS = {"simple": SIMPLE, "blocks": BLOCKS, "minimisation": MINIMISATION}


def commitment(seed: str) -> str:
    """Return the hash of a seed, which is signed when the trial opens."""
    return hashlib.sha256(seed.encode()).hexdigest()


def random_numbers(seed: str, number: int) -> tuple[float, float]:
    """Return the two numbers, each from 0 to below 1, of the trial's draw with this number."""
    digest = hashlib.sha256(f"{seed}:draw:{number}".encode()).digest()
    return int.from_bytes(digest[:4], "big") / 2**32, int.from_bytes(digest[4:8], "big") / 2**32


def draw_order(seed: str, subjects: Iterable[str]) -> list[str]:
    """Sort one run's subjects into the order of their draws, which its sender cannot choose."""
    return sorted(
        subjects,
        key=lambda subject: hashlib.sha256(f"{seed}:order:{folded(subject)}".encode()).digest(),
    )


def draw(
    method: int,
    slots: int,
    sizes: Any,
    probability: float,
    counts: Any,
    rows: Any,
    first: float,
    second: float,
) -> int:
    """Draw one of several equally likely slots, and update the counts.

    A ratio of 2:1 is three slots, two of which have the same arm. Minimisation then keeps the
    ratio at every draw (Kuznetsova and Tymofyeyev, Statistics in Medicine 2012; 31:701).

    Assignment runs this function as plain Python on lists, and simulation compiles it with numba
    and passes arrays. So it must use only what numba supports, and call no other function.

    Args:
        method: `SIMPLE`, `BLOCKS` or `MINIMISATION`.
        slots: The sum of the group's ratios.
        sizes: The block sizes, each a multiple of `slots`.
        probability: The chance that minimisation takes the slot that it prefers.
        counts: Rows of `slots` whole numbers, laid end to end, which start at zero. For blocks, a
            row has the places left in a stratum's block. For minimisation, it has the subjects
            so far at one level of one factor.
        rows: Where each of the subject's rows starts in `counts`.
        first: A random number from 0 to below 1.
        second: Another.

    Returns:
        The slot, counted from 0.
    """
    if method == SIMPLE:
        return int(second * slots)

    if method == BLOCKS:
        row = rows[0]
        left = 0
        for slot in range(slots):
            left += counts[row + slot]
        if left == 0:
            left = sizes[int(first * len(sizes))]
            for slot in range(slots):
                counts[row + slot] = left // slots
        place = int(second * left)
        chosen = 0
        passed = 0
        for slot in range(slots - 1):
            passed += counts[row + slot]
            chosen += place >= passed
        counts[row + chosen] -= 1
        return chosen

    # The slot with the fewest like subjects is the one that minimises Pocock and Simon's variance.
    fewest = 0
    ties = 0
    for slot in range(slots):
        total = 0
        for row in rows:
            total += counts[row + slot]
        if ties == 0 or total < fewest:
            fewest, ties = total, 1
        elif total == fewest:
            ties += 1
    tie, other = divmod(int(first * (ties * (slots - 1))), slots - 1)
    chosen = -1
    while tie >= 0:
        chosen += 1
        total = 0
        for row in rows:
            total += counts[row + chosen]
        tie -= total == fewest
    if second >= probability:
        chosen = other if other < chosen else other + 1
    for row in rows:
        counts[row + chosen] += 1
    return chosen
