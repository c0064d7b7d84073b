"""A trial's terms on its table of lines by environments, where a product with V is a product with K.

With Z the incidence of the plots in the table's cells, (S (x) K) Z'v is K T S for the table T = Z'v.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpkit.model.design import Matrix, incidence
from gpkit.model.mixed_model import MixedModel
from gpkit.model.terms import ScaledTerm
from gpkit.numerics.arrays import Floats, Integers, codes_of

INDEPENDENT, OF_CELLS = "independent lines", "independent cells"  # the kernels of terms without a K


class LineTerm(NamedTuple):
    """A term with an effect for each line, or for each cell."""

    kernel: str  # the name of its K
    spread: Floats  # environments x rows of S: what takes the rows' effects to the environments'

    def covariance(self, s: Floats) -> Floats:
        """The term's covariances between the environments."""
        return self._kept(self.spread @ s @ self.spread.T)

    def derivative(self, by_environments: Floats) -> Floats:
        """The derivatives by S, from the derivatives by the covariances between environments."""
        return self.spread.T @ self._kept(by_environments) @ self.spread

    def _kept(self, matrix: Floats) -> Floats:
        return np.diag(matrix.diagonal()) if self.kernel == OF_CELLS else matrix


class Factor(NamedTuple):
    """An independent term of the plots, such as blocks, with only the effects that have records."""

    incidence: Matrix
    part: Integers  # each effect's row of S
    level: Integers


class Covariances(NamedTuple):
    """V at some variances."""

    lines: dict[str, Floats]  # for each kernel, the sum of its terms' covariances between environments
    factors: Floats  # the variance of each effect of the factors
    residual: Floats  # the variance of each plot


def obstacle_of(model: MixedModel) -> str:
    """Why a model is no table of lines by environments, or '' if it is one."""
    if not (model.spec.environment and model.inherited and model.inherited[0].relationship):
        return "serves only trials of related lines"
    if len(model.traits) > 1 or any(len(term.slots) > 1 for term in model.random):
        return "takes one trait, and no curves or sums of parents"
    table = Table(model)
    if any(term.relationship or not term.is_diagonal for term in table.factors):
        return "takes no term beside the lines but independent ones. Adjust each field with gpkit means first"
    if any(
        term not in table.line_terms or table.line_terms[term].kernel != table.kernel
        for term in model.inherited
    ):
        return "takes one relationship in the breeding value"
    return ""


