import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from concord_registry.readers.rows import Row, pick_together

WIDTH = 5


@st.composite
def rows(draw):
    """A row's cells, and the same as a `Row`. Only a quoted, leading cell may hold a comma."""
    quoted = draw(st.integers(0, WIDTH))
    lead = draw(st.lists(st.text("1.,é", max_size=3), min_size=quoted, max_size=quoted))
    plain = st.text("2.\u2212 ", max_size=3)
    rest = draw(st.lists(plain, min_size=WIDTH - quoted, max_size=WIDTH - quoted + 2))
    return lead + rest, Row(1, lead, ",".join(rest) if rest else None, ",")


@settings(max_examples=200)
@given(st.lists(rows(), min_size=1, max_size=4), st.sets(st.integers(0, WIDTH - 1), min_size=1))
def test_a_block_gives_the_cells_that_were_written(block, columns):
    found = pick_together([row for _, row in block], np.array(sorted(columns)), ",")
    found.validate(full=True)
    assert found.to_pylist() == [cells[c] for cells, _ in block for c in sorted(columns)]
