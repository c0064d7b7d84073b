"""Finding distinct lines, breeds and large families among individuals, from their relationships.

A sample is clustered by Ward's method, and each cut of that tree is tested. A cluster is distinct if

    few of its members lie on the way to another cluster, as many do in a population that interbreeds
    its typical pair of members is related, which does not hold for a heap of small families

Lines may be close, but must be large. Together they must lack heterozygotes (Wahlund 1928), which the
half-sib families of one population do not. Outbred families must be further apart than half-sib families.
Families of inbred lines vary along long segments as much as they differ, so they are clustered on
G (G + cI)^-1, in which the long segments weigh no more than the short ones.

Ridge regression on the sample's groups then gives every individual a share in each group.
"""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from gpkit.data.groups import NO_GROUP
from gpkit.numerics import dense
from gpkit.numerics.arrays import Flags, Floats, Integers, Texts
from gpkit.numerics.coded import Coded
from gpkit.numerics.packed import MISSING
from gpkit.numerics.ward import merges_among, ward_merges
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.interface import Relationship
from gpkit.validation.cluster_tests import Cut, cuts_of

MARKERS = 2000  # At most this many markers are read, evenly spaced.
SAMPLE_FACTOR = 16  # The sample has this times the root of the number of individuals.
LARGEST_SAMPLE = 1500
FEWEST_SAMPLED = 6  # the fewest sampled members of a cluster
FEWEST_IN_A_FAMILY = 15
FEWEST_IN_A_GROUP = 10  # the fewest members of a group, after everybody has joined one
FEWEST_IN_A_LINE = 50
LINE_SHARE = 0.18  # A smaller line must hold this share of the population.
FEW_LINES, FAR_APART = 4, 0.2  # So few large lines with this share of the variance may have any inbreeding.
LEAST_BETWEEN_LINES = 0.06  # the share of the genomic variance; an Fst of about 0.03
FAMILY_DISTANCE = 0.7  # squared, on G's scale: half-sib families are 0.5 apart, and full-sib families 1
INBRED = 0.5  # the inbreeding coefficient from which individuals count as inbred lines
CLEAR = 0.85  # the share of a distinct cluster's members that are not on the way to another
IN_LINES, IN_FAMILIES = 0.85, 0.7  # the share of the individuals that the distinct clusters must hold
CROSS = 0.35  # An outbred individual that is this far on the way to another group joins neither.


@dataclass(frozen=True)
class _Sample:
    """Some individuals of a population."""

    kinship: Floats  # G among them
    times: Callable[[Floats], Floats]  # the product of everybody's relationships with them and some vectors
    inbreeding: Callable[[Integers], float]  # the inbreeding of some of them, at their own allele frequencies
    has_calls: bool = True  # without them, the inbreeding is rough


def distinct_groups(relationship: Relationship, members: Integers, ids: Texts) -> Integers:
    """The group or NO_GROUP of a population's `members`, which have these IDs. Without groups, all are 0."""
    count = len(ids)
    if count < 2 * FEWEST_IN_A_FAMILY:
        return np.zeros(count, np.intp)
    # A sample by the IDs' checksums does not depend on the order of a file's rows.
    order = np.argsort([zlib.crc32(name.encode()) for name in ids], kind="stable")
    sampled = order[: min(int(SAMPLE_FACTOR * np.sqrt(count)), LARGEST_SAMPLE)]
    genotypes = relationship.features
    sample = (
        _of_genotypes(genotypes, members, sampled)
        if genotypes
        else _of_matrix(relationship.select(members), sampled)
    )
    everybody = np.arange(len(sampled))
    groups = _Search(sample, ward_merges(sample.kinship), count / len(sampled)).groups(everybody)
    if len(groups) < 2:
        return np.zeros(count, np.intp)
    outbred = sample.inbreeding(everybody) <= INBRED
    shares = _shares(sample, sampled, groups, leave_out=outbred)
    if not outbred:
        return _nearest(-shares)
    # Shares alone would hide a group of crosses, which lies between two others.
    centres = np.array([shares[sampled[group]].mean(axis=0) for group in groups])
    distances = np.square(centres).sum(axis=1) - 2 * shares @ centres.T  # squared, less a constant
    nearest = _nearest(distances)
    apart = np.square(centres[:, None] - centres).sum(axis=2)[nearest]
    margins = distances - distances[np.arange(count), nearest, None]
    is_cross = (margins < (1 - 2 * CROSS) * apart)[:, np.unique(nearest)].any(axis=1)
    return np.where(is_cross, NO_GROUP, nearest)


