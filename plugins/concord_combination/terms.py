"""A regression's terms. Each lists the components that it multiplies; the intercept lists none."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from concord_contracts.cohort import Floats

Terms = Sequence[Sequence[int]]


def terms_of(components: int, intercept: bool, interactions: bool) -> Terms:
    sizes = range(0 if intercept else 1, 3 if interactions else 2)
    return [list(term) for size in sizes for term in combinations(range(components), size)]


def design(x: Floats, terms: Terms) -> Floats:
    # A term has at most two factors, so the order of multiplication cannot matter.
    return np.column_stack([x.take(np.array(term, np.intp), axis=1).prod(axis=1) for term in terms])
