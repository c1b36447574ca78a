"""What one failed well or gene does to the calls of a simulated 16-gene Ct panel in triplicate."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from concord_contracts.progress import quietly
from concord_registry import Registry
from concord_registry.store.keys import create_key
from tests.instruments.support import DELTA_CT, expression, lock_sum, wells

PATIENTS, GENES = 2000, 19


def run() -> Iterator[str]:
    plate = wells(expression(PATIENTS, 3))
    # Each patient's failure is in one gene, which may be a target or a reference gene.
    genes = np.random.default_rng(4).integers(GENES, size=PATIENTS)
    one = 3 * (GENES * np.arange(PATIENTS) + genes)
    three = np.r_[one, one + 1, one + 2]
    failures = {
        "none": (one, 0),
        "one well undetermined": (one, None),
        "one well 3 cycles late": (one, 3),
        "one gene undetermined": (three, None),
        "one gene 8 cycles late": (three, 8),
        "one gene 3 cycles late": (three, 3),
    }
    yield "| failure | wrong calls | no-calls |\n|---|---|---|"
    with TemporaryDirectory() as name, quietly():
        folder = Path(name)
        create_key(folder / "key")
        registry = Registry(folder / "store", folder / "key")
        lock_sum(registry, folder, wells(expression(150, 1, "R")), DELTA_CT)
        right = registry.score("sum", plate)["call"]
        for failure, (rows, delay) in failures.items():
            failed = plate.copy()
            failed.loc[rows, "Ct"] = "Undetermined" if delay is None else plate["Ct"][rows] + delay
            calls = registry.score("sum", failed)["call"]
            wrong = (calls != right) & (calls != "no-call") & (right != "no-call")
            yield f"| {failure} | {wrong.mean():.1%} | {(calls == 'no-call').mean():.1%} |"
        registry.close()