def _nearest(distances: Floats) -> Integers:
    """Each individual's nearest group, among the groups that are nearest to enough individuals."""
    sizes = np.bincount(distances.argmin(axis=1), minlength=distances.shape[1])
    return np.where(sizes >= FEWEST_IN_A_GROUP, distances, np.inf).argmin(axis=1)


def _of_genotypes(genotypes: Genomic, members: Integers, sampled: Integers) -> _Sample:
    whole = genotypes.coded
    chosen = np.linspace(0, whole.markers - 1, min(MARKERS, whole.markers)).astype(np.intp)
    values = None if whole.values is None else whole.values[chosen]
    calls = whole.calls.select_markers(chosen)
    coded = Coded(calls, whole.group, whole.fill[:, chosen], whole.centre[:, chosen], values).select(members)
    divisor = genotypes.divisor * len(chosen) / whole.markers
    of_sample = coded.select(sampled)
    codes, rounded = of_sample.dense(np.float32), of_sample.calls.hard_calls()

    def inbreeding(some: Integers) -> float:
        tally = rounded.tally(np.isin(np.arange(len(sampled)), some))[:, :MISSING]
        none, one, two = (tally / np.maximum(tally.sum(axis=1, keepdims=True), 1)).T
        lacking = 1 - one.sum() / max(2 * (none + one / 2) @ (two + one / 2), 1e-9)
        return float(lacking * calls.ploidy / 2)  # a diploid's F at the same share of G between groups

    return _Sample(
        codes.T @ codes / np.float32(divisor),
        lambda vectors: coded.times(codes @ vectors) / divisor,
        inbreeding,
    )


def _of_matrix(relationship: Relationship, sampled: Integers) -> _Sample:
    """A sample from a stored matrix, taken to be on G's scale unless its diagonal exceeds inbred lines'."""
    matrix = relationship.select(sampled).matrix()
    unit = max(matrix.diagonal().mean() / 2, 1)
    kinship = (matrix / unit).astype(np.float32)

    def times(vectors: Floats) -> Floats:
        spread = np.zeros((len(relationship), vectors.shape[1]))
        spread[sampled] = vectors
        return relationship.times(spread) / unit

    def inbreeding(members: Integers) -> float:
        coancestry = kinship[np.ix_(members, members)].mean() / 2
        return float((kinship.diagonal()[members].mean() - 1 - coancestry) / max(1 - coancestry, 1e-9))

    return _Sample(kinship, times, inbreeding, has_calls=False)


def _centred(kinship: Floats) -> Floats:
    means = kinship.mean(axis=0)
    return kinship - means - means[:, None] + means.mean()


def _ridge_inverse(kinship: Floats) -> tuple[Floats, float]:
    """The inverse (G + cI)^-1, and the ridge c, which is G's mean diagonal."""
    ridge = max(float(kinship.diagonal().mean()), 1e-3)
    return dense.inverse_with_determinant(kinship + ridge * np.eye(len(kinship)))[0], ridge


def _whitened(kinship: Floats) -> Floats:
    """G (G + cI)^-1, scaled to a diagonal of 1."""
    inverse, ridge = _ridge_inverse(kinship)
    smoother = (np.eye(len(kinship)) - ridge * inverse).astype(np.float32)
    roots = np.sqrt(np.maximum(smoother.diagonal(), 1e-6))
    return smoother / roots / roots[:, None]


def _shares(sample: _Sample, sampled: Integers, groups: list[Integers], leave_out: bool) -> Floats:
    """Every individual's predicted share in each group.

    `leave_out` keeps a sampled individual out of its prediction, which shows a cross that joined a cluster.
    """
    known = np.concatenate(groups)
    membership = np.repeat(np.eye(len(groups)), list(map(len, groups)), axis=0)
    inverse = _ridge_inverse(sample.kinship[np.ix_(known, known)])[0]
    mean = membership.mean(axis=0)
    weights = np.zeros((len(sampled), len(groups)))
    weights[known] = inverse @ (membership - mean)
    shares = mean + sample.times(weights)
    if leave_out:
        shares[sampled[known]] = membership - weights[known] / inverse.diagonal()[:, None]
    return shares


