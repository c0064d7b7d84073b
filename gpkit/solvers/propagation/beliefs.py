"""Prediction error variances (PEV) by Gaussian belief propagation between clusters (Yedidia et al. 2005).

A cluster holds its animals' records and Mendelian sampling, and a copy of each node that those involve. Its
equations are inverted exactly, with a prior on each copy that sums the messages of the other clusters. Its
own message about a node is the precision that it adds to that prior. This is exact where the clusters form
no loop.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpkit.model.design import Matrix
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.sparse_factor import SparseFactor
from gpkit.numerics.sparse_layout import Layout, layout_of
from gpkit.numerics.sparse_products import narrow
from gpkit.relationships.numerator import NumeratorRelationship
from gpkit.runtime.budget import products_in_parallel, spans
from gpkit.solvers.propagation.cost import BATCH_EQUATIONS
from gpkit.solvers.propagation.records import Nodes, Records

# A large pedigree's neighbouring batches are renewed at once, which lets threads share them. A sweep keeps
# enough turns to carry news across the generations, and its result does not depend on the threads.
FEWEST_TURNS = 24
MOST_TOGETHER = 8


class Copies(NamedTuple):
    """A batch's copies of one kind of node."""

    kind: int  # 0 for the animals
    node: Integers
    first: Integers  # each one's first equation
    message: Floats  # copies x width x width

    def entries(self) -> tuple[Integers, Integers]:
        """The rows and columns of the copies' blocks in the batch's equations."""
        row, column = np.indices(self.message.shape[1:]).reshape(2, 1, -1) + self.first[:, None]
        return row.ravel(), column.ravel()


@dataclass(frozen=True)
class Batch:
    matrix: Matrix  # the upper triangle of the clusters' equations, without the priors
    layout: Layout
    copies: list[Copies]  # of the animals, and then of other nodes that several clusters share
    home: Integers  # the copies of the clusters' own animals, among those of all animals
    periods: Matrix  # equations x means


