"""Fits adelie to each mask in `problem.npz`. It runs in the peer's own environment."""

import sys
import time
from pathlib import Path

import adelie
import numpy as np
import scipy.sparse

folder = Path(sys.argv[1])
problem = dict(np.load(folder / "problem.npz"))
x, stop = np.asfortranarray(problem["x"]), problem["time"]
# Each fit restandardises by way of its penalty factors. The clock leaves that out, and the
# held-out deviance too.
spreads = [x[rows].std(axis=0) for rows in problem["masks"]]
started, betas = time.process_time(), []
for rows, spread in zip(problem["masks"], spreads, strict=True):
    model = adelie.glm.cox(
        np.zeros(len(x)), stop, problem["event"], weights=rows / rows.sum(), tie_method="breslow"
    )
    state = adelie.grpnet(
        x,
        model,
        penalty=spread,
        lmda_path=problem["penalties"],
        intercept=False,
        early_exit=False,
        progress_bar=False,
    )
    betas.append(state.betas)
seconds = time.process_time() - started
scipy.sparse.save_npz(folder / "adelie.npz", scipy.sparse.vstack(betas))
print(seconds)
