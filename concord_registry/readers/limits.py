"""The limits on a file's size, and the refusals that every format shares."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from concord_contracts.errors import ConcordError, InputError, quoted, some

MOST_ROWS = 1_000_000
MOST_LONG_ROWS = 25_000_000
MOST_COLUMNS = 1_000_000
MOST_CELLS = 5_000_000_000
LONGEST_LINE = 32_000_000
LONGEST_SAMPLE_ID = 200
MOST_EXPANSION = 250
ALWAYS_EXPANDED = 16_000_000


def past_limit(name: str, what: str) -> InputError:
    return InputError(
        f"{name} is past Concord's limits: it has {what}.",
        "Check that it is the right file, or split it.",
    )


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(ALWAYS_EXPANDED, MOST_EXPANSION * packed):
        raise past_limit(name, f"over {MOST_EXPANSION} times its size once decompressed")


def check_sample_ids(name: str, samples: Iterable[str]) -> None:
    if long := next((sample for sample in samples if len(sample) > LONGEST_SAMPLE_ID), None):
        raise InputError(
            f"{name} has a sample id of {len(long):,} characters: {some([long[:100]])}.",
            f"Use at most {LONGEST_SAMPLE_ID}.",
        )


def not_text(name: str) -> InputError:
    return InputError(
        f"{name} is not text in UTF-8, UTF-16 or Windows-1252, nor any other format that Concord "
        "reads.",
        "Save it as UTF-8 (in Excel, 'CSV UTF-8'), or as an Excel workbook.",
    )


def damaged(name: str, why: object) -> InputError:
    return InputError(
        f"{name} is truncated or damaged: {quoted(why).rstrip('.')[:300]}.",
        "Copy or export it again.",
    )


@contextmanager
def parsed_by_library(name: str) -> Iterator[None]:
    """Blame the file for whatever another package raises on it. Keep Concord's parsing outside."""
    try:
        yield
    except (ConcordError, MemoryError):
        raise
    except Exception as error:
        raise damaged(name, error) from error
