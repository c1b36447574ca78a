"""The demo's last part: prove what was done."""

from pathlib import Path

from concord_registry.demo.stage import Stage
from concord_registry.demo.trial import AS_SECOND
from concord_registry.store.keys import load_key


def tell(stage: Stage) -> None:
    stage.heading("Prove it: trace a subject, verify the store, and hand over a bundle")
    stage.run("list")
    stage.run(f"{AS_SECOND} trial close SIM-1 --reason 'accrual complete'")
    stage.run(f"{AS_SECOND} audit log --subject NEW-007")
    stage.run(f"{AS_SECOND} audit checkpoint -o checkpoint.json")
    stage.run("audit verify --checkpoint checkpoint.json")
    stage.run(f"{AS_SECOND} audit export --trial SIM-1 -o sim-1.zip")
    Path("keys/owner.pub").write_text(load_key().public + "\n")
    stage.run("audit verify-bundle sim-1.zip --owner-key keys/owner.pub")
