"""The MiPP score, the forward search, and the rounds of searches over random splits."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from concord_contracts.cohort import Flags, Floats, Positions
from concord_mipp.classifiers import CLASSIFIERS, Classifier
from concord_mipp.params import MippParams
from concord_stats.linear import logistic


def mipp_terms(log_odds: Floats, cases: Flags) -> tuple[Floats, Flags]:
    """Give each sample's posterior of its true class, less 1 if it is missed; and the misses."""
    missed = (log_odds >= 0) != cases
    return logistic(np.where(cases, log_odds, -log_odds)) - missed, missed


class Step(NamedTuple):
    """A gene, and the sMiPP of the model that ends with it."""

    gene: int
    training: float
    test: float


@dataclass(frozen=True)
class Model:
    """Genes in the order found, with their figures over the evaluation splits."""

    genes: tuple[int, ...]
    round: int
    error: float
    smipp: float
    smipp_5: float


def held_count(size: int, params: MippParams) -> int:
    return max(round(size * params.held_out), 1)


def left_by_fold(size: int, folds: int) -> int:
    """The fewest of a class that train, when it is dealt into folds."""
    return size - ceil(size / folds)


def draw_splits(cases: Flags, count: int, params: MippParams, rng: np.random.Generator) -> Flags:
    """Flag the training part of each of `count` splits."""
    parts = np.empty((count, len(cases)), dtype=bool)
    for members in (cases, ~cases):
        size = int(members.sum())
        trains = np.arange(size) >= held_count(size, params)
        parts[:, members] = rng.permuted(np.tile(trains, (count, 1)), axis=1)
    return parts


def dealt_folds(cases: Flags, count: int) -> Positions:
    """Deal the samples, sorted by class, into the folds in turn."""
    return np.argsort(np.argsort(cases, kind="stable")) % count


def _most_genes(cases: Flags, candidates: int, params: MippParams) -> int:
    smallest = int(min(cases.sum(), (~cases).sum()))
    most = min(max(min(smallest, candidates) - 1, 2), candidates, params.max_genes)
    if params.classifier == "qda":
        # Each class's covariance needs full rank inside every fold.
        return min(most, max(smallest - 3, 2), left_by_fold(smallest, params.folds) - 1)
    return most


def forward_search(
    x: Floats, cases: Flags, part: Flags, params: MippParams, classifier: Classifier
) -> Iterator[Step]:
    """Keep adding the gene with the best cross-validated MiPP within the training `part`."""
    trials = classifier.trials(x[part], cases[part], dealt_folds(cases[part], params.folds))
    genes: list[int] = []
    best, stalls = 0.0, 0
    for _ in range(_most_genes(cases[part], x.shape[1], params)):
        if genes:
            trials.add(genes[-1])
        merit = mipp_terms(trials.log_odds(), cases[part, None])[0].sum(axis=0)
        merit[genes] = -np.inf
        genes.append(int(np.argmax(merit)))
        chosen = x[:, genes]
        terms = mipp_terms(classifier.fit(chosen, cases, part[None]).log_odds(chosen)[0], cases)[0]
        step = Step(genes[-1], float(terms[part].mean()), float(terms[~part].mean()))
        yield step
        # As in the authors' package, the record starts as a test figure and training ones beat it.
        if len(genes) == 1:
            best = step.test
        else:
            best, stalls = (step.training, 0) if step.training > best else (best, stalls + 1)
        if stalls >= params.stalls and best >= params.stop_smipp:
            return


def parsimonious(steps: list[Step], margin: float) -> list[int]:
    """Give the shortest run of genes whose test sMiPP is within `margin` of the best."""
    test = np.array([step.test for step in steps])
    return [step.gene for step in steps[: np.argmax(test >= test.max() - margin) + 1]]


def evaluate(x: Floats, cases: Flags, parts: Flags, classifier: Classifier) -> tuple[float, ...]:
    """Refit on each training part. Give the test parts' mean error, mean sMiPP and 5% sMiPP."""
    terms, missed = mipp_terms(classifier.fit(x, cases, parts).log_odds(x), cases)
    smipp = terms.mean(axis=1, where=~parts)
    return float(missed[~parts].mean()), float(smipp.mean()), float(np.quantile(smipp, 0.05))


def find_models(
    x: Floats,
    cases: Flags,
    params: MippParams,
    rng: np.random.Generator,
    classifier: Classifier | None = None,
) -> list[Model]:
    """Give the distinct models of every round on standardised `x`, the best 5% sMiPP first."""
    classifier = classifier or CLASSIFIERS[params.classifier]
    evaluations = draw_splits(cases, params.evaluations, params, rng)
    found: dict[frozenset[int], Model] = {}
    unused = np.ones(x.shape[1], dtype=bool)
    for number in range(1, params.rounds + 1):
        if not unused.any():
            break
        pool, candidates = np.flatnonzero(unused), x.compress(unused, axis=1)
        for part in draw_splits(cases, params.splits, params, rng):
            steps = list(forward_search(candidates, cases, part, params, classifier))
            genes = pool[parsimonious(steps, params.margin)].tolist()
            if (key := frozenset(genes)) not in found:
                figures = evaluate(x[:, genes], cases, evaluations, classifier)
                found[key] = Model(tuple(genes), number, *figures)
            if found[key].smipp_5 >= params.remove_smipp:
                unused[genes if params.remove == "all" else genes[0]] = False
    return sorted(found.values(), key=lambda model: -model.smipp_5)
