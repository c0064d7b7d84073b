"""A covariance V~ near the trial's V, whose equations are small enough to be solved exactly.

S (x) K has a component for each principal direction of S and each eigenvector of K. V~ keeps the strongest
of them, and takes each line's rest as independent of the other lines'. So V~ = D + F F', where D has a block
for each line, and F holds the kept components and the effects of the factors. By the Woodbury identity,
with X among the columns of F,

    P~ = D^-1 - D^-1 F C^-1 F' D^-1        C = F' D^-1 F + (1 for each random effect)

If all components are kept, V~ is V.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gpkit.model.design import Matrix, as_dense
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.solvers.kronecker.table import Covariances, Table

FEWEST_COMPONENTS, MOST_COMPONENTS = 4000, 10_000  # the components kept, if there are so many
OF_AN_ENVIRONMENT = 200  # the components kept for each environment, between those limits
WEAKEST = 1e-6  # a component's ratio of signal to noise, below which it is never kept
HALVINGS, LARGEST_MULTIPLE = 30, 3


def component_count(environments: int) -> int:
    return min(max(OF_AN_ENVIRONMENT * environments, FEWEST_COMPONENTS), MOST_COMPONENTS)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The positive eigenvalues of K in falling order, with their eigenvectors in single precision."""

    values: Floats
    vectors: Floats  # in rows

    @classmethod
    def of(cls, k: Floats) -> "Spectrum":
        values, vectors = dense.eigen(k.astype(np.float32))
        rank = int((values > 1e-6 * values[-1]).sum())
        return cls(values[::-1][:rank].astype(float), np.ascontiguousarray(vectors.T[::-1][:rank]))


