"""The COXEN coefficient, which measures whether a gene's co-expression holds in a second cohort.

For gene j it is the correlation between column j of the two cohorts' gene-gene correlation matrices
(Lee et al., PNAS 2007). The diagonal is left out, because it is 1 in both matrices and would make
even noise look concordant.
"""

from collections.abc import Iterable

import numpy as np

from concord_contracts.cohort import Floats, Positions
from concord_stats.scaling import centred

FEWEST_GENES = 4


def gene_correlations(x: Floats) -> Floats:
    """Return the gene-gene correlation matrix. A constant gene has zero with every gene."""
    x = centred(x)
    products = x.T @ x
    length = np.sqrt(products.diagonal())
    length[length == 0] = np.inf
    correlations: Floats = products / np.outer(length, length)
    return correlations


def profiles(x: Floats) -> Floats:
    """Return each gene's correlations with the other genes, as a centred row of unit length.

    A gene's own entry is zero, so its COXEN coefficient is the dot product of its rows in two
    cohorts.
    """
    rows = gene_correlations(x)
    np.fill_diagonal(rows, 0)
    rows -= rows.sum(axis=1, keepdims=True) / (len(rows) - 1)
    np.fill_diagonal(rows, 0)
    length = np.linalg.norm(rows, axis=1, keepdims=True)
    unit: Floats = rows / np.where(length > 0, length, np.inf)
    return unit


def coefficients(first: Floats, second: Floats) -> Floats:
    """Return every gene's COXEN coefficient from two cohorts' `profiles`."""
    dots: Floats = np.vecdot(first, second)
    return dots


def null_coefficients(first: Floats, second: Floats, relabellings: Iterable[Positions]) -> Floats:
    """Compute the coefficients that arise by chance, by permuting the first cohort's gene labels.

    Args:
        first: One cohort's `profiles`.
        second: Another cohort's `profiles` of the same genes.
        relabellings: Permutations of the genes' positions.

    Returns:
        The coefficients, as permutations by genes.

    Raises:
        ValueError: The arguments do not cover the same genes.
    """
    from concord_stats.coexpression_kernel import relabelled_dots

    orders = np.array(list(relabellings), dtype=np.uint32)
    # The compiled loop checks no bounds.
    if not first.shape == second.shape == orders.shape[1:] * 2 or orders.max() >= len(first):
        raise ValueError("The profiles and the relabellings must cover the same genes.")
    null: Floats = relabelled_dots(first, second, orders)
    return null


def chance_median(first: Floats, second: Floats, rng: np.random.Generator) -> float:
    """Return the 95th percentile of the median coefficient when gene labels are permuted."""
    relabellings = (rng.permutation(len(first)) for _ in range(200))
    medians = np.median(null_coefficients(first, second, relabellings), axis=1)
    return float(np.quantile(medians, 0.95))
