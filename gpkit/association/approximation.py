"""The approximate information x'P x, for a solver in which each product with P takes iterations.

The solver's preconditioner stands in for P. A random sample of markers gets exact products, which
give the factor that corrects the others, as in GRAMMAR-Gamma (Svishcheva et al. 2012), and the error that is
left. The strongest markers then get exact products too.
"""

from typing import NamedTuple

import numpy as np

from gpkit.association.estimates import Scores
from gpkit.association.information import Fit, by_fewest_products, by_products
from gpkit.numerics.arrays import Flags, Floats
from gpkit.numerics.coded import Coded
from gpkit.solvers.choice import Job

SAMPLE = 48
STRONG = 4.0  # -log10 p
MOST_STRONG = 256


class Approximated(NamedTuple):
    information: Floats
    exact: Flags  # the markers whose information is exact
    error: float  # the standard deviation of the others' se, as a share of it


def approximated(fit: Fit, genotypes: Coded, score: Floats, estimable: Flags, job: Job) -> Approximated:
    design, projection = fit
    assert projection.sketched
    information = by_fewest_products(design, projection.sketched, genotypes, job.plan.cost.memory)
    exact = np.zeros(genotypes.markers, bool)
    shuffled = np.random.default_rng([job.task.seed, 5]).permutation(genotypes.markers)
    sample = shuffled[np.argsort(-estimable[shuffled].sum(axis=1), kind="stable")[:SAMPLE]]
    of_sample = by_products(design, projection.times, genotypes.chunk(sample))
    factors, error = np.ones(len(design.responses)), 0.0
    for index, known in enumerate(estimable[sample].T):
        if known.any():
            ratios = np.sqrt(of_sample[known, index, index] / information[sample[known], index, index])
            factors[index], error = ratios.mean(), max(error, ratios.std() / ratios.mean())
    information *= np.outer(factors, factors)
    information[sample], exact[sample] = of_sample, True

    strength = np.nan_to_num(Scores(score, information, estimable).estimates().minus_log10_p).max(axis=1)
    strong = np.argsort(-strength, kind="stable")[:MOST_STRONG]
    strong = strong[(strength[strong] > STRONG) & ~exact[strong]]
    information[strong], exact[strong] = by_products(design, projection.times, genotypes.chunk(strong)), True
    return Approximated(information, exact, float(error))
