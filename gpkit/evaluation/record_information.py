"""The most that an individual's own and its descendants' records can tell of its breeding value.

It is what they would tell if all other effects and the mates' values were known. In units of the genetic
variance, with w the weight of its records, p the variance that they share and d a Mendelian variance:

    z = 1 / (p + residual / w) + the sum over its offspring of 1 / 4 (d + 1 / z)
"""

from typing import TYPE_CHECKING

import numpy as np

from gpkit.evaluation.deregression import Ceiling
from gpkit.evaluation.evaluation import Evaluation
from gpkit.model.spec import RESIDUAL
from gpkit.numerics.arrays import Floats
from gpkit.solvers.solution import Solution

if TYPE_CHECKING:
    from gpkit.relationships.numerator import NumeratorRelationship


def ceiling_of(solution: Solution, evaluation: Evaluation) -> Ceiling | None:
    """The ceiling on each individual's z; None if markers, other traits or second effects inform it too."""
    spec, variances = evaluation.spec, solution.variances
    is_plain = len(solution.responses) == 1 and all(each.is_variance for each in variances.components)
    if not is_plain or spec.on_markers or spec.written_residual or solution.liabilities:
        return None
    terms = [component.term for component in variances.components]
    if len(inherited := list(variances.inherited or ())) != 1 or len(set(terms)) < len(terms):
        return None
    estimates = dict(zip(terms, variances.estimates, strict=True))
    genetic, descent = estimates[inherited[0]], evaluation.effects[inherited[0]].relationship.descent
    if not (descent and genetic > 0):
        return None
    records = solution.responses[0].observations
    shared = sum(estimates.get(name, 0) for name in evaluation.individual_levels if name not in inherited)
    weights = np.bincount(descent.places[records.animal], records.weights, len(descent.numerator))
    of_records = genetic * weights / np.maximum(shared * weights + estimates.get(RESIDUAL, 0), 1e-9 * genetic)
    scales = variances.scales if variances.in_base is None else variances.in_base
    return Ceiling(
        with_descendants(of_records, descent.numerator)[descent.places],
        descent.numerator.mendelian[descent.places],
        genetic * (descent.numerator.diagonal - descent.numerator.of_metafounders())[descent.places],
        float(scales[terms.index(inherited[0])]),
    )


def with_descendants(of_records: Floats, numerator: "NumeratorRelationship") -> Floats:
    information = np.append(of_records, 0)  # the last is for an unknown parent
    for span in reversed(list(numerator.pedigree.generations)):
        sires, dams = numerator.pedigree.parents[span].T
        passed = information[span] / (1 + information[span] * numerator.mendelian[span])
        for parents in (sires, dams):  # a selfed parent gives all the genes, and so counts four times
            np.add.at(information, parents, passed * np.where(sires == dams, 1 / 2, 1 / 4))
    return information[:-1]
