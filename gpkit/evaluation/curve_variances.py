"""The variances of a random regression at any time, from its covariance functions (Kirkpatrick et al. 1990).

A term whose functions are f(t) and whose matrix is S has the variance f(t)' S f(t). Here all terms' functions
are written in one set of Legendre polynomials.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpkit.model.columns import Columns, Curve, legendre
from gpkit.model.curve_values import quadrature
from gpkit.model.observations import Observations, response_name
from gpkit.model.spec import CURVES, RESIDUAL, ModelSpec
from gpkit.model.variances import Component, Key, Variances
from gpkit.numerics.arrays import Floats, Integers


@dataclass(frozen=True)
class CurveVariances:
    """One trait's variances along its curves. Weights say how often each estimate enters a variance."""

    variances: Variances
    records: Observations
    spec: ModelSpec
    columns: Columns

    @property
    def column(self) -> str:
        return self.spec.inherited_curves[0].column

    @cached_property
    def times(self) -> Floats:
        """Each record's time."""
        return self.columns.numbers(self.column)[self.records.rows]

    @cached_property
    def span(self) -> tuple[float, float]:
        return self.columns.curve(self.spec.inherited_curves[0]).span

    @cached_property
    def degree(self) -> int:
        return max(len(curve.names) for curve in self._curves) - 1

    def polynomials(self, times: Floats) -> Floats:
        return legendre(times, self.span, self.degree)

    def at(self, time: float) -> Variances:
        """The variances, with the weights that they have in a record of this time."""
        (row,) = self.polynomials(np.array([time]))
        shares = self._class_shares
        if self._class_times is not None:
            first, last = self._class_times
            distances = np.maximum(first - time, time - last)
            shares = np.eye(len(shares))[distances.argmin()]
            if cut := self.spec.residual_cut:
                is_holding = self._classes[0] == cut.labels[int(np.digitize(time, cut.breaks))]
                shares = 1.0 * is_holding if is_holding.any() else shares
        weights = self.of_terms(np.outer(row, row)) + self._of_classes(shares)
        return replace(self.variances, weights={self.records.name: weights})

    def of_terms(self, products: Floats) -> Floats:
        """The random terms' weights in the variance of a' coefficients, where `products` is a a'."""
        usual = dict(zip(self.variances.components, self.variances.weights[self.records.name], strict=True))
        weights = np.zeros(len(usual))
        for place, ((first, second), weight) in enumerate(usual.items()):
            if first in self._functions and second in self._functions:
                constants = [Key(key.term, self.records.trait) for key in (first, second)]
                a, b = (self._functions[key][0] for key in constants)
                count = usual[Component(*constants)] / (a * b / 2)
                count *= 2 if first.term == second.term and first != second else 1
                weights[place] = count * self._functions[first] @ products @ self._functions[second]
            elif first.term != RESIDUAL:
                weights[place] = 2 * products[0, 0] * weight
        return weights

    def of_residual(self, squares: Floats) -> Floats:
        """The residual's weights in the variance of a sum, from the square of each record's factor in it."""
        labels, codes = self._classes
        return self._of_classes(np.bincount(codes, squares, len(labels)).astype(float))

    def _of_classes(self, shares: Floats) -> Floats:
        names = (response_name(self.records.trait, label) for label in self._classes[0])
        of_classes = dict(zip((Component.variance(RESIDUAL, name) for name in names), shares, strict=True))
        return np.array([of_classes.get(component, 0.0) for component in self.variances.components])

    @cached_property
    def _classes(self) -> tuple[np.ndarray, Integers]:
        """The residual's classes that have records, and each record's."""
        if not self.spec.residual:
            return np.array([""], object), np.zeros(len(self.records), np.intp)
        labels, codes = self.columns.coded(self.spec.residual)
        used, codes = np.unique(codes[self.records.rows], return_inverse=True)
        return labels[used], codes

    @cached_property
    def _class_shares(self) -> Floats:
        return np.bincount(self._classes[1]) / len(self.records)

    @cached_property
    def _class_times(self) -> tuple[Floats, Floats] | None:
        """Each class's first and last time, unless the classes overlap in time."""
        labels, codes = self._classes
        first, last = np.full(len(labels), np.inf), np.full(len(labels), -np.inf)
        np.minimum.at(first, codes, self.times)
        np.maximum.at(last, codes, self.times)
        order = np.argsort(first)
        return (first, last) if (last[order[:-1]] < first[order[1:]]).all() else None

    @cached_property
    def _curves(self) -> list[Curve]:
        bases = dict.fromkeys(term.basis for term in self.spec.random if term.basis)
        return [
            self.columns.curve(basis)
            for basis in bases
            if basis.function in CURVES and basis.column == self.column
        ]

    @cached_property
    def _functions(self) -> dict[Key, Floats]:
        """For each row of an S that belongs to a curve, its function's coefficients in the polynomials."""
        times, weights = quadrature(*self.span)
        projection = 2 * weights * self.polynomials(times).T
        keys = {key for component in self.variances.components for key in component}
        found: dict[Key, Floats] = {}
        for curve in self._curves:
            responses = [response_name(self.records.trait, name) for name in curve.names]
            for term in {key.term for key in keys if key.response == responses[1]}:
                functions = zip(responses, (projection @ curve.at(times)).T, strict=True)
                found |= {Key(term, response): function for response, function in functions}
        return found
