"""Scores `x.bin` for `sets.txt` with gseapy. It runs in the peer's own environment."""

import sys
import time
from pathlib import Path

import gseapy
import numpy as np
import pandas as pd

folder = Path(sys.argv[1])
x = pd.DataFrame(np.fromfile(folder / "x.bin").reshape(-1, int(sys.argv[2])).T)
x = x.rename(index="G{}".format, columns="S{}".format)
lines = (folder / "sets.txt").read_text().splitlines()
sets = {f"set{k}": [f"G{gene}" for gene in line.split()] for k, line in enumerate(lines)}
started = time.process_time()
result = gseapy.ssgsea(x, sets, outdir=None, no_plot=True, threads=1)
seconds = time.process_time() - started
scores = result.res2d.pivot(index="Name", columns="Term", values="ES")
scores.loc[x.columns, list(sets)].to_numpy(dtype=float).tofile(folder / "scores.bin")
print(seconds)
