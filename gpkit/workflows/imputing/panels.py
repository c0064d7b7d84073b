"""The reference and the low-density chips of impute, on the reference's markers."""

from dataclasses import dataclass, replace

import numpy as np

from gpkit.data.alignment import align, check_coding, check_naming
from gpkit.data.genotypes import Genotypes
from gpkit.data.labels import among
from gpkit.data.quality import without_poor_animals
from gpkit.numerics.arrays import Flags, Integers
from gpkit.numerics.packed import MISSING, Calls, frequencies_of
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.workflows.options.impute import ImputeOptions
from gpkit.workflows.reading.genotype_inputs import genotype_paths, limit, read_genotypes
from gpkit.workflows.run import Run

FULL_PANEL = 0.9  # Without --reference, an individual with this share of all calls is in the reference.
TYPED = 0.5  # A panel has a marker if this share of its individuals have a call.
MOST_CLASHING = 0.1  # the share of the shared markers that may have other alleles
FEWEST_IN_REFERENCE = 10


@dataclass(frozen=True)
class Chip:
    """The individuals of one low-density panel."""

    genotypes: Genotypes
    typed: Flags


def of_reference(options: ImputeOptions) -> ImputeOptions:
    """The options for reading the reference. Layout options hold only if its file is of the chip's type."""
    if not options.reference:
        return options
    if options.reference[0].suffix != genotype_paths(options)[0].suffix:
        options = replace(options, geno_format=None, geno_rows=None, geno_id=None, geno_skip=())
    return replace(options, geno=options.reference, bfile=None, keep=None, remove=None)


def read_panels(options: ImputeOptions, run: Run) -> tuple[Genotypes, list[Chip]]:
    reference = _diploid_calls(of_reference(options), run)
    if options.reference:
        sparse = _diploid_calls(replace(options, extract=None, exclude=None, chromosomes=()), run)
        reference = without_poor_animals(reference, limit(options, "sample_call_rate"), run.findings)
        sparse = _without_reference(sparse, reference, run)
    else:
        reference, sparse = _split(reference)
    if len(reference.ids) < FEWEST_IN_REFERENCE:
        raise InputError(
            f"The reference has {len(reference.ids)} individuals, and impute needs {FEWEST_IN_REFERENCE} or "
            "more. Give --reference the genotypes that the model is fitted on."
        )
    known = _typed(reference)
    run.findings.removed("marker", reference.markers.labels()[~known], "low call rate in the reference")
    if not known.any():
        raise InputError(f"No marker of {reference.source} has calls in half of it. Give one full panel.")
    reference = reference.select_markers(np.flatnonzero(known))
    panel = sparse.panels.of_animal if sparse.panels else np.zeros(len(sparse.ids), int)
    sparse = _on_markers_of(reference, sparse, options, run)
    return reference, [
        _chip(sparse, np.flatnonzero(panel == each), options, run) for each in np.unique(panel)
    ]


def _diploid_calls(options: ImputeOptions, run: Run) -> Genotypes:
    genotypes = read_genotypes(options, run)
    if genotypes.calls.ploidy > 2:
        raise InputError(
            f"{genotypes.source} has a ploidy of {genotypes.calls.ploidy}, and impute takes only diploids. "
            "Fit on the shared markers with --extract."
        )
    return replace(genotypes, calls=genotypes.calls.rounded())


def _without_reference(sparse: Genotypes, reference: Genotypes, run: Run) -> Genotypes:
    """The individuals that lack the full panel. The others would be imputed from themselves."""
    if (both := among(sparse.ids, reference.ids)).all():
        raise InputError(
            f"All individuals of {sparse.source}, such as {some(sparse.ids, 3)}, are in the reference too, "
            "so there is none to impute. If they are others, give them other IDs."
        )
    run.findings.removed("animal", sparse.ids[both], "in the reference, so not imputed")
    return sparse.select_animals(np.flatnonzero(~both))


def _split(genotypes: Genotypes) -> tuple[Genotypes, Genotypes]:
    """Split the genotypes into the individuals with nearly all calls and the others."""
    full = genotypes.calls.missing_per_animal() <= (1 - FULL_PANEL) * len(genotypes.markers)
    if full.all() or not full.any():
        raise InputError(
            f"In {genotypes.source}, {'every' if full.all() else 'no'} individual has {FULL_PANEL:.0%} of "
            "the calls. Give the small chip with --geno, and the full panel with --reference."
        )
    return genotypes.select_animals(np.flatnonzero(full)), genotypes.select_animals(np.flatnonzero(~full))


def _typed(genotypes: Genotypes) -> Flags:
    return genotypes.calls.tally()[:, MISSING] <= (1 - TYPED) * len(genotypes.ids)


def _on_markers_of(reference: Genotypes, sparse: Genotypes, options: ImputeOptions, run: Run) -> Genotypes:
    markers = reference.markers
    if options.reference:
        check_naming(sparse, markers, reference.source)
    alignment, labels = align(sparse.markers, markers), markers.labels()
    shared, clashing = alignment.partner >= 0, alignment.reason["other alleles"]
    if not shared.any():
        raise InputError(
            f"{sparse.source} has none of the reference's markers. It has "
            f"{some(sparse.markers.labels(), 3)}, and the reference {some(labels, 3)}. Give both the same "
            "names or positions."
        )
    if clashing.sum() > MOST_CLASHING * shared.sum():
        raise InputError(
            f"{sparse.source} has other alleles than the reference at {clashing.sum():,} of {shared.sum():,} "
            f"shared markers. {alignment.clash(sparse.markers, markers, 'the reference')}. Export both in "
            "one allele coding."
        )
    calls = sparse.calls.realigned(alignment.source, alignment.swapped)
    if options.reference:
        log.info("Markers: %s", alignment.summary())
        run.summary["alignment"] = alignment.counts()
        for why, flags in alignment.reason.items():
            run.findings.flagged("marker", labels[flags & shared], f"{why} on the chip, so imputed")
        alignment.flag_ambiguous(labels, run.findings)
        if markers.arbitrary_alleles:
            frequency = frequencies_of(reference.calls.tally())
            check_coding(
                sparse.source, calls, frequency, "the reference", options.trust_coding, markers.named_by_order
            )
    return replace(sparse, markers=markers, calls=calls, panels=None)


def _chip(sparse: Genotypes, members: Integers, options: ImputeOptions, run: Run) -> Chip:
    genotypes = sparse.select_animals(members)
    typed = _typed(genotypes)
    if not typed.any():
        raise InputError(
            f"No marker of the reference has calls in half of {some(genotypes.ids, 3)}. Give each chip in a "
            "file of its own, with the reference's marker names."
        )
    on_chip = genotypes.select_markers(np.flatnonzero(typed))
    kept = without_poor_animals(on_chip, limit(options, "sample_call_rate"), run.findings).ids
    return Chip(genotypes.select_animals(np.flatnonzero(among(genotypes.ids, kept))), typed)


@dataclass(frozen=True)
class MappedChip:
    """One chip, with its markers as places in the order of the map."""

    genotypes: Genotypes
    calls: Calls  # at the typed markers
    typed: Integers
    wanted: Integers  # all markers of the chromosomes that can be imputed