class Beliefs:
    """The messages between all clusters, and the PEV of each animal's w that follows from them."""

    def __init__(self, numerator: NumeratorRelationship, records: Records, cluster: Integers) -> None:
        self.rows, count = records.genetic.width, len(numerator)
        self.errors = np.zeros((count, self.rows, self.rows))
        kinds = _with_owned(records)
        self._known = [np.tile(nodes.prior * np.eye(nodes.width), (nodes.levels, 1, 1)) for nodes in kinds]
        self._known[0][:, : self.rows] = 0
        batch = np.cumsum(np.bincount(cluster)) * self.rows // BATCH_EQUATIONS
        of_records = cluster[records.animal]
        shared = [_is_shared(nodes, of_records) for nodes in kinds]
        self._batches = []
        for number in np.unique(batch):
            animals, chosen = (np.flatnonzero(batch[owners] == number) for owners in (cluster, of_records))
            users = np.concatenate([of_records[chosen], cluster[animals].repeat(self.rows)])
            designs = [nodes.design[chosen] for nodes in kinds]
            designs[0] = sparse.vstack(
                [designs[0], _mendelian(numerator, animals, self.rows, kinds[0].width)]
            )
            further = None if records.further is None else Nodes(records.further[chosen], self.rows)
            built = _batch(kinds, designs, users, shared, cluster, records.periods[chosen], further)
            of_animals = built.copies[0]
            of_animals.message[:] = 0
            variances = numerator.diagonal[of_animals.node[built.home], None, None]
            of_animals.message[built.home, : self.rows, : self.rows] = np.eye(self.rows) / variances
            for copies in built.copies:
                np.add.at(self._known[copies.kind], copies.node, copies.message)
            self._batches.append(built)
        self._of_means = np.zeros((count, self.rows, built.periods.shape[1]), np.float32)

    def inform(self, animals: Integers, precisions: Floats) -> None:
        """Add what independent pseudo-records of these animals tell of their w."""
        self._known[0][animals, : self.rows, : self.rows] += precisions

    def sweep(self, count: int = 1) -> None:
        """Renew the messages so often, up and down the generations in turn."""
        together = 2 ** (max(len(self._batches) // FEWEST_TURNS, 1).bit_length() - 1)
        for left in reversed(range(count)):
            self._batches.reverse()
            turns = spans(len(self._batches), min(together, MOST_TOGETHER))
            variances = sum(self._renew(self._batches[turn], not left) for turn in turns)
        self._of_means = self._of_means @ inverse_root(np.asarray(variances)).astype(np.float32)

    def given_means(self, animals: Integers) -> Floats:
        """These animals' PEV if the periods' means were known."""
        return self.errors[animals] - self._of_means[animals] @ self._of_means[animals].mT

    def along(self, directions: Floats) -> tuple[Floats, Floats]:
        """The PEV of `directions` @ w, and the part of it that is due to the periods' means."""
        of_means = [
            np.square(direction.astype(np.float32) @ self._of_means).sum(axis=1) for direction in directions
        ]
        return np.array([self.errors @ direction @ direction for direction in directions]), np.array(of_means)

    def _renew(self, batches: list[Batch], with_means: bool) -> Floats | float:
        """Renew these batches' messages, and return their part of the covariance of the periods' means."""
        found = products_in_parallel(lambda batch: self._inverted(batch, with_means), batches)
        for batch, (messages, _) in zip(batches, found, strict=True):
            for copies, message in zip(batch.copies, messages, strict=True):
                np.add.at(self._known[copies.kind], copies.node, message - copies.message)
                copies.message[:] = message
        return sum(covariance for _, covariance in found)

    def _inverted(self, batch: Batch, with_means: bool) -> tuple[list[Floats], Floats | float]:
        """Keep the PEV of a batch's animals; return its messages and its part of the means' covariance."""
        priors = [self._known[copies.kind][copies.node] - copies.message for copies in batch.copies]
        entries = [copies.entries() for copies in batch.copies]
        added = np.concatenate([prior.ravel() for prior in priors]), tuple(np.hstack(entries))
        factor = SparseFactor(batch.layout, batch.matrix + sparse.csr_array(added, batch.matrix.shape))
        errors = [
            factor.inverse_at(*at).reshape(prior.shape) for at, prior in zip(entries, priors, strict=True)
        ]
        messages = [
            (1 / error if error[0].size == 1 else np.linalg.inv(error)) - prior
            for prior, error in zip(priors, errors, strict=True)
        ]
        animals, first = batch.copies[0].node[batch.home], batch.copies[0].first[batch.home]
        self.errors[animals] = errors[0][batch.home, : self.rows, : self.rows]
        if not with_means:
            return messages, 0.0
        solved = factor.solve(batch.periods.toarray())
        self._of_means[animals] = solved[first[:, None] + np.arange(self.rows)]
        return messages, batch.periods.T @ solved


def inverse_root(covariance: Floats) -> Floats:
    """A square M that whitens variables with this covariance, and drops those that repeat others."""
    deviations = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    kept = values > 1e-7
    usable = covariance.diagonal() > 0
    return (usable / deviations)[:, None] * vectors * kept / np.sqrt(np.where(kept, values, 1))


def _with_owned(records: Records) -> list[Nodes]:
    """The animals and the other nodes. A dam's node takes in her permanent environment.

    Her records hardly tell that from her maternal effect, so the messages must hold their covariance.
    """
    genetic, owned = records.genetic, [nodes for nodes in records.others if nodes.owner is not None]
    width, start, parts = sum(nodes.width for nodes in (genetic, *owned)), 0, []
    for nodes in (genetic, *owned):
        level, place = np.divmod(nodes.design.indices, nodes.width)
        columns = (level if nodes.owner is None else nodes.owner[level]) * width + start + place
        shape = len(records.animal), genetic.levels * width
        parts.append(sparse.csr_array((nodes.design.data, columns, nodes.design.indptr), shape))
        start += nodes.width
    return [
        Nodes(sum(parts[1:], parts[0]), width),
        *(nodes for nodes in records.others if nodes.owner is None),
    ]


def _is_shared(nodes: Nodes, cluster: Integers) -> np.ndarray:
    """Whether each node has records in several clusters. `cluster` is that of each record."""
    node, user = nodes.design.indices // nodes.width, cluster.repeat(np.diff(nodes.design.indptr))
    last = np.zeros(nodes.levels, np.intp)
    last[node] = user
    return np.bincount(node, last[node] != user, nodes.levels) > 0


def _mendelian(numerator: NumeratorRelationship, animals: Integers, rows: int, width: int) -> Matrix:
    """The whitened deviations of these animals' w from their parents' mean."""
    members = np.column_stack([animals, numerator.pedigree.parents[animals]])
    animal, role = np.nonzero(members >= 0)
    values = np.where(role, -0.5, 1) / np.sqrt(numerator.mendelian[animals[animal]])
    within = np.arange(rows)[:, None]
    at = (animal * rows + within).ravel(), (members[animal, role] * width + within).ravel()
    return sparse.csr_array((np.tile(values, rows), at), (len(animals) * rows, len(numerator) * width))


def _batch(
    kinds: list[Nodes],
    designs: list[Matrix],
    users: Integers,
    shared: list[np.ndarray],
    cluster: Integers,
    periods: Matrix,
    further: Nodes | None,
) -> Batch:
    """The equations of some clusters. `users` has the cluster of each row of the designs."""
    parts, found, priors, size = [], [], [], 0
    for kind, (nodes, design) in enumerate(zip(kinds, designs, strict=True)):
        entries, width = design.tocoo(), nodes.width
        keys, copy = np.unique(users[entries.row] * nodes.levels + entries.col // width, return_inverse=True)
        at = entries.row, copy * width + entries.col % width
        parts.append(sparse.csr_array((entries.data, at), (len(users), len(keys) * width)))
        user, node = np.divmod(keys, nodes.levels)
        if not kind:
            home, animal_keys = np.flatnonzero(cluster[node] == user), keys
        sends = shared[kind][node] | (not kind)
        first = size + width * np.flatnonzero(sends)
        found.append(Copies(kind, node[sends], first, np.zeros((len(first), width, width))))
        priors.append(np.repeat(nodes.prior * ~sends, width))
        size += len(keys) * width
    design, found = sparse.hstack(parts, "csr"), [copies for copies in found if len(copies.node)]
    products = (design.T @ design).tocsr()
    for copies in found:  # the first messages take all other effects as known
        copies.message[:] = products[copies.entries()].reshape(copies.message.shape)
    at = tuple(np.hstack([copies.entries() for copies in found]))
    matrix = products + sparse.diags_array(np.concatenate(priors))
    pattern = (abs(matrix) + sparse.csr_array((np.ones(len(at[0])), at), matrix.shape)).sign()
    is_fixed = np.repeat([nodes.is_fixed for nodes in kinds], [part.shape[1] for part in parts])
    means = sparse.diags_array(is_fixed.astype(float)) @ design[: periods.shape[0]].T @ periods
    if further:
        entries = further.design.tocoo()
        node, place = np.divmod(entries.col, further.width)
        columns = (
            np.searchsorted(animal_keys, users[entries.row] * kinds[0].levels + node) * kinds[0].width + place
        )
        of_copies = sparse.csr_array((entries.data, (columns, entries.row)), (size, periods.shape[0]))
        means = sparse.hstack([means, of_copies @ periods])
    layout = layout_of(pattern, np.zeros(0, np.intp), np.zeros(size, bool))
    return Batch(narrow(sparse.triu(matrix, format="csr")), layout, found, home, means.tocsr())
