import numpy as np
import pytest
from concord_tsp.method import TopScoringPairs

from concord_contracts.conformance import CHECKS, Subject

subject = Subject(TopScoringPairs())


@pytest.mark.parametrize("name", CHECKS)
def test_conforms(name):
    CHECKS[name](subject)


def test_a_rising_transform_moves_no_score():
    scores = [subject.method.score(subject.state, x) for x in (subject.x, 2**subject.x)]
    np.testing.assert_array_equal(*scores)
