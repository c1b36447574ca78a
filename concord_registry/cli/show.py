"""Commands that read signatures."""

from collections.abc import Iterator
from typing import Any

import typer

from concord_contracts.errors import some
from concord_registry.cli.options import Json, Ref, registry, wants_json
from concord_registry.cli.output import emit, emit_fields, emit_json

app = typer.Typer()


@app.command("list")
def list_versions(context: typer.Context, as_json: Json = False) -> None:
    """List every version and its state."""
    emit(context, registry(context).list())


@app.command()
def show(context: typer.Context, ref: Ref, as_json: Json = False) -> None:
    """Describe a version."""
    card = registry(context).show(ref)
    if wants_json(context):
        emit_json(card)
    else:
        emit_fields(context, [(label, str(value)) for label, value in _lines(card)])


def _lines(card: dict[str, Any]) -> Iterator[tuple[str, object]]:
    from concord_contracts.method import Thresholds
    from concord_registry.access.approval import describe_validation
    from concord_registry.signatures.card import heaviest, when

    weights, provenance = card["weights"], card["provenance"]
    yield "version", f"{card['name']}:{card['version']}"
    yield "state", card["state"] + (f", but stopped: {card['stopped']}" if card["stopped"] else "")
    yield from ((key.replace("_", " "), card[key]) for key in ("digest", "intended_use"))
    yield "method", f"{card['method']}, from {card['plugin']}"
    if card["parent"]:
        yield "parent", f"{card['parent']}, by {provenance['origin']}"
    yield "score", card["meaning"]
    yield "calls", Thresholds(**card["thresholds"])
    yield "input", card["input"]
    yield "weighted", f"{len(weights):,}: {some(heaviest(weights), 8)}"
    yield "reference", f"{card['reference']['samples']:,} samples"
    yield from (("component", f"{c['name']} {c['digest'][:12]}") for c in card["components"])
    for metric in card["metrics"]:
        yield (
            "training",
            f"{metric['name']} {metric['value']:.3g} ({metric['basis']}) {metric['note']}",
        )
    yield "validations", len(card["validations"])
    for look in card["validations"]:
        yield "validation", describe_validation(look, look["entry"])
    if others := card["other_validations"]:
        yield "other versions", f"{len(others)} validation(s)"
    yield from (("caution", caution) for caution in card["cautions"])
    yield "libraries", ", ".join(f"{name} {v}" for name, v in provenance["libraries"].items())
    for event in card["history"]:
        who = event["person"] + " in another store" * event["imported"]
        yield (
            event["action"],
            f"{when(event['time'])} by {who}: {event['reason']}".removesuffix(": "),
        )
        yield from (("accepted", caution) for caution in event["accepted_cautions"])
