"""The demo's combination part."""

from concord_registry.demo.stage import Stage


def tell(stage: Stage) -> None:
    pass
