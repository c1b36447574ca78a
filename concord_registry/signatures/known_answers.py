"""Known answers: what a signature gave for fixed inputs when it was made, and must give for ever.

The inputs are derived from the signature, not stored, so their recipe is part of its format.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from concord_contracts.cohort import Floats
from concord_registry.canonical import canonical
from concord_registry.signatures.calls import calls
from concord_registry.signatures.path import ScoringPath
from concord_registry.signatures.qc.rule import Rule

ORDINARY = 5
# In SDs along the weights, so that the scores reach both tails and pass them.
LEANINGS = (-3, -1, 1, 3)
OUTLYING = 12
SAMPLES = ORDINARY + len(LEANINGS) + 2

# How far inside and outside a limit its two tests lie, as a share of the limit.
MARGIN = 1e-6

Answers = list[float | str | None]


def known_scores(path: ScoringPath) -> Answers:
    """Score the known inputs, whatever QC says. Format 1 has only these answers."""
    with np.errstate(all="ignore"):
        return _plain(path.unchecked(path.measure(known_inputs(path))))


def known_results(path: ScoringPath) -> dict[str, Answers]:
    """Give the answers of every other step, by a name that says which step it is."""
    with np.errstate(all="ignore"):
        return {name: _plain(np.asarray(answers)) for name, answers in _results(path)}


def _results(path: ScoringPath) -> Iterator[tuple[str, Any]]:
    values, thresholds = known_inputs(path), path.signature.thresholds
    scores = np.array(path.signature.reference.scores)
    spread = np.r_[np.linspace(scores[0], scores[-1], 9), scores[0] - 1, scores[-1] + 1]
    yield "percentiles", path.ranking.percentile(spread)
    cuts = np.array(thresholds.cuts)
    at_cuts = np.r_[cuts, np.nextafter(cuts, -np.inf)]
    yield "calls", np.r_[path.call(spread), calls(thresholds, at_cuts, at_cuts)]
    yield "no-calls", path.score(values).call
    if path.rule:
        x = path.preprocessor.measure(values).x
        for check, statistic in path.rule.statistics(x).items():
            yield f"QC statistics ({check})", statistic
        yield "QC limits", np.ravel(list(path.rule.limits.values())).astype(float)
        yield "QC verdicts", _verdicts(path.rule)
        found = path.rule.inspect(x)
        if found.ranges:
            yield (
                "uncertain values",
                np.ravel(path.score_ranges(found.x, found.ranges, range(len(x)))),
            )


def _verdicts(rule: Rule) -> list[str]:
    """Judge statistics just inside and just outside each limit, and name the check that fails."""
    passing = {check: low for check, (low, _) in rule.limits.items()}
    cases = [
        passing | {check: limit + side * MARGIN * max(abs(limit), 1)}
        for check, limits in rule.limits.items()
        for limit in limits
        for side in (-1, 1)
    ]
    failed = rule.failures({check: np.array([case[check] for case in cases]) for check in passing})
    return [failed.get(row, "") for row in range(len(cases))]


def _plain(answers: NDArray[Any]) -> Answers:
    """Give answers as JSON holds them, with None for a number that is not finite."""
    return [a if isinstance(a, str) or np.isfinite(a) else None for a in answers.tolist()]


def known_inputs(path: ScoringPath) -> Floats:
    """Make values for `path.reads` from a hash of the feature names; the `ORDINARY` come first."""
    if path.components:
        values = np.full((SAMPLES, len(path.reads)), np.nan)
        for part, columns in zip(path.components, path.columns, strict=True):
            values[:, columns] = np.fmax(values[:, columns], known_inputs(part))
        return values
    width = len(path.mean)
    stream = hashlib.shake_256(canonical(path.signature.panel.features)).digest(SAMPLES * width * 4)
    noise = np.frombuffer(stream, dtype="<u4").reshape(SAMPLES, width) / 2**31 - 1
    x = np.vstack([_ordinary(path, noise[:ORDINARY]), _extreme(path, noise[ORDINARY:])])
    return path.preprocessor.unmeasure(x)


def _ordinary(path: ScoringPath, noise: Floats) -> Floats:
    """Within two SDs of the mean; one with a blank, and one with ties."""
    x: Floats = path.mean + 2 * noise * path.sd
    x[-2, 0] = np.nan
    # Features of like level share a value, which ties them raw; blanks tie once standardised.
    first, second = np.argsort(path.mean, kind="stable")[: x.shape[1] // 2 * 2].reshape(-1, 2).T
    alike = path.mean[second] - path.mean[first] < path.sd[second]
    x[-1, first[alike]] = x[-1, second[alike]] = path.mean[first[alike]]
    x[-1, 1::3] = np.nan
    return x


def _extreme(path: ScoringPath, noise: Floats) -> Floats:
    """Where a change of clipping or of a tie rule would show, as it does not near the mean."""
    weights = path.signature.weights
    signs = np.sign([weights.get(feature, 0) for feature in path.signature.panel.measured])
    z = np.vstack([np.outer(LEANINGS, signs) + noise[:-2], OUTLYING * noise[-2]])
    # Whole numbers stay tied through any map and transform.
    mostly_tied = np.round(np.median(path.mean)) + (noise[-1] > 0.6)
    return np.vstack([path.mean + z * path.sd, mostly_tied])
