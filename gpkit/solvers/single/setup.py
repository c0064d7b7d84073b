"""From observations in the user's units to a Problem, with what it takes to get back."""

from dataclasses import dataclass

import numpy as np

from gpkit.model.design import incidence
from gpkit.model.observations import Observations
from gpkit.model.predictor import Inputs, Training
from gpkit.model.spec import GENETIC
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.interface import HasFeatures, Relationship
from gpkit.runtime.errors import InputError
from gpkit.solvers.scaling import Scaled
from gpkit.solvers.single.plan import Plan
from gpkit.solvers.single.problem import Problem, compressed
from gpkit.solvers.single.spectral import rotated


@dataclass(frozen=True)
class Setup:
    """Traits with the same records."""

    plan: Plan
    problem: Problem
    scaled: Scaled
    inputs: Inputs
    recorded: Relationship
    units: Floats  # the user's variance for each of the problem's, in a trait with a deviation of 1


def set_up(first: Observations, scaled: Scaled, training: Training, plan: Plan) -> Setup:
    places = training.places(first.animal)
    distinct, animal = np.unique(places, return_inverse=True)
    recorded = training.terms[GENETIC].select(distinct)
    diagonal = (
        recorded.diagonal() if plan.space == "marker" else training.matrix().diagonal()[distinct]
    ).mean()
    if not diagonal > 0:
        raise InputError(f"The animals with a record of {first.trait} do not differ in their genotypes.")
    loading = scaled.roots / np.sqrt(diagonal)
    factors = tuple(incidence(effect.codes, len(effect.levels), scaled.roots) for effect in first.random)
    if plan.space == "record":
        problem = Problem(scaled.y, scaled.fixed, factors, _among(training, places), loading)
    else:
        features = recorded if plan.space == "marker" and isinstance(recorded, HasFeatures) else None
        among = _among(training, distinct) if features is None else features
        problem = compressed(
            scaled.y, scaled.fixed, factors, incidence(animal, len(distinct), loading), among
        )
    return Setup(
        plan=plan,
        problem=rotated(problem) if plan.spectral else problem,
        scaled=scaled,
        inputs=Inputs.plain({"record": places, "animal": distinct, "marker": None}[plan.space]),
        recorded=recorded,
        units=np.array([1 / diagonal, *np.ones(len(factors)), scaled.mean_weight]),
    )


def _among(training: Training, places: Integers) -> Floats:
    everybody = np.array_equal(places, np.arange(len(training.animals)))
    return training.matrix() if everybody else dense.submatrix(training.matrix(), places, places)
