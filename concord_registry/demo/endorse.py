"""The demo's endorse part."""

from concord_registry.demo.stage import Stage


def tell(stage: Stage) -> None:
    pass
