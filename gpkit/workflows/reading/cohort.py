"""From the genotypes or a stored matrix to the animals of a run, their populations and their relationship."""

from dataclasses import dataclass, replace

import numpy as np

from gpkit.data.alignment import aligned, check_coding, check_panels
from gpkit.data.genotypes import Genotypes
from gpkit.data.labels import positions, texts
from gpkit.data.populations import Membership, Profiles
from gpkit.data.quality import (
    flag_identical,
    refuse_losing_most,
    well_called,
    without_poor_animals,
    without_poor_markers,
)
from gpkit.data.records import Attributes
from gpkit.formats.frequencies import read_frequencies
from gpkit.formats.matrices import NamedMatrix, read_matrix
from gpkit.formats.matrix_checks import check_stored
from gpkit.formats.model_file import read_base
from gpkit.formats.stored_matrices import matrix_files
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.relationships.base import Base, build_base, extended, profiles_of
from gpkit.relationships.catalogue import KINDS
from gpkit.relationships.forms import Shape
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.kernel import centred_matrix
from gpkit.relationships.stored import Stored, name_of
from gpkit.runtime.budget import require_memory
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.workflows.options.genotypes import BaseOptions, GenotypeOptions
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.reading import genotype_inputs
from gpkit.workflows.reading.imputed import warn_of_imputed
from gpkit.workflows.run import Run
from gpkit.workflows.settings import flag

FEW_MEMBERS = 10
MARKER_OPTIONS = ("marker_call_rate", "maf", "hwe", "kind")
GENOTYPE_OPTIONS = ("extract", "exclude", "chromosomes", "sample_call_rate", "frequencies", "base")


@dataclass(frozen=True)
class Cohort:
    """The animals of a run, with their populations and the relationship of the genotyped ones."""

    listed: Texts  # all selected animals, including those that get no value
    ids: Texts
    families: Texts
    membership: Membership | None
    relationship: Genomic | Stored | None  # the genotyped animals come first in `ids`
    whole_scale: float | None = None  # a stored matrix's scale before any animals were selected

    @property
    def population(self) -> Texts:
        """Each animal's population, or '' in a run without populations."""
        return self.membership.labels if self.membership else texts([""] * len(self.ids))

    @property
    def group(self) -> Integers:
        return self.membership.group if self.membership else np.zeros(len(self.ids), np.intp)

    @property
    def held_bytes(self) -> float:
        """The memory that the genotypes take. A stored matrix is counted where it is used."""
        genotypes = self.relationship and self.relationship.features
        return genotypes.reading().memory if genotypes else 0


def genomic_cohort(genotypes: Genotypes, options: BaseOptions, run: Run, attributes: Attributes) -> Cohort:
    """The genotyped animals that pass quality control, on a new base or on that of --base."""
    listed = genotypes.ids
    earlier = None
    if options.base:
        unused = MARKER_OPTIONS if options.kind in KINDS else MARKER_OPTIONS[:-1]
        _refuse_unused(options, unused, "--base, which keeps the markers of its model")
        earlier = read_base(run.reads(options.base))
        if len(earlier.populations) and not options.population:
            raise InputError(
                f"{options.base} has the populations {some(earlier.populations)}. Give --population."
            )
        genotypes = _on_markers_of(earlier, genotypes, options, run, to_fit=True)
    else:
        genotypes = without_poor_animals(
            genotypes, genotype_inputs.limit(options, "sample_call_rate"), run.findings
        )

    membership = None
    if options.population:
        labels = attributes.labels(options.population, genotypes.ids)
        if not earlier and not labels.any():
            raise InputError(
                f"No genotyped individual has a {options.population}. Their IDs are {some(listed, 4)}."
            )
        membership = Membership.of(labels, earlier.populations if earlier else texts([]))
        if (membership.group < 0).any():
            genotypes, membership = _placed(
                genotypes, membership, _profiles(genotypes, membership, earlier), run
            )
        sizes = np.bincount(membership.group, minlength=len(membership.populations))
        if len(few := membership.populations[(sizes > 0) & (sizes < FEW_MEMBERS)]):
            log.warning(
                "Values are deviations from a population's mean, and %s has few individuals.", some(few)
            )
    if earlier:
        base = extended(earlier, genotypes.calls, membership)
    else:
        genotypes = without_poor_markers(genotypes, genotype_inputs.marker_limits(options), run.findings)
        check_panels(genotypes, options.min_overlap)
        genotypes, frequency = _with_frequencies(genotypes, options, run)
        base = build_base(
            options.kind if options.kind in KINDS else KINDS[0], genotypes, membership, frequency
        )
    flag_identical(genotypes, run.findings)
    if run.summary["command"] == "fit":
        warn_of_imputed(options, genotypes.ids)
    return _cohort(listed, genotypes, membership, base, run)


