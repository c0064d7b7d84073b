"""From records in the user's units to ones of mean 0 and variance 1, and the checks before a fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gpkit.model.design import FixedDesign, LeastSquares, Matrix, aliased_names, fixed_design
from gpkit.model.observations import Observations
from gpkit.model.result import FixedEffects
from gpkit.model.spec import RESIDUAL
from gpkit.model.variances import Component
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.solvers.likelihood import Equations

NO_VARIATION = 1e-11  # of the trait's size


@dataclass(frozen=True)
class Scaled:
    """Traits with the same records, times the roots of their weights and less their least-squares fit."""

    design: FixedDesign
    roots: Floats
    mean_weight: float
    fixed: Matrix  # the design, times the roots
    y: Floats  # records x traits
    deviation: Floats  # each trait's unit
    least_squares: Floats

    def constant(self, trait: int = 0) -> float:
        """What the user's units, weights and covariates add to -2 log L."""
        of_unit = (len(self.y) - self.design.rank) * np.log(self.deviation[trait])
        return float(self.design.log_determinant + 2 * of_unit - 2 * np.log(self.roots).sum())

    def fixed_effects(self, coefficients: Floats, errors: Floats, trait: int = 0) -> FixedEffects:
        """From the solver's coefficients, and its standard errors of the user's."""
        coefficients = self.least_squares[:, trait] + self.deviation[trait] * coefficients
        estimates, fitted = self.design.transform @ coefficients, self.design.matrix @ coefficients
        return FixedEffects(self.design.columns, estimates, self.deviation[trait] * errors, fitted)


def scaled(traits: Sequence[Observations], given: Floats | None) -> Scaled:
    """Traits must vary enough for their variances to be estimated, unless their deviations are `given`."""
    first = traits[0]
    design, weight = fixed_design(first), float(first.weights.mean())
    if aliased := aliased_names(design.columns):
        log.info("Dropped, as the other fixed effects explain them: %s", some(aliased))
    roots = np.sqrt(first.weights / weight)
    fixed = sparse.diags_array(roots) @ design.matrix
    regression = LeastSquares(fixed)
    y = roots[:, None] * np.column_stack([observations.y for observations in traits])
    coefficients = regression.coefficients(y)
    coefficients += regression.coefficients(y - fixed @ coefficients)
    residuals = y - fixed @ coefficients
    deviation = np.sqrt(np.square(residuals).sum(axis=0) / max(len(y) - design.rank, 1))
    constant = deviation <= NO_VARIATION * np.abs(y).max(axis=0)
    if given is not None:  # the records' own unit where there is one, so that the floors are those of REML
        deviation = np.where(constant | (given == 0), given, deviation)
    elif len(first) - design.rank < len(first.random) + 2:
        remedy = "A column of measurements belongs in --covariate, not in --fixed."
        remedy = remedy if design.rank > 3 else "Leave them out, or give --variances."
        raise InputError(
            f"{first.name} has {len(first):,} usable records for {design.rank:,} fixed effects, too few "
            f"to estimate variances. {remedy}"
        )
    elif constant.any():
        name = traits[int(constant.argmax())].name
        raise InputError(f"{name} is constant once its fixed effects are taken out. It cannot be fitted.")
    if not deviation.all():
        raise InputError(f"All the given variances of {traits[int(deviation.argmin())].name} are 0.")
    return Scaled(design, roots, weight, fixed, residuals / deviation, deviation, coefficients)


def refuse_unidentified(problem: Equations, components: Sequence[Component | None], spare: int = 0) -> None:
    """Variances can be told apart only if their matrices, less the fixed effects, are independent.

    None stands for a parameter that is not meant to be estimated, and `spare` counts rows of pure residual.
    """
    regression = LeastSquares(problem.fixed)
    probes = regression.residuals(np.random.default_rng(0).standard_normal((len(problem.y), 2)))
    pairs = zip(components, problem.components_times(probes), strict=True)
    images = {component: image for component, image in pairs if component}
    order = sorted(images, key=lambda own: own.term != RESIDUAL)
    vectors = np.array([regression.residuals(images[own]).ravel() for own in order])
    products = vectors @ vectors.T
    products[0, 0] += 2 * spare
    independent = dense.independent_columns(products)
    for index, component in enumerate(order):
        if products[index, index] < 1e-14 * probes.size:
            why = (
                "the fixed effects absorb that term"
                if component.is_variance
                else "nothing links their records"
            )
            raise InputError(f"The {component} cannot be estimated: {why}. Drop it, or give --variances.")
        if not independent[index]:
            likeness = np.abs(products[index, :index]) / np.sqrt(products.diagonal()[:index])
            raise InputError(
                f"The {component} and the {order[int(likeness.argmax())]} cannot be separated: they give the "
                "records the same covariances. Drop one term, or give --variances."
            )
