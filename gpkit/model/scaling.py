"""Scaling records from the user's units to a mean of 0 and a variance of 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gpkit.model.design import FixedDesign, LeastSquares, Matrix, aliased_names, fixed_design
from gpkit.model.observations import Observations
from gpkit.numerics.arrays import Floats
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

NO_VARIATION = 1e-11  # a trait is constant if its deviation is below this share of its size


@dataclass(frozen=True)
class Scaled:
    """A block of records with fixed effects of its own.

    Its y is the records times the roots of their weights, less their least-squares fit, over their deviation.
    """

    observations: Observations
    design: FixedDesign
    roots: Floats  # the roots of the weights, which have a mean of 1 here
    mean_weight: float
    fixed: Matrix  # the design, times the roots
    y: Floats
    deviation: float  # the user's unit for one of y's
    least_squares: Floats  # the coefficients of that fit

    def constant(self) -> float:
        """What the user's units, weights and covariates add to -2 log L."""
        of_unit = (len(self.y) - self.design.rank) * np.log(self.deviation)
        return float(self.design.log_determinant + 2 * of_unit - 2 * np.log(self.roots).sum())


def scaled(traits: Sequence[Observations], variances: int) -> list[Scaled]:
    """The scaled blocks of traits with the same rows and effects.

    Their records must suffice to estimate this many `variances`.
    """
    first = traits[0]
    design = fixed_design(first)
    weight = float(first.weights.mean())
    if aliased := aliased_names(design.columns):
        log.info("Dropped, as the other fixed effects explain them: %s", some(aliased))
    roots = np.sqrt(first.weights / weight)
    fixed = design.matrix if np.ptp(roots) == 0 else sparse.diags_array(roots) @ design.matrix
    y = roots[:, None] * np.column_stack([trait.y for trait in traits])
    coefficients = LeastSquares(fixed).refined_coefficients(y)
    residuals = y - fixed @ coefficients
    size = np.abs(y).max(axis=0)
    deviation = np.sqrt(np.square(residuals).sum(axis=0) / max(len(y) - design.rank, 1))
    constant = deviation <= NO_VARIATION * size
    if len(first) - design.rank < variances:
        remedy = "Leave them out, or give --variances."
        if design.rank > 3:
            remedy = "A column of measurements belongs in --covariate, not in --fixed."
        raise InputError(
            f"{first.name} has {len(first):,} usable records for {design.rank:,} fixed effects, too few "
            f"to estimate variances. {remedy}"
        )
    if variances and constant.any():
        name = traits[int(constant.argmax())].name
        raise InputError(f"{name} is constant once its fixed effects are taken out. It cannot be fitted.")
    # At given variances any unit will do, and a small one keeps them above the floors of cone.py.
    deviation = np.where(constant, 1e-3 * np.where(size > 0, size, 1), deviation)
    if first.categories:  # a liability keeps its unit and its origin
        residuals, coefficients, deviation = residuals / deviation, 0 * coefficients, np.ones(len(traits))
    return [
        Scaled(trait, design, roots, weight, fixed, column / unit, float(unit), fit)
        for trait, column, unit, fit in zip(traits, residuals.T, deviation, coefficients.T, strict=True)
    ]
