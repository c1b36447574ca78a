"""What plugins add: methods and commands."""

from pathlib import Path
from typing import Any

import pandas as pd

from concord_contracts.diagnostics import Diagnostic
from concord_contracts.errors import RefusedError
from concord_contracts.method import Method
from concord_contracts.progress import log, track
from concord_registry.plugins import Offer
from concord_registry.registry.base import Base
from concord_registry.store.store import PathLike


class Extending(Base):
    def methods(self, name: str | None = None) -> list[dict[str, Any]]:
        """Describe the installed methods, or one of them."""
        plugins = self._context.plugins
        offers = (
            [plugins.method(name)] if name else [o for g in plugins.methods.values() for o in g]
        )
        # Gathering the rest brings their faults to light too.
        _ = plugins.commands, plugins.readers
        for problem in plugins.problems:
            log.warning(problem)
        return [_describe(offer) for offer in offers]

    def plugin_new(self, folder: PathLike) -> list[Path]:
        """Write an installable package with a working method, named after its new folder."""
        from concord_registry.plugin_host.scaffold import write_plugin

        return write_plugin(Path(folder), self._context.plugins)

    def plugin_check(self, method: str) -> pd.DataFrame:
        """Run the conformance checks: a row for each, with any `cause` and `remedy`."""
        from concord_contracts.conformance import CHECKS, Subject
        from concord_stats.resampling import one_thread

        subject, rows = Subject(self._context.plugins.method(method).item), []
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

    def run(self, command: str, /, *arguments: Any, **options: Any) -> list[Diagnostic]:
        """Run a plugin's command, such as `doses`, and give its tables and curves."""
        from concord_registry.plugin_host.host import run_command

        chosen = self._context.plugins.command(command).item
        return run_command(self._context, chosen, arguments, options)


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
