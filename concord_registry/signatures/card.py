"""What people want to know of a signature, as plain data."""

from typing import Any

import numpy as np

from concord_registry.signatures.document import Signature
from concord_registry.signatures.limits import blind_spots


def cautions(signature: Signature) -> list[str]:
    """The method's cautions and QC's blind spots, with those of any component."""
    quality = signature.reference.quality
    found = [*signature.cautions, *(blind_spots(quality) if quality else [])]
    for part in signature.components:
        found += [f"{part.name}: {c}" for c in cautions(Signature.model_validate(part.document))]
    return found


def describe(signature: Signature) -> dict[str, Any]:
    panel, reference = signature.panel, signature.reference
    quartiles = np.quantile(reference.scores, [0, 0.25, 0.5, 0.75, 1]).tolist()
    quality = reference.quality
    return {
        "method": signature.method.name,
        "plugin": f"{signature.method.distribution} {signature.method.version}",
        "intended_use": signature.intended_use,
        "meaning": str(signature.meaning),
        "favourable": signature.meaning.favourable,
        "thresholds": signature.thresholds.model_dump(),
        "features": panel.features,
        "weights": signature.weights,
        "sentinels": len(panel.sentinels),
        "mapped": bool(panel.sources),
        "transform": panel.transform,
        "max_missing": signature.max_missing,
        "reference": {
            "samples": reference.samples,
            "score_quartiles": quartiles,
            "quality": None if quality is None else quality.model_dump(exclude={"structure"}),
        },
        "components": [{"name": c.name, "digest": c.digest} for c in signature.components],
        "metrics": [metric.model_dump() for metric in signature.metrics],
        "cautions": cautions(signature),
        "provenance": signature.provenance.model_dump(),
    }
