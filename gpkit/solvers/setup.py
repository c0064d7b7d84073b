"""From observations in the user's units to a Problem, with what it takes to get back."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gpkit.model.design import FixedDesign, LeastSquares, fixed_design, incidence
from gpkit.model.observations import Observations
from gpkit.model.predictor import Training
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.interface import HasFeatures, Relationship
from gpkit.runtime.errors import InputError
from gpkit.solvers.plan import Plan
from gpkit.solvers.problem import Problem, compressed
from gpkit.solvers.spectral import rotated

NO_VARIATION = 1e-11  # of the trait's size


@dataclass(frozen=True)
class Setup:
    """Traits with the same records."""

    plan: Plan
    problem: Problem
    design: FixedDesign
    terms: tuple[str, ...]
    columns: Integers | None  # the training animals that a predictor's inputs refer to
    recorded: Relationship
    deviation: Floats  # each trait's unit
    least_squares: Floats  # the coefficients that were taken out of each trait
    units: Floats  # the user's variance for each of the problem's, in a trait with a deviation of 1
    constant: float  # what weights and covariates add to -2 log L


def set_up(
    traits: list[Observations], training: Training, plan: Plan, deviation: Floats | None = None
) -> Setup:
    """Without a given `deviation`, the traits must vary enough for variances to be estimated."""
    first = traits[0]
    design = fixed_design(first)
    weight = first.weights.mean()
    roots = np.sqrt(first.weights / weight)
    fixed = sparse.diags_array(roots) @ design.matrix
    regression = LeastSquares(fixed)
    y = roots[:, None] * np.column_stack([observations.y for observations in traits])
    coefficients = regression.coefficients(y)
    coefficients += regression.coefficients(y - fixed @ coefficients)
    residuals = y - fixed @ coefficients
    if deviation is None:
        deviation = np.sqrt(np.square(residuals).sum(axis=0) / max(len(y) - design.rank, 1))
        _refuse_too_little(traits, design.rank, deviation <= NO_VARIATION * np.abs(y).max(axis=0))

    places = training.places(first.animal)
    distinct, animal = np.unique(places, return_inverse=True)
    recorded = training.relationship.select(distinct)
    diagonal = (
        recorded.diagonal() if plan.space == "marker" else training.matrix.diagonal()[distinct]
    ).mean()
    if not diagonal > 0:
        raise InputError(f"The animals with a record of {first.trait} do not differ in their genotypes.")
    loading = roots / np.sqrt(diagonal)
    factors = tuple(incidence(effect.codes, len(effect.levels), roots) for effect in first.random)
    if plan.space == "record":
        problem = Problem(residuals / deviation, fixed, factors, _among(training, places), loading)
    else:
        among = (
            recorded
            if plan.space == "marker" and isinstance(recorded, HasFeatures)
            else _among(training, distinct)
        )
        problem = compressed(
            residuals / deviation, fixed, factors, incidence(animal, len(distinct), loading), among
        )
    return Setup(
        plan=plan,
        problem=rotated(problem) if plan.spectral else problem,
        design=design,
        terms=first.terms,
        columns={"record": places, "animal": distinct, "marker": None}[plan.space],
        recorded=recorded,
        deviation=deviation,
        least_squares=coefficients,
        units=np.array([1 / diagonal, *np.ones(len(factors)), weight]),
        constant=design.log_determinant - 2 * float(np.log(roots).sum()),
    )


def refuse_unidentified(setup: Setup, trait: str) -> None:
    """Variances can be told apart only if their matrices, less the fixed effects, are independent."""
    problem, regression = setup.problem, LeastSquares(setup.problem.fixed)
    probes = regression.residuals(np.random.default_rng(0).standard_normal((problem.size, 2)))
    order = [len(setup.terms) - 1, *range(len(setup.terms) - 1)]
    images = problem.components_times(probes)
    vectors = np.array([regression.residuals(images[term]).ravel() for term in order])
    products = vectors @ vectors.T
    products[0, 0] += 2 * problem.spare
    independent = dense.independent_columns(products)
    for index, term in enumerate(order):
        name = setup.terms[term]
        if products[index, index] < 1e-12 * products[0, 0]:
            raise InputError(
                f"The {name} variance of {trait} cannot be estimated: the fixed effects absorb that term."
            )
        if not independent[index]:
            likeness = np.abs(products[index, :index]) / np.sqrt(products.diagonal()[:index])
            raise InputError(
                f"The {name} and {setup.terms[order[int(likeness.argmax())]]} variances of {trait} cannot be "
                "separated: they give the records the same covariances. Drop one term, or give --variances."
            )


def _among(training: Training, places: Integers) -> Floats:
    everybody = np.array_equal(places, np.arange(len(training.animals)))
    return training.matrix if everybody else dense.submatrix(training.matrix, places, places)


def _refuse_too_little(traits: list[Observations], rank: int, constant: np.ndarray) -> None:
    first = traits[0]
    if len(first) - rank < len(first.random) + 2:
        raise InputError(
            f"{first.trait} has {len(first):,} usable records for {rank:,} fixed effects, too few to "
            "estimate variances. A column of measurements belongs in --covariate, not in --fixed."
        )
    for trait in np.flatnonzero(constant):
        raise InputError(
            f"{traits[trait].trait} is constant once its fixed effects are taken out. It cannot be fitted."
        )