def candidate_cohort(
    genotypes: Genotypes,
    options: GenotypeOptions,
    run: Run,
    attributes: Attributes,
    base: Base,
    column: str | None,
) -> Cohort:
    """The candidates of predict, on a base that stays as it is. `column` holds their populations."""
    listed = genotypes.ids
    membership = None
    genotypes = _on_markers_of(base, genotypes, options, run, to_fit=False)
    if base.profiles and column:
        labels = (
            attributes.labels(column, genotypes.ids) if options.animals else texts([""] * len(genotypes.ids))
        )
        genotypes, membership = _placed(
            genotypes, Membership.of(labels, base.populations), base.profiles, run
        )
        new = membership.group >= len(base.populations)
        reason = "population new to the model, so compared with all its individuals"
        run.findings.flagged("animal", genotypes.ids[new], reason, membership.labels[new])
        if new.any():
            known = some(base.populations)
            unknown = some(dict.fromkeys(membership.labels[new]))
            log.warning("The model has the populations %s, but not %s. See .qc.tsv.", known, unknown)
    return _cohort(listed, genotypes, membership, base, run)


def read_stored_matrix(options: RecordOptions, run: Run) -> NamedMatrix:
    """The matrix of --grm, with its IDs admitted to the run's register."""
    assert options.grm
    _refuse_unused(options, MARKER_OPTIONS + GENOTYPE_OPTIONS, "--grm. Give it to build-grm")
    for path in matrix_files(options.grm):
        run.reads(path)
    matrix = read_matrix(options.grm, options.encoding)
    return replace(matrix, ids=run.findings.ids.admit(str(options.grm), matrix.ids))


def stored_cohort(matrix: NamedMatrix, options: RecordOptions, run: Run, attributes: Attributes) -> Cohort:
    """The selected animals of a stored matrix."""
    assert options.grm
    path = matrix_files(options.grm)[0]
    name = name_of(matrix.values)
    kept = genotype_inputs.selection(options, run).animals(matrix.ids, matrix.families, run.findings)
    listed = matrix.ids[kept]
    membership = None
    if options.population:
        labels = attributes.labels(options.population, matrix.ids)
        run.findings.removed("animal", matrix.ids[kept & (labels == "")], "no population")
        kept &= labels != ""
        membership = Membership.of(labels[kept], texts([]))
    if not kept.any():
        raise InputError(
            f"No individual of {path} has a {options.population}. Their IDs are {some(listed, 4)}."
        )
    values = matrix.values if kept.all() else matrix.values[np.ix_(kept, kept)]
    check_stored(values, str(path))
    group = membership.group if membership else np.zeros(len(values), np.intp)
    if membership:
        require_memory(16 * values.size, f"Centring {path}")
        count = len(membership.populations)
        values = centred_matrix(values.astype(float), group, count, "linear", Shape())[0]
    run.summary["counts"] = {"animals_read": len(matrix.ids), "animals": len(values)}
    whole = Stored(matrix.values, np.arange(len(kept)), np.zeros(len(kept), int))
    relationship = Stored(values, np.arange(len(values)), group, name)
    whole_scale = None if membership else whole.scale()
    return Cohort(listed, matrix.ids[kept], matrix.families[kept], membership, relationship, whole_scale)


