"""Describes the installed methods, and runs the conformance checks on a method or a transform."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import pandas as pd

from concord_contracts.errors import RefusedError
from concord_contracts.method import Method
from concord_contracts.progress import log, track
from concord_registry.plugins import Offer, Plugins

T = TypeVar("T")


def describe_methods(plugins: Plugins, name: str | None) -> list[dict[str, Any]]:
    if name:
        offers = [plugins.method(name)]
    else:
        offers = [offer for group in plugins.methods.values() for offer in group]
    # Calling the other hooks adds their faults to `problems`.
    _ = plugins.commands, plugins.readers, plugins.transforms
    for problem in plugins.problems:
        log.warning(problem)
    return [_describe(offer) for offer in offers]


def check_method(plugins: Plugins, method: str) -> pd.DataFrame:
    from concord_contracts.conformance import CHECKS, Subject
    from concord_contracts.transform_checks import TRANSFORM_CHECKS, TransformSubject

    if method in plugins.transforms and method not in plugins.methods:
        return _run_checks(TRANSFORM_CHECKS, TransformSubject(plugins.transform(method).item))
    return _run_checks(CHECKS, Subject(plugins.method(method).item))


def _run_checks(checks: Mapping[str, Callable[[T], None]], subject: T) -> pd.DataFrame:
    from concord_stats.resampling import one_thread

    rows = []
    for name, check in track(checks.items(), len(checks), "Checking"):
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
