"""Describes the installed methods, and runs the conformance checks on one."""

from typing import Any

import pandas as pd

from concord_contracts.errors import RefusedError
from concord_contracts.method import Method
from concord_contracts.progress import log, track
from concord_registry.plugins import Offer, Plugins


def describe_methods(plugins: Plugins, name: str | None) -> list[dict[str, Any]]:
    if name:
        offers = [plugins.method(name)]
    else:
        offers = [offer for group in plugins.methods.values() for offer in group]
    # Calling the other hooks adds their faults to `problems`.
    _ = plugins.commands, plugins.readers
    for problem in plugins.problems:
        log.warning(problem)
    return [_describe(offer) for offer in offers]


def check_method(plugins: Plugins, method: str) -> pd.DataFrame:
    from concord_contracts.conformance import CHECKS, Subject
    from concord_stats.resampling import one_thread

    subject, rows = Subject(plugins.method(method).item), []
    for name, check in track(CHECKS.items(), len(CHECKS), "Checking"):
        try:
            with one_thread():
                check(subject)
            rows.append((name, True, "", ""))
        except RefusedError as error:
            rows.append((name, False, error.cause, error.remedy))
            if len(rows) == 1:
                # Every other check needs a fit that scores.
                break
    return pd.DataFrame(rows, columns=["check", "passed", "cause", "remedy"])


def _describe(offer: Offer[Method]) -> dict[str, Any]:
    spec = offer.item.spec
    return {
        "name": spec.name,
        "summary": spec.summary,
        "outcomes": list(spec.training),
        "input": spec.input,
        "meaning": str(spec.meaning),
        "plugin": f"{offer.distribution} {offer.version}",
        "params": [
            {
                "name": name,
                "required": field.is_required(),
                "default": None
                if field.is_required()
                else field.get_default(call_default_factory=True),
                "description": field.description or "",
            }
            for name, field in spec.params.model_fields.items()
        ],
    }