def _cohort(
    listed: Texts, genotypes: Genotypes, membership: Membership | None, base: Base, run: Run
) -> Cohort:
    group = np.full(len(genotypes.ids), -1)
    if membership:
        group = positions(membership.labels, base.populations)
    run.summary["counts"] |= {"animals": len(genotypes.ids), "markers": len(base.markers)}
    log.info("Using %s individuals and %s markers", f"{len(genotypes.ids):,}", f"{len(base.markers):,}")
    relationship = Genomic(base, base.coded(genotypes.calls.checked(), group))
    return Cohort(listed, genotypes.ids, genotypes.families, membership, relationship)


def _on_markers_of(
    base: Base, genotypes: Genotypes, options: GenotypeOptions, run: Run, to_fit: bool
) -> Genotypes:
    """The well-called animals' genotypes, aligned with the base."""
    as_read = genotypes
    genotypes, alignment = aligned(genotypes, base.markers, options.min_overlap, run.findings)
    if base.markers.arbitrary_alleles:
        by_order = base.markers.named_by_order
        check_coding(
            genotypes.source, genotypes.calls, base.frequency, "the model", options.trust_coding, by_order
        )
    run.summary["alignment"] = alignment.counts()
    shared = genotypes.select_markers(np.flatnonzero(alignment.source >= 0))
    limit = genotype_inputs.limit(options, "sample_call_rate")
    kept = well_called(shared, limit, run.findings, as_read)
    if to_fit:
        refuse_losing_most(kept, "individuals", "--sample-call-rate", limit, genotypes.source)
    return genotypes.select_animals(np.flatnonzero(kept))


def _profiles(genotypes: Genotypes, membership: Membership, earlier: Base | None) -> Profiles:
    if earlier and earlier.profiles and len(earlier.populations) == len(membership.populations):
        return earlier.profiles
    return profiles_of(
        genotypes.calls, membership.group, len(membership.populations), earlier.profiles if earlier else None
    )


def _placed(
    genotypes: Genotypes, membership: Membership, profiles: Profiles, run: Run
) -> tuple[Genotypes, Membership]:
    """Assign each animal that lacks a population to one by its genotype, or else leave it out."""
    unknown = np.flatnonzero(membership.group < 0)
    if not len(unknown):
        return genotypes, membership
    group = membership.group.copy()
    group[unknown] = profiles.assign(genotypes.calls.select_animals(unknown))
    assigned = (membership.group < 0) & (group >= 0)
    kept = np.flatnonzero(group >= 0)
    populations = membership.populations[group[assigned]]
    run.findings.flagged("animal", genotypes.ids[assigned], "population assigned by genotype", populations)
    run.findings.removed(
        "animal", genotypes.ids[group < 0], "no population, and none clear from its genotype"
    )
    if len(kept) < len(group):
        log.warning(
            "%d individuals have no population, and so no value. Give theirs in --animals.",
            len(group) - len(kept),
        )
    return genotypes.select_animals(kept), replace(membership, group=group[kept], assigned=assigned[kept])


def _with_frequencies(
    genotypes: Genotypes, options: BaseOptions, run: Run
) -> tuple[Genotypes, Floats | None]:
    if not options.frequencies:
        return genotypes, None
    frequency = read_frequencies(run.reads(options.frequencies), genotypes.markers, options.encoding)
    both = (frequency > 0) & (frequency < 1)
    if not both.any():
        raise InputError(f"All frequencies in {options.frequencies} are 0 or 1.")
    run.findings.removed("marker", genotypes.markers.labels()[~both], "one allele in --frequencies")
    return genotypes.select_markers(np.flatnonzero(both)), frequency[both]


def _refuse_unused(options: BaseOptions, names: tuple[str, ...], reason: str) -> None:
    if unused := [name for name in names if name in options.given]:
        raise InputError(f"{flag(unused[0])} has no effect with {reason}.")
