"""The demo's last part: prove what was done."""

from concord_registry.demo.stage import Stage


def tell(stage: Stage) -> None:
    stage.heading("Verify the store")
    stage.run("list")
    stage.run("audit verify")
