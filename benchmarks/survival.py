"""A simulated survival cohort of the ENDORSE paper's size."""

import numpy as np

SAMPLES, GENES = 833, 24_000


def simulate(samples: int = SAMPLES, genes: int = GENES) -> tuple[np.ndarray, ...]:
    """Give standardised expression, times in whole months, and events.

    Each gene follows one of 60 modules, to a degree of its own. Three modules and twenty single
    genes carry the risk.
    """
    rng = np.random.default_rng(0)
    modules = rng.normal(size=(samples, 60))
    x = rng.normal(size=(samples, genes))
    x += modules[:, rng.integers(60, size=genes)] * rng.normal(0, 0.8, genes)
    x -= x.mean(axis=0)
    x /= x.std(axis=0)
    risk = modules[:, :3] @ [0.5, 0.4, -0.3] + x[:, :20] @ rng.normal(0, 0.15, 20)
    death, follow_up = rng.exponential(300 / np.exp(risk)), rng.uniform(20, 300, samples)
    return x, np.ceil(np.minimum(death, follow_up)), (death <= follow_up).astype(float)
