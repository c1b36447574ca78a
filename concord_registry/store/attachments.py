"""The objects of an entry that holds results: the results, the inputs, then any attachments.

The entry's data name its `attachments` in order. They hold what was derived from patients'
values, and text that may name a patient. Neither goes in the body.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from concord_registry.ledger.entry import Entry


def inputs(data: Mapping[str, Any], objects: Sequence[str]) -> list[str]:
    """Give the digests of the input values, from an entry's data and objects."""
    return list(objects[1 : len(objects) - len(data.get("attachments", ()))])


def attachment(entry: Entry, name: str) -> str | None:
    """Give the digest of the entry's attachment of this name, if it has one."""
    names = entry.data.get("attachments", ())
    return entry.content["objects"][names.index(name) - len(names)] if name in names else None
