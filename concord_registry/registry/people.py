"""People, approval, and carrying versions between stores."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from concord_registry.access import exchange, people
from concord_registry.access.approval import sign
from concord_registry.ledger.state import Person
from concord_registry.ledger.versions import Version
from concord_registry.registry.base import Base
from concord_registry.store.store import PathLike


class People(Base):
    def people_add(
        self, name: str, public_key: PathLike, roles: str | Sequence[str], reason: str = "admitted"
    ) -> Person:
        """As the owner, admit a key, or give it further roles.

        `public_key` is a `.pub` file or its line. The roles are author, approver, operator and
        auditor.
        """
        with self._store.recording_refusal("people add"):
            return people.admit(self._store, name, public_key, _several(roles), reason)

    def people_token(
        self, name: str, roles: str | Sequence[str], days: float = 90, reason: str = "issued"
    ) -> people.Token:
        """As the owner, issue a token for the service. Its `secret` cannot be shown again."""
        with self._store.recording_refusal("people token"):
            return people.issue(self._store, name, _several(roles), days, reason)

    def people_revoke(
        self,
        name: str,
        roles: str | Sequence[str] = (),
        reason: str = "revoked",
        *,
        token: str | None = None,
    ) -> Person:
        """As the owner, withdraw some roles, or all, from a person's key and tokens.

        Their signings stay valid. `token`, a secret or the start of its key, narrows it to that.
        """
        with self._store.recording_refusal("people revoke"):
            return people.revoke(self._store, name, _several(roles), reason, token)

    def people_list(self) -> pd.DataFrame:
        """Give every key and token that was ever admitted, with its roles now."""
        return people.listing(self._store.state())

    def people_key(self) -> str:
        """Give your own public key, for an owner to admit. This needs no store."""
        return self._store.actor.require_signer().public

    def approve(self, ref: str, reason: str, *, accept_cautions: bool = False) -> Version:
        """Verify a version that someone else locked, and sign it as approved.

        A version with a caution, or with no independent validation, raises a `StateError` that
        lists them, unless `accept_cautions` is true. The signing records their text.
        """
        with self._store.recording_refusal("approve", ref=ref):
            version, _ = self._context.load(ref)
            return sign(self._store, "approve", version, reason, accept_cautions=accept_cautions)

    def export(self, ref: str, output: PathLike) -> Version:
        """Write a locked version and its signings to a file that you sign."""
        with self._store.recording_refusal("export", ref=ref):
            return exchange.export_version(self._context, ref, Path(output))

    def import_(
        self, file: PathLike, signer: PathLike, *, name: str | None = None, reason: str = "imported"
    ) -> Version:
        """Verify an exported version against its exporter's public key, and lock it here.

        It keeps its digest, and takes this store's next number under its name, or under `name`.
        """
        with self._store.recording_refusal("import"):
            self._context.require("import a version", "author")
            return exchange.import_version(self._context, Path(file), signer, name, reason)


def _several(roles: str | Sequence[str]) -> Sequence[str]:
    return [roles] if isinstance(roles, str) else roles
