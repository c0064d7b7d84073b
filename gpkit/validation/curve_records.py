"""The observed values of a held-out individual's curve, from its own records, to score predictions on.

Its mean value is held against the mean of its records. Any other value, such as a persistency, is held
against that value of the least-squares polynomial through its records.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpkit.evaluation.curve_variances import CurveVariances
from gpkit.model.columns import Columns
from gpkit.model.design import incidence
from gpkit.model.observations import response_name
from gpkit.model.spec import CURVE_VALUE, CurveValue, ModelSpec
from gpkit.model.variances import Variances
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.runtime.progress import log
from gpkit.validation.category_scores import HeldCategories
from gpkit.validation.held_out import AdjustedRecords
from gpkit.validation.schemes import Fold
from gpkit.validation.scores import Cell

LARGEST_NOISE = 10  # A value with over this many times the best-recorded tenth's noise is extrapolated.
SINGULAR = 1e-9


@dataclass(frozen=True)
class CurveRecords(AdjustedRecords):
    curves: CurveVariances
    value: CurveValue | None = None  # None for the mean

    def categories(self, fold: Fold, cell: Cell) -> list[HeldCategories]:
        """The cell's categorical records, for the mean alone: no other value predicts all records."""
        return [] if self.value else super().categories(fold, cell)

    def observed(self, fold: Fold) -> tuple[Integers, Floats, Integers]:
        records = self.response.observations
        factors = self.factors(fold.testing(records))
        used = np.flatnonzero(factors)
        animals, place, counts = np.unique(records.animal[used], return_inverse=True, return_counts=True)
        parts = factors * (records.y - self.response.fixed)
        return animals, np.bincount(place, parts[used]).astype(float), counts

    def h2_in(self, fold: Fold, animals: Integers, counts: Integers) -> float:
        records = self.response.observations
        factors = self.factors(fold.testing(records)) * np.isin(records.animal, animals)
        return self.variances_of(factors).heritability(records.name).value

    def h2(self, records: Integers) -> float:
        return (self.fit.within or self.fit.variances).heritability(self.response.name).value

    def factors(self, tested: Flags) -> Floats:
        """Each record's factor in its individual's observed value, or 0 if it is not used."""
        records, factors = self.response.observations, np.zeros(len(tested))
        if not tested.any():
            return factors
        place, weights = np.unique(records.animal[tested], return_inverse=True)[1], records.weights[tested]
        if not self.value:
            factors[tested] = weights / np.bincount(place, weights)[place]
            return factors
        design = self.curves.polynomials(self.curves.times[tested])
        sums = incidence(place, place.max() + 1, weights).T
        products = np.stack([sums @ (design * column[:, None]) for column in design.T], axis=1)
        sizes = np.linalg.eigvalsh(products)
        usable = sizes[:, 0] > SINGULAR * sizes[:, -1]
        if usable.any():
            wanted = self.value.weights @ self.curves.polynomials(np.array(self.value.times))
            solved = np.zeros(sizes.shape)
            solved[usable] = np.linalg.solve(products[usable], wanted)
            noise = solved @ wanted
            solved[noise > LARGEST_NOISE * np.quantile(noise[usable], 0.1)] = 0
            factors[tested] = weights * np.einsum("ij,ij->i", design, solved[place])
        return factors

    def variances_of(self, factors: Floats) -> Variances:
        """The variances, with their mean weights in the observed values that have these factors."""
        curves, records = self.curves, self.curves.records
        count = len(np.unique(records.animal[factors != 0]))
        sums = incidence(records.animal, records.animal.max() + 1, factors).T @ curves.polynomials(
            curves.times
        )
        squares, variances = np.square(factors) / count, curves.variances
        is_passing = [component.first.term in self.passing for component in variances.components]
        weights = np.where(
            is_passing,
            squares.sum() * variances.weights[records.name],
            curves.of_terms(sums.T @ sums / count),
        )
        known = float(squares @ (1 / records.weights)) if variances.known else 0.0
        name = self.response.name
        return replace(variances, weights={name: weights + curves.of_residual(squares)}, known={name: known})


def with_curves(
    adjusted: dict[str, list[AdjustedRecords]], additive: ModelSpec, spec: ModelSpec, columns: Columns
) -> dict[str, list[AdjustedRecords]]:
    """The adjusted records of curves, with each value of --at and --value as a trait of its own."""
    if not additive.inherited_curves:
        return adjusted
    found: dict[str, list[AdjustedRecords]] = {}
    for trait, (plain,) in adjusted.items():
        fit, response, records = plain.fit, plain.response, plain.response.observations
        curves = CurveVariances(fit.within or fit.variances, records, additive, columns)
        found[trait] = [CurveRecords(fit, response, plain.passing, curves)]
        for value in (value for value in spec.curve_values if value.kind == CURVE_VALUE):
            name = response_name(trait, value.name)
            renamed = response._replace(observations=replace(records, trait=name))
            of_value = CurveRecords(fit, renamed, plain.passing, curves, value)
            if (factors := of_value.factors(np.ones(len(records), bool))).any():
                variances = of_value.variances_of(factors)
                found[name] = [replace(of_value, fit=replace(fit, variances=variances, within=None))]
            else:
                log.warning(
                    "%s is not scored: no individual has records at %d times.", name, curves.degree + 1
                )
    return found