@dataclass(frozen=True)
class _Search:
    sample: _Sample
    merges: Integers  # Ward's tree of the sample
    weight: float  # the individuals that each sampled one stands for

    def groups(self, chosen: Integers) -> list[Integers]:
        """Split these sampled individuals into families, or lines to search in turn, or leave them as one."""
        fewest = max(FEWEST_IN_A_FAMILY / self.weight, FEWEST_SAMPLED)
        if len(chosen) < 2 * fewest:
            return [chosen]
        kinship = _centred(self.sample.kinship[np.ix_(chosen, chosen)])
        inbreeding = self.sample.inbreeding(chosen)
        merges = merges_among(self.merges, chosen)
        lines = None
        for cut in cuts_of(kinship, merges, fewest, IN_LINES):
            if cut.sizes[cut.sizes >= self._smallest_line].sum() < IN_LINES * len(chosen):
                break
            # By a rough inbreeding, two close lines may not pass on their own, so finer cuts are tried too.
            if lines and (self.sample.has_calls or len(cut.sizes) > FEW_LINES):
                break
            if self._are_lines(cut, chosen, inbreeding):
                lines = cut
        if lines:
            return [group for members in lines.members for group in self.groups(chosen[members])]
        families = None
        if inbreeding > INBRED:
            whitened = _whitened(kinship)
            families = _families(cuts_of(whitened, ward_merges(whitened), fewest, IN_FAMILIES), 0)
        elif np.mean((kinship > FAMILY_DISTANCE / 3).sum(axis=1) > fewest / 2) > IN_FAMILIES:
            families = _families(cuts_of(kinship, merges, fewest, IN_FAMILIES), FAMILY_DISTANCE)
        return [chosen[members] for members in families.members] if families else [chosen]

    def _are_lines(self, cut: Cut, chosen: Integers, inbreeding: float) -> bool:
        large = cut.sizes >= self._smallest_line
        if cut.share_between < LEAST_BETWEEN_LINES or cut.coverage(large) < IN_LINES:
            return False
        clear = large & (cut.clear_shares >= CLEAR)
        if cut.coverage(clear) < IN_LINES or cut.coverage(clear & cut.cohesive) < IN_LINES:
            return False
        are_few = (
            len(cut.sizes) <= FEW_LINES
            and cut.coverage(cut.sizes * self.weight >= FEWEST_IN_A_LINE) >= IN_LINES
        )
        if are_few and cut.share_between >= FAR_APART:
            return True
        # Crosses make up for the heterozygotes that their parents' lines lack, so those two count alone too.
        distances = np.where(np.isfinite(cut.distances) & np.outer(large, large), cut.distances, 0)
        farthest = [cut.members[cluster] for cluster in divmod(int(distances.argmax()), len(distances))]
        inbreeding = max(inbreeding, self.sample.inbreeding(chosen[np.concatenate(farthest)]))
        return inbreeding >= cut.share_between / 5  # Large lines give a half, and those of few parents less.

    @property
    def _smallest_line(self) -> float:
        """The fewest sampled members of a line."""
        return min(FEWEST_IN_A_LINE / self.weight, LINE_SHARE * len(self.sample.kinship))


def _families(cuts: Iterable[Cut], least_distance: float) -> Cut | None:
    """The cut with the most distinct families, if they hold enough of the individuals."""

    def clear(cut: Cut) -> Flags:
        """The clear clusters, except any that holds most individuals: the remainder beside a few families."""
        return (cut.clear_shares >= CLEAR) & (cut.sizes <= len(cut.kinship) / 2)

    likely = [
        cut
        for cut in cuts
        if np.median(cut.distances.min(axis=1)) >= least_distance and cut.coverage(clear(cut)) >= IN_FAMILIES
    ]
    for cut in sorted(likely, key=lambda cut: -clear(cut).sum()):
        if (
            cut.coverage(clear(cut) & cut.cohesive) >= IN_FAMILIES
            and np.median(cut.typical_distances) >= least_distance
        ):
            return cut
    return None
