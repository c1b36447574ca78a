"""Tables pass their schemas on the way in and on the way out."""

import numpy as np
import pandas as pd
import pytest
from pandera.errors import SchemaError

from concord_contracts.errors import InputError
from concord_registry.schemas import RESULTS, check_subjects
from tests.readers.support import values, write

pytestmark = pytest.mark.fast

RESULT = {"sample": "P1", "score": 1.0, "percentile": 0.5, "call": "sensitive", "reason": ""}
RESULT |= {"signature": "sim:1", "digest": "00"}


@pytest.mark.filterwarnings("ignore:overflow")
def test_one_file_passes_the_expression_schema(tmp_path):
    """Each cell is finite, so only the check of the finished cohort can find their sum infinite."""
    file = write(tmp_path, "gene,P1\nA,1e308\nA,1e308\nB,1\n")
    with pytest.raises(InputError, match="infinite values"):
        values(file, "AB", "log-cpm")


@pytest.mark.parametrize(
    "fault",
    [{"score": "1.0"}, {"score": np.nan}, {"call": 1}, {"digest": None}, {"percentile": 2.0}],
)
def test_a_malformed_result_is_caught(fault):
    RESULTS.validate(pd.DataFrame([RESULT]))
    with pytest.raises(SchemaError):
        RESULTS.validate(pd.DataFrame([RESULT | fault]))


def test_two_samples_of_one_subject_are_named():
    with pytest.raises(InputError, match=r"several samples of the subjects 007\."):
        check_subjects(["a", "b", "c"], ["007", "8", "7"])
