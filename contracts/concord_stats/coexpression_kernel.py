"""The compiled loop of the COXEN null. It has its own module because numba is slow to import."""

import numpy as np
from numpy.typing import NDArray

from concord_contracts.cohort import Floats
from concord_stats.jit import kernel


@kernel(reorder=True)
def relabelled_dots(first: Floats, second: Floats, orders: NDArray[np.uint32]) -> Floats:
    """Compute the COXEN coefficients, as permutations by genes.

    For each permutation `order`, this is the row-wise dot product of `second` with `first[order][:,
    order]`, computed without building that matrix.
    """
    dots = np.empty(orders.shape)
    for number in range(len(orders)):
        order = orders[number]
        for gene in range(len(order)):
            moved, fixed, total = first[order[gene]], second[gene], 0.0
            for other in range(len(order)):
                total += moved[order[other]] * fixed[other]
            dots[number, gene] = total
    return dots
