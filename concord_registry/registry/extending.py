"""What plugins add: methods and commands."""

from typing import Any

from concord_contracts.diagnostics import Diagnostic
from concord_contracts.method import Method
from concord_contracts.progress import log
from concord_registry.plugins import Offer
from concord_registry.registry.base import Base


class Extending(Base):
    def methods(self, name: str | None = None) -> list[dict[str, Any]]:
        """Describe the installed methods, or one of them."""
        plugins = self._plugins
        offers = (
            [plugins.method(name)] if name else [o for g in plugins.methods.values() for o in g]
        )
        for problem in plugins.problems:
            log.warning(problem)
        return [_describe(offer) for offer in offers]

    def run(self, command: str, /, *arguments: Any, **options: Any) -> list[Diagnostic]:
        """Run a plugin's command, such as `doses`, and give its tables and curves."""
        from concord_registry.hosting import run_command

        chosen = self._plugins.command(command).item
        return run_command(self._store, self._plugins, self._scorers, chosen, arguments, options)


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
