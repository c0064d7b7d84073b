"""The cuts of Ward's tree of some individuals, and the measures of how distinct their clusters are."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.numerics.ward import clusters_after

ON_THE_WAY = 0.3  # A member this far from its cluster's centre (0) to another's (1) is on the way there.
COHESION = 0.6  # the least ratio of two clusters' distance by median relationships to that by mean ones


@dataclass(frozen=True)
class Cut:
    """Two or more clusters. No measure counts an individual's relationship with itself."""

    kinship: Floats  # among all individuals, with 0 on the diagonal
    diagonal: Floats
    placed: Integers  # the individuals whose cluster is large enough to count
    cluster: Integers  # each placed individual's cluster

    @cached_property
    def sizes(self) -> Integers:
        return np.bincount(self.cluster)

    @cached_property
    def members(self) -> list[Integers]:
        return [self.placed[self.cluster == number] for number in range(len(self.sizes))]

    @cached_property
    def _means(self) -> tuple[Floats, Floats]:
        """The mean relationship with each cluster, of each placed individual and of each cluster."""
        membership = np.zeros((len(self.kinship), len(self.sizes)), np.float32)
        membership[self.placed, self.cluster] = 1
        sizes = membership.sum(axis=0)
        means = self.kinship @ membership / (sizes - membership)
        return means[self.placed], membership.T @ means / sizes[:, None]

    @cached_property
    def distances(self) -> Floats:
        """The squared distances between the clusters' centres, with infinity on the diagonal."""
        centres = self._means[1]
        distances = centres.diagonal()[:, None] + centres.diagonal() - centres - centres.T
        np.fill_diagonal(distances, np.inf)
        return np.maximum(distances, 1e-9)

    @cached_property
    def clear_shares(self) -> Floats:
        """The share of each cluster's members that are not on the way to another cluster."""
        means, centres = self._means
        offsets = means - centres[self.cluster]
        offsets -= offsets[np.arange(len(offsets)), self.cluster, None]
        is_clear = (offsets < ON_THE_WAY * self.distances[self.cluster]).all(axis=1)
        return np.bincount(self.cluster, is_clear) / self.sizes

    @cached_property
    def typical_distances(self) -> Floats:
        """Each cluster's squared distance from its nearest one, by median relationships."""

        def median(first: int, second: int) -> float:
            block = self.kinship[np.ix_(self.members[first], self.members[second])]
            return float(np.median(block[np.tri(len(block), k=-1, dtype=bool)] if first == second else block))

        inside = [median(number, number) for number in range(len(self.sizes))]
        pairs = enumerate(self.distances.argmin(axis=1).tolist())
        return np.array([inside[one] + inside[other] - 2 * median(one, other) for one, other in pairs])

    @property
    def cohesive(self) -> Flags:
        """The clusters that do not owe their distance to a few close relatives of each member."""
        return self.typical_distances >= COHESION * self.distances.min(axis=1)

    @property
    def share_between(self) -> float:
        """The share of the genomic variance that lies between the clusters."""
        shares, centres = self.sizes / len(self.placed), self._means[1]
        overall = shares @ centres @ shares
        total = self.diagonal[self.placed].mean() - overall
        return float((shares @ centres.diagonal() - overall) / max(total, 1e-9))

    def coverage(self, chosen: Flags) -> float:
        """The share of all individuals that these clusters hold, or 0 unless they are two or more."""
        return float(self.sizes[chosen].sum() / len(self.kinship)) if chosen.sum() > 1 else 0.0


def cuts_of(kinship: Floats, merges: Integers, fewest: float, least_placed: float) -> Iterator[Cut]:
    """The tree's cuts that leave this share of the individuals in clusters of `fewest`, coarsest first."""
    count, diagonal = len(kinship), kinship.diagonal()
    with_others = kinship - np.diag(diagonal)
    for clusters in range(2, int(count / fewest) + 2):
        cluster = clusters_after(merges[: count - clusters], count)
        counts = np.bincount(cluster) >= fewest
        placed = np.flatnonzero(counts[cluster])
        if len(placed) < least_placed * count:
            return
        if counts.sum() > 1:
            yield Cut(with_others, diagonal, placed, np.cumsum(counts)[cluster[placed]] - 1)
