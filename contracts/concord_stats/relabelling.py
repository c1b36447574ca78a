"""The inner loop of the COXEN null, apart so that only its callers wait for numba to load."""

import numpy as np
from numpy.typing import NDArray

from concord_contracts.cohort import Floats
from concord_stats.compiling import kernel


@kernel(reorder=True)
def relabelled_dots(first: Floats, second: Floats, orders: NDArray[np.uint32]) -> Floats:
    """Dot each row of `second` with that of `first[order][:, order]`, which is never formed."""
    dots = np.empty(orders.shape)
    for number in range(len(orders)):
        order = orders[number]
        for gene in range(len(order)):
            moved, fixed, total = first[order[gene]], second[gene], 0.0
            for other in range(len(order)):
                total += moved[order[other]] * fixed[other]
            dots[number, gene] = total
    return dots
