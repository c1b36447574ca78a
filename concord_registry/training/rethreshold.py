"""A new threshold is a new signature that names its parent."""

from collections.abc import Sequence

from concord_contracts.errors import InputError
from concord_contracts.method import Scale, Thresholds
from concord_registry.documents import parse
from concord_registry.plugins import Plugins
from concord_registry.signatures.verification import Scorer, seal
from concord_registry.training.draft import Draft
from concord_registry.training.fit import check_cuts


def rethreshold_signature(
    parent: Scorer,
    cuts: Sequence[float],
    calls: Sequence[str] | None,
    scale: Scale | None,
    plugins: Plugins,
) -> Draft:
    """The calls and the scale are the parent's unless given."""
    old = parent.signature
    if calls is None and len(cuts) != len(old.thresholds.cuts):
        raise InputError(
            f"The version has the calls {', '.join(old.thresholds.calls)}, which do not fit "
            f"{len(cuts)} cut(s).",
            f"Name {len(cuts) + 1} calls, lowest first, with --calls.",
        )
    asked = {
        "cuts": cuts,
        "calls": calls or old.thresholds.calls,
        "scale": scale or old.thresholds.scale,
    }
    thresholds = check_cuts(parse(Thresholds, asked, "the new thresholds"), old.meaning)
    if thresholds == old.thresholds:
        raise InputError(f"The version has those thresholds already: {thresholds}.", "Give others.")
    provenance = old.provenance.model_copy(
        update={"origin": "rethreshold", "parent": parent.digest}
    )
    changes = {"thresholds": thresholds, "metrics": [], "provenance": provenance}
    return Draft(seal(old.model_copy(update=changes), plugins))
