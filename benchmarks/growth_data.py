"""Records for timing gpkit growth."""

import numpy as np
from harness import WORK

DAYS = np.array([0, 132, 265, 397, 530])


def growth_records(name, individuals):
    """NAME.csv, with the columns id, day and weight: five records on each individual's logistic curve."""
    path = WORK / f"{name}.csv"
    if not path.exists():
        rng = np.random.default_rng(1)
        alpha, inflection, gamma = rng.normal([38, 420, 0.012], [7, 25, 0.001], (individuals, 3)).T[..., None]
        weights = alpha / (1 + np.exp(gamma * (inflection - DAYS)))
        weights += rng.normal(0, 0.3, weights.shape)
        rows = (
            f"animal{number},{day},{weight:.4f}\n"
            for number, own in enumerate(weights.tolist(), 1)
            for day, weight in zip(DAYS.tolist(), own, strict=True)
        )
        path.write_text("id,day,weight\n" + "".join(rows))
    return path.name
