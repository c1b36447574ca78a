"""Versions, and how a reference such as NAME or NAME:3 finds one."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from concord_contracts.errors import InputError, NotFoundError, StateError, some, suggest
from concord_registry.store.ledger import Entry

NAME = r"[A-Za-z0-9][A-Za-z0-9._+-]{0,99}"


@dataclass(frozen=True)
class Version:
    """A signature under a name and number. `history` has its registration, then its signings."""

    name: str
    number: int
    digest: str
    state: Literal["draft", "locked", "retired"]
    history: tuple[Entry, ...]

    @property
    def ref(self) -> str:
        return f"{self.name}:{self.number}"

    @property
    def registration(self) -> Entry:
        return self.history[0]

    @property
    def parent(self) -> str | None:
        parent: str | None = self.registration.data["parent"]
        return parent

    @property
    def embeds(self) -> list[str]:
        """The versions that a combination was built from, at any depth."""
        embeds: list[str] = self.registration.data["embeds"]
        return embeds


def check_name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise InputError(
            f"'{name}' cannot name a signature.",
            "Use up to 100 letters, digits, '.', '_', '+' and '-'; start with a letter or digit.",
        )
    return name


def resolve(versions: Collection[Version], ref: str, digest: str | None = None) -> Version:
    """Find NAME:NUMBER; or for NAME the version with `digest`, the one locked, or the newest."""
    name, colon, number = ref.partition(":")
    named = sorted((v for v in versions if v.name == name), key=lambda version: version.number)
    if not named:
        remedy = suggest(name, {v.name for v in versions}) if versions else "Train one first."
        raise NotFoundError(f"This store has no signature '{name}'.", remedy)
    if colon:
        if found := [version for version in named if str(version.number) == number]:
            return found[0]
        raise NotFoundError(
            f"'{name}' has no version '{number}'.", f"It has {some((v.ref for v in named), 12)}."
        )
    if pinned := [version for version in named if version.digest == digest]:
        return pinned[0]
    locked = [version for version in named if version.state == "locked"]
    if len(locked) > 1:
        raise StateError(
            f"Several versions of '{name}' are locked: {some(v.ref for v in locked)}.",
            "Name the one that you mean, or retire the others.",
        )
    return (locked or named)[-1]
