"""Merging several sets of genotypes into one, with more animals, more markers, or both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from gpkit.data.alignment import Alignment, align, check_coding, check_naming
from gpkit.data.collecting import BLOCK_CALLS, check_size, collected
from gpkit.data.findings import Findings
from gpkit.data.genotypes import UNKNOWN_ALLELE, Genotypes, Markers, Panels, plain_chromosomes
from gpkit.data.labels import texts
from gpkit.data.ploidy import ONE_PLOIDY
from gpkit.numerics.arrays import Array, Flags, Integers
from gpkit.numerics.packed import MISSING, frequencies_of
from gpkit.numerics.polyploid import of_ploidy
from gpkit.runtime.budget import spans
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

FEW_MARKERS = 0.9  # Animals with a smaller share of the merged markers are flagged.


@dataclass(frozen=True)
class Part:
    """One set of genotypes, with its marker (or -1) at each merged one and whether alleles are swapped."""

    genotypes: Genotypes
    source: Integers
    swapped: Flags

    def widened(self, markers: int) -> "Part":
        added = (0, markers - len(self.source))
        return Part(
            self.genotypes, np.pad(self.source, added, constant_values=-1), np.pad(self.swapped, added)
        )


def merged(sets: Sequence[Genotypes], findings: Findings, trust_coding: bool = False) -> Genotypes:
    sets = [replace(batch, ids=findings.ids.admit(batch.source, batch.ids)) for batch in sets]
    if len(sets) == 1:
        return sets[0]
    ploidy = sets[0].calls.ploidy
    if other := next((batch for batch in sets if batch.calls.ploidy != ploidy), None):
        raise InputError(
            f"{sets[0].source} has a ploidy of {ploidy}, and {other.source} one of "
            f"{other.calls.ploidy}. {ONE_PLOIDY}."
        )
    markers, parts = _merged_markers([_with_an_allele(batch) for batch in sets], findings, trust_coding)
    has = np.array([part.source >= 0 for part in parts])
    columns, members = _merged_animals(parts, has, markers)
    ids, families = np.empty((2, len(members)), object)
    for part, places in zip(parts, columns, strict=True):
        ids[places], families[places] = part.genotypes.ids, part.genotypes.families
    source = " + ".join(batch.source for batch in sets)
    check_size(source, len(markers), len(ids), sum(batch.calls.packed.nbytes for batch in sets))
    calls = of_ploidy(collected(source, _merged_blocks(parts, columns, len(markers), len(ids))), ploidy)
    kinds = {kind: index for index, kind in enumerate(dict.fromkeys(members))}
    typed = np.array([has[list(kind)].any(axis=0) for kind in kinds])
    panels = Panels(np.array([kinds[kind] for kind in members]), typed)
    share = typed.mean(axis=1)[panels.of_animal]
    if (few := share < FEW_MARKERS).any():
        findings.flagged("animal", ids[few], "typed on a part of the merged markers", share[few])
    return Genotypes(source, ids, families, markers, calls, None if typed.all() else panels)


def _with_an_allele(genotypes: Genotypes) -> Genotypes:
    """The genotypes at the markers that name an allele. Others cannot be aligned, and must hide no calls."""
    markers = genotypes.markers
    named = (markers.allele != UNKNOWN_ALLELE) | (markers.other_allele != UNKNOWN_ALLELE)
    if not named.any():
        raise InputError(f"{genotypes.source} names no alleles, so it cannot be merged.")
    return genotypes.select_markers(np.flatnonzero(named))


def _merged_markers(
    sets: Sequence[Genotypes], findings: Findings, trust_coding: bool
) -> tuple[Markers, list[Part]]:
    markers = sets[0].markers
    parts = [Part(sets[0], np.arange(len(markers)), np.zeros(len(markers), bool))]
    for batch in sets[1:]:
        check_naming(batch, markers, sets[0].source)
        alignment = align(batch.markers, markers)
        _check_agreement(batch, markers, alignment, findings)
        shared = np.flatnonzero(alignment.source >= 0)
        if len(shared) and markers.arbitrary_alleles:
            calls = batch.calls.realigned(alignment.source[shared], alignment.swapped[shared])
            frequency = _earlier_frequencies(parts, shared)
            check_coding(batch.source, calls, frequency, sets[0].source, trust_coding, markers.named_by_order)
        new = np.setdiff1d(np.arange(len(batch.markers)), alignment.partner)
        markers = _joined(_with_both_alleles(markers, batch.markers, alignment), batch.markers.select(new))
        parts = [part.widened(len(markers)) for part in parts]
        parts.append(Part(batch, np.append(alignment.source, new), np.pad(alignment.swapped, (0, len(new)))))
    return markers, parts


def _earlier_frequencies(parts: list[Part], markers: Integers) -> Array:
    tally = sum(
        part.genotypes.calls.realigned(part.source[markers], part.swapped[markers]).tally() for part in parts
    )
    return frequencies_of(np.asarray(tally))


def _check_agreement(batch: Genotypes, markers: Markers, alignment: Alignment, findings: Findings) -> None:
    paired = np.flatnonzero(alignment.partner >= 0)
    if not len(paired):
        return
    labels = markers.labels()
    here = plain_chromosomes(batch.markers.chromosome[alignment.partner[paired]])
    there = plain_chromosomes(markers.chromosome[paired])
    if (moved := (here != there) & (here != "0") & (there != "0")).mean() > 0.5:
        raise InputError(
            f"{batch.source} has {some(labels[paired[moved]], 3)} on other chromosomes than the files before "
            "it. Give different markers different names, and spell the chromosomes one way."
        )
    if (clashing := alignment.reason["other alleles"]).sum() > max(0.1 * len(paired), 1):
        raise InputError(
            f"{batch.source} has other alleles than the files before it at {clashing.sum():,} of "
            f"{len(paired):,} shared markers: {some(labels[clashing], 3)}. "
            f"{alignment.clash(batch.markers, markers, 'those files')}. Export all in one allele coding."
        )
    log.info("Markers of %s: %s", batch.source, alignment.summary())
    for why, flags in alignment.reason.items():
        lost = flags & (alignment.partner >= 0)
        findings.flagged("marker", labels[lost], f"{why} in {batch.source}, whose calls are left out")
    alignment.flag_ambiguous(labels, findings)


def _with_both_alleles(markers: Markers, given: Markers, alignment: Alignment) -> Markers:
    """The markers, with any allele that earlier batches lacked taken from this later batch."""
    letters = given.allele[alignment.source], given.other_allele[alignment.source]
    counted, other = np.where(alignment.swapped, letters[::-1], letters)
    found = alignment.source >= 0
    return replace(
        markers,
        allele=np.where(found & (markers.allele == UNKNOWN_ALLELE), counted, markers.allele),
        other_allele=np.where(found & (markers.other_allele == UNKNOWN_ALLELE), other, markers.other_allele),
    )


def _joined(first: Markers, second: Markers) -> Markers:
    return Markers(
        *(np.append(getattr(first, column.name), getattr(second, column.name)) for column in fields(first))
    )


def _merged_animals(
    parts: list[Part], has: Flags, markers: Markers
) -> tuple[list[Integers], list[tuple[int, ...]]]:
    """Each part's animals among the merged ones, and each merged animal's parts.

    An ID that comes with new markers is the same sample. With the same markers it is a second one.
    """
    shared = np.array([[np.count_nonzero(first & second) for second in has] for first in has])
    members: list[tuple[int, ...]] = []
    samples: dict[str, list[int]] = {}
    columns, linked = [], shared > 0
    for index, part in enumerate(parts):
        places, met = [], set[int]()
        apart = set(np.flatnonzero(shared[index] == 0).tolist())
        for animal in part.genotypes.ids:
            earlier = samples.setdefault(animal, [])
            met.update(*(members[column] for column in earlier))
            column = next((sample for sample in earlier if apart.issuperset(members[sample])), len(members))
            if column == len(members):
                earlier.append(column)
                members.append(())
            members[column] += (index,)
            places.append(column)
        columns.append(np.array(places))
        for other in met:
            linked[index, other] = linked[other, index] = True
            if 0 < shared[index, other] < min(shared[index, index], shared[other, other]) / 10:
                raise InputError(
                    f"{parts[other].genotypes.source} and {part.genotypes.source} have individuals in "
                    f"common, and also the markers {some(markers.labels()[has[index] & has[other]], 3)}. "
                    "Keep each of these markers in one file."
                )
    _refuse_unlinked(linked, texts(part.genotypes.source for part in parts))
    return columns, members


def _refuse_unlinked(linked: Flags, sources: Array) -> None:
    reached = linked[0]
    for _ in sources:
        reached = linked[reached].any(axis=0)
    if not reached.all():
        raise InputError(
            f"{some(sources[~reached])} and {some(sources[reached])} have no marker and no individual in "
            "common. Batches need the same marker names or positions, and chromosomes the same IDs."
        )


def _merged_blocks(parts: list[Part], columns: list[Integers], markers: int, animals: int) -> Iterator[Array]:
    kind = np.uint8 if all(part.genotypes.calls.whole for part in parts) else np.float32
    for rows in spans(markers, 4 * BLOCK_CALLS // animals):
        block = np.full((rows.stop - rows.start, animals), MISSING, kind)
        for part, places in zip(parts, columns, strict=True):
            if len(present := np.flatnonzero(part.source[rows] >= 0)):
                calls = part.genotypes.calls.realigned(
                    part.source[rows][present], part.swapped[rows][present]
                )
                block[np.ix_(present, places)] = calls.unpack()
        yield block