class Preconditioner:
    def __init__(
        self, table: Table, spectrum: Spectrum, covariances: Covariances, matched: bool = False
    ) -> None:
        """Factorise V~'s equations. If `matched`, scale the lines' rests so that V~ has V's mean PEV."""
        self.table, self.spectrum, self.covariances = table, spectrum, covariances
        self.weights = 1 / covariances.residual
        self.precision = (table.cells.power(2).T @ self.weights).reshape(table.shape)  # Z'R^-1 Z
        self.directions, self.turn, self.ranks = self._strongest()
        self.blocks = [
            slice(end - rank, end) for rank, end in zip(self.ranks, np.cumsum(self.ranks), strict=True)
        ]
        self.width = int(self.ranks.sum())
        leading = slice(self.ranks.max())
        features = np.sqrt(spectrum.values[leading, None]) * spectrum.vectors[leading]
        self.features = np.pad(features, ((0, 0), (0, table.shape[0] - table.main.levels)))
        captured = np.array([np.einsum("jl,jl->l", *[self.features[:rank]] * 2) for rank in self.ranks])
        self.rest = np.maximum(table.diagonal(table.kernel) - captured, 0).T  # lines x directions
        self.rest[:, self.ranks == len(spectrum.values)] = 0
        if matched:
            self.rest *= self._matching_multiples()
        self.line_covariance = self._line_covariance(self.rest)
        self.damping = self._damping(self.line_covariance)
        self.errors = self.line_covariance @ self.damping  # of a line's own effects, were all others known
        scaled = table.of_factors @ sparse.diags_array(np.sqrt(np.maximum(covariances.factors, 0)))
        self.others = sparse.hstack([scaled, table.model.fixed], "csr")  # the sparse columns of F
        self.of_others = table.cells.T @ (sparse.diags_array(self.weights) @ self.others)  # Z'R^-1 times them
        self.factor = dense.cholesky(self._coefficients())

    def _strongest(self) -> tuple[Floats, Floats, Integers]:
        """Columns whose cross-product is S, their unit vectors, and how many eigenvectors each keeps."""
        tested = np.maximum(np.count_nonzero(self.precision, axis=0), 1)
        scale = np.sqrt(self.precision.sum(axis=0) / np.sqrt(tested * len(self.precision)))
        values, turn = np.linalg.eigh(self.covariances.lines[self.table.kernel] * np.outer(scale, scale))
        values, turn = np.maximum(values[::-1], 0), turn[:, ::-1]
        strengths = np.outer(values, self.spectrum.values)
        weakest = np.append(np.sort(strengths, axis=None)[::-1], 0)[
            min(component_count(len(turn)), strengths.size)
        ]
        ranks = (strengths > max(weakest, WEAKEST)).sum(axis=1)
        return turn * np.sqrt(values) / scale[:, None], turn, ranks

    def _line_covariance(self, rest: Floats) -> Floats:
        """For each line, the covariances between environments of the effects that D holds."""
        total = (self.directions * rest[:, None, :]) @ self.directions.T
        for kernel, s in self.covariances.lines.items():
            if kernel != self.table.kernel:
                total += self.table.diagonal(kernel)[:, None, None] * s
        return total

    def _damping(self, line_covariance: Floats) -> Floats:
        """For each line, the matrix that takes Z'R^-1 to Z'D^-1."""
        return np.linalg.inv(np.eye(self.table.shape[1]) + self.precision[:, :, None] * line_covariance)

    def information(self, damping: Floats) -> Floats:
        """For each line, Z'D^-1 Z between the directions."""
        return self.directions.T @ (damping * self.precision[:, None, :]) @ self.directions

    @cached_property
    def mean_information(self) -> Floats:
        """For each direction, what the mean line's records tell of its effect."""
        count = self.table.main.levels
        rest = self.rest[:count]
        information = self.information(self._damping(self._line_covariance(self.rest)))[:count]
        mean = np.einsum("laa->a", information) / count
        return mean / np.maximum(1 - np.einsum("la,laa->a", rest, information) / count, 1e-9)

    def _matching_multiples(self) -> Floats:
        """For each direction, the multiple of the rest's variance at which V~ has the mean PEV of V.

        Both are known on a complete table with the mean information, as sums over the eigenvalues.
        """
        count = self.table.main.levels
        values = np.pad(self.spectrum.values, (0, count - len(self.spectrum.values)))
        kept = values * (np.arange(count) < self.ranks[:, None])
        rest = self.rest[:count].mean(axis=0)

        def mean_error(variances: Floats) -> Floats:
            return (variances / (1 + variances * self.mean_information[:, None])).mean(axis=1)

        wanted, multiples = mean_error(values), np.zeros(len(rest))
        for halving in range(1, HALVINGS):
            trial = multiples + LARGEST_MULTIPLE * 0.5**halving
            multiples = np.where(mean_error(kept + (trial * rest)[:, None]) <= wanted, trial, multiples)
        return multiples

    def _coefficients(self) -> Floats:
        """The lower triangle of C."""
        size = self.width + self.others.shape[1]
        matrix, information = np.zeros((size, size)), self.information(self.damping)
        to_directions = _block_diagonal(self.directions.T @ self.damping) @ self.of_others
        count = len(self.ranks)
        for first, columns in enumerate(self.blocks):
            features = self.features[: self.ranks[first]]
            weighted = [
                self.features[: self.ranks[a]] * information[:, a, first] for a in range(first, count)
            ]
            matrix[columns.start : self.width, columns] = np.vstack(weighted) @ features.T
            matrix[self.width :, columns] = to_directions[first::count].T @ features.T
        absorbed = self.of_others.T @ (_block_diagonal(self.errors) @ self.of_others)
        products = self.others.T @ (sparse.diags_array(self.weights) @ self.others)
        matrix[self.width :, self.width :] = as_dense(products - absorbed)
        random = np.arange(size - self.table.model.fixed.shape[1])
        matrix[random, random] += 1
        return matrix

    @property
    def log_determinants(self) -> float:
        """log|V~| + log|X' V~^-1 X|"""
        of_blocks = np.log(self.covariances.residual).sum() - np.linalg.slogdet(self.damping)[1].sum()
        return float(of_blocks + 2 * np.log(self.factor.diagonal()).sum())

    def _on_table(self, effects: Floats) -> Floats:
        """The table of lines x environments x vectors that these effects of the kept components give."""
        scores = [self.features[: len(effects[block])].T @ effects[block] for block in self.blocks]
        return self.directions @ np.stack(scores, axis=1)

    def __call__(self, vectors: Floats) -> Floats:
        """P~ vectors"""
        weighted = self.weights[:, None] * vectors
        sums = self.table.sums(weighted)
        flat = (self.table.cells.shape[1], -1)
        scores = np.ascontiguousarray((self.directions.T @ (self.damping @ sums)).transpose(1, 0, 2))
        right = [self.features[:rank] @ score for rank, score in zip(self.ranks, scores, strict=True)]
        right.append(self.others.T @ weighted - self.of_others.T @ (self.errors @ sums).reshape(flat))
        effects = dense.solve_lower(self.factor, dense.solve_lower(self.factor, np.vstack(right)), True)
        fitted = self._on_table(effects)
        sums -= self.precision[:, :, None] * fitted
        sums -= (self.of_others @ effects[self.width :]).reshape(sums.shape)
        fitted += self.errors @ sums
        explained = self.table.on_plots(fitted)
        explained += self.others @ effects[self.width :]
        explained *= self.weights[:, None]
        weighted -= explained
        return weighted

    def probes(self, count: int, rng: np.random.Generator) -> Floats:
        """Random vectors with the covariance V~. For one seed, they change little when the variances do."""

        def signs(*shape: int) -> Floats:
            return rng.integers(0, 2, (*shape, count), np.int8) * 2.0 - 1

        table, environments = self.table, self.table.shape[1]
        probes = np.sqrt(self.covariances.residual)[:, None] * signs(table.model.size)
        random = table.of_factors.shape[1]
        probes += self.others[:, :random] @ signs(random)
        of_lines = np.linalg.cholesky(self.line_covariance + 1e-10 * np.eye(environments)) @ signs(
            *table.shape
        )
        turned = self.turn.T @ signs(len(self.spectrum.values), environments)
        kept = np.vstack([turned[:rank, direction] for direction, rank in enumerate(self.ranks)])
        return probes + table.on_plots(of_lines + self._on_table(kept))


def _block_diagonal(blocks: Floats) -> Matrix:
    places = np.arange(len(blocks) + 1)
    return sparse.bsr_array((blocks, places[:-1], places)).tocsr()