@dataclass(frozen=True, eq=False)
class Table:
    """A trial as a table of lines by environments.

    The lines are the related term's levels, followed by any entries without genotypes.
    """

    model: MixedModel

    @property
    def main(self) -> ScaledTerm:
        return self.model.inherited[0]

    @property
    def kernel(self) -> str:
        return self.main.random_effect.relationship.name

    @cached_property
    def line(self) -> Integers:
        """Each plot's line."""
        level, _, loading = self.main.slots[0]
        line = level.copy()
        others = self.model.individual[loading == 0]
        line[loading == 0] = self.main.levels + np.unique(others, return_inverse=True)[1]
        return line

    @cached_property
    def environment(self) -> Integers:
        """Each plot's environment."""
        codes = np.zeros(self.model.size, np.intp)
        for code, response in enumerate(self.model.responses):
            codes[response.records] = code
        return codes

    @cached_property
    def shape(self) -> tuple[int, int]:
        return max(int(self.line.max()) + 1, self.main.levels), len(self.model.responses)

    @cached_property
    def cells(self) -> Matrix:
        """Z, with all environments of the first line, then those of the next."""
        lines, environments = self.shape
        return incidence(self.line * environments + self.environment, lines * environments, self.model.roots)

    @cached_property
    def line_terms(self) -> dict[ScaledTerm, LineTerm]:
        found = {term: self._on_lines(term) for term in self.model.random}
        return {term: on_lines for term, on_lines in found.items() if on_lines}

    def _on_lines(self, term: ScaledTerm) -> LineTerm | None:
        level, part, loading = term.slots[0]
        present = self.main.slots[0].loading != 0 if term.relationship else np.ones(len(level), bool)
        spread = np.zeros((self.shape[1], len(term.rows)))
        spread[self.environment[present], part[present]] = (loading / self.model.roots)[present]
        expected = present * self.model.roots * spread.sum(axis=1)[self.environment]
        if not np.allclose(loading, expected, rtol=1e-9, atol=0):
            return None
        if term.relationship:
            same = np.array_equal(level[present], self.line[present]) and term.levels == self.main.levels
            return LineTerm(term.random_effect.relationship.name, spread) if same else None
        if _same_groups([level], [self.line]):
            return LineTerm(INDEPENDENT, spread)
        return LineTerm(OF_CELLS, spread) if _same_groups([level], [self.line, self.environment]) else None

    @cached_property
    def factors(self) -> dict[ScaledTerm, Factor]:
        found = {}
        for term in self.model.random:
            if term not in self.line_terms:
                used = np.unique(term.incidence.indices[term.incidence.data != 0])
                found[term] = Factor(term.incidence[:, used], *np.divmod(used, term.levels))
        return found

    @cached_property
    def of_factors(self) -> Matrix:
        """The incidence of all factors' effects, side by side."""
        none = sparse.csr_array((self.model.size, 0))
        return sparse.hstack([none, *(factor.incidence for factor in self.factors.values())], "csr")

    @cached_property
    def matrices(self) -> dict[str, Floats]:
        """Each K, once the model's terms hold them."""
        return {line.kernel: term.k for term, line in self.line_terms.items() if term.relationship}

    @cached_property
    def _single_matrices(self) -> dict[str, Floats]:
        return {kernel: k.astype(np.float32) for kernel, k in self.matrices.items()}

    def diagonal(self, kernel: str) -> Floats:
        """A kernel's diagonal, for all lines."""
        if kernel not in self.matrices:
            return np.ones(self.shape[0])
        return np.pad(self.matrices[kernel].diagonal(), (0, self.shape[0] - self.main.levels))

    def covariances(self, variances: Floats) -> Covariances:
        matrices, lines = dict(self.model.matrices(variances)), dict[str, Floats]()
        for term, on_lines in self.line_terms.items():
            lines[on_lines.kernel] = lines.get(on_lines.kernel, 0) + on_lines.covariance(matrices[term])
        factors = [matrices[term].diagonal()[factor.part] for term, factor in self.factors.items()]
        residual = self.model.residual
        of_plots = matrices[residual].diagonal()[residual.slots[0].part]
        return Covariances(lines, np.concatenate([np.zeros(0), *factors]), of_plots)

    def sums(self, vectors: Floats) -> Floats:
        """Z' vectors, as lines x environments x vectors."""
        return (self.cells.T @ vectors).reshape(*self.shape, -1)

    def on_plots(self, tables: Floats) -> Floats:
        """Z tables"""
        return self.cells @ tables.reshape(self.cells.shape[1], -1)

    def related(self, kernel: str, tables: Floats) -> Floats:
        """K tables. Several vectors are probes or serve the errors, and need only single precision."""
        if kernel not in self.matrices:
            return tables
        k = (self.matrices if tables.shape[2] == 1 else self._single_matrices)[kernel]
        product = np.zeros(tables.shape)
        product[: len(k)].reshape(len(k), -1)[:] = k @ tables[: len(k)].reshape(len(k), -1).astype(k.dtype)
        return product

    def times(self, covariances: Covariances, vectors: Floats) -> Floats:
        """V vectors"""
        sums = self.sums(vectors)
        related = {kernel: self.related(kernel, sums) for kernel in covariances.lines}
        return self.combined(covariances, vectors, related)

    def combined(self, covariances: Covariances, vectors: Floats, related: dict[str, Floats]) -> Floats:
        """V vectors, from each kernel's product with their sums."""
        product = self.on_plots(reduce(np.add, (s @ related[name] for name, s in covariances.lines.items())))
        product += covariances.residual[:, None] * vectors
        if self.factors:
            product += self.of_factors @ (covariances.factors[:, None] * (self.of_factors.T @ vectors))
        return product

    def forms(self, left: Floats, right: Floats) -> Floats:
        """For each variance, the mean of left' dV/d(variance) right over the pairs of columns."""
        of_left, of_right = self.sums(left), self.sums(right)
        products = {
            kernel: np.tensordot(of_left, self.related(kernel, of_right), ([0, 2], [0, 2]))
            for kernel in {on_lines.kernel for on_lines in self.line_terms.values()}
        }

        def by_entries(term: ScaledTerm) -> Floats:
            if on_lines := self.line_terms.get(term):
                return on_lines.derivative(products[on_lines.kernel])
            first, second, part = left, right, term.slots[0].part
            if factor := self.factors.get(term):
                first, second, part = factor.incidence.T @ left, factor.incidence.T @ right, factor.part
            return np.diag(np.bincount(part, np.einsum("ij,ij->i", first, second), len(term.rows)))

        forms = [term.parameters_of(by_entries(term)) for term in self.model.terms]
        return np.concatenate(forms) / left.shape[1]


def _same_groups(first: list[Integers], second: list[Integers]) -> bool:
    """Whether two lists of columns group the plots in the same way."""
    return bool(codes_of(first).max() == codes_of(second).max() == codes_of([*first, *second]).max())
