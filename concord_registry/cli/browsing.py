"""Commands that read signatures."""

from collections.abc import Iterator
from typing import Any

import typer

from concord_contracts.errors import some
from concord_registry.cli.messages import printable
from concord_registry.cli.options import Json, Ref, registry, wants_json
from concord_registry.cli.output import emit, emit_json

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
        import pandas as pd

        emit(
            context,
            pd.DataFrame([(k, printable(v)) for k, v in _lines(card)], columns=["field", "value"]),
        )


def _lines(card: dict[str, Any]) -> Iterator[tuple[str, object]]:
    from concord_contracts.method import Thresholds

    weights, provenance = card["weights"], card["provenance"]
    heaviest = sorted(weights, key=lambda feature: -abs(weights[feature]))
    yield "version", f"{card['name']}:{card['version']}"
    yield from ((key.replace("_", " "), card[key]) for key in ("state", "digest", "intended_use"))
    yield "method", f"{card['method']}, from {card['plugin']}"
    if card["parent"]:
        yield "parent", f"{card['parent']}, by {provenance['origin']}"
    yield "score", card["meaning"]
    yield "calls", Thresholds(**card["thresholds"])
    yield "features", f"{len(card['features']):,} read, and {card['sentinels']} sentinels"
    yield "weighted", f"{len(weights):,}: {some(heaviest, 8)}"
    yield "input", ", ".join(["mapped"] * card["mapped"] + [card["transform"] or "no transform"])
    yield "reference", f"{card['reference']['samples']} samples"
    yield from (("component", f"{c['name']} {c['digest']}") for c in card["components"])
    for metric in card["metrics"]:
        yield metric["name"], f"{metric['value']:.3g} ({metric['basis']}) {metric['note']}"
    yield from (("caution", caution) for caution in card["cautions"])
    yield "libraries", ", ".join(f"{name} {v}" for name, v in provenance["libraries"].items())
    for event in card["history"]:
        yield (
            event["action"],
            f"{event['time']} by {event['person']}: {event['reason']}".removesuffix(": "),
        )
