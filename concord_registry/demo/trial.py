"""The demo's trial part: a second person approves, and a laboratory assigns arms."""

from pathlib import Path

from concord_registry.demo.stage import Stage
from concord_registry.store.keys import create_key

PROTOCOL = """\
trial: SIM-1
signature: "simulatin:1"
arms: {sensitive: simulatin, resistant: standard, no-call: standard}
borderline: 0.05
retests: 1
"""
AS_SECOND = "--key keys/second"


def tell(stage: Stage) -> None:
    stage.heading("Have a second key approve the signature, then assign trial arms")
    create_key(Path("keys/second"))
    stage.run("people add second keys/second.pub --role approver --role auditor")
    stage.run(f"{AS_SECOND} approve simulatin:1 --reason 'validation reviewed'")
    stage.write("sim-1.protocol.yaml", PROTOCOL)
    stage.run(f"{AS_SECOND} trial open sim-1.protocol.yaml")
    stage.run("trial assign SIM-1 simulated/validation.csv -o assignments.csv")
    stage.run(f"{AS_SECOND} trial correct SIM-1 NEW-007 --void --reason 'enrolled in error'")
    stage.run("trial status SIM-1 --report sim-1.html")
