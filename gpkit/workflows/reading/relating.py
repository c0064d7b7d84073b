"""The animals that some models cover, with the relationships among them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpkit.data.genotypes import Genotypes
from gpkit.data.labels import texts
from gpkit.data.records import Attributes
from gpkit.formats.matrices import NamedMatrix
from gpkit.formats.pedigrees import PedigreeRows
from gpkit.model.spec import ModelSpec
from gpkit.numerics.arrays import Texts
from gpkit.relationships.genomic import WELL_CALLED
from gpkit.relationships.relations import Relations
from gpkit.reports.columns import from_rows
from gpkit.reports.overview import Overview
from gpkit.runtime.errors import some
from gpkit.runtime.progress import log
from gpkit.workflows.options.models import KernelOptions, RecordOptions
from gpkit.workflows.reading import genotype_inputs, inputs, pedigree_inputs
from gpkit.workflows.reading.cohort import Cohort, genomic_cohort, read_stored_matrix, stored_cohort
from gpkit.workflows.reading.matching import refuse_unlinked_genotypes, replicated_checks
from gpkit.workflows.reading.metafounder_inputs import given_gamma, with_groups, with_metafounders
from gpkit.workflows.reading.pedigree_cohort import widened
from gpkit.workflows.reading.ploidy import inheritance_of
from gpkit.workflows.run import Run

if TYPE_CHECKING:  # pedigreed loads numba
    from gpkit.relationships.pedigreed import Pedigreed

# Unlike their correlation, the slope of G on A22 does not fall where few animals are related.
POOR_SLOPE = 0.5


def related_animals(
    options: KernelOptions,
    run: Run,
    specs: list[ModelSpec],
    attributes: Attributes,
    recorded: Texts,
    rows: PedigreeRows | None,
    relatives: tuple[str, Texts] | None = None,
    uses_parents: bool = False,
) -> tuple[Cohort, Relations]:
    """The cohort and its relationships: all animals for a model on the pedigree, else the genotyped ones.

    This admits the IDs of every file to the run's register, also those of the `attributes`.
    `relatives` is a file with further individuals that it names, such as the records' foster dams.
    """
    register = inputs.id_register(options, run)
    gamma = given_gamma(options, specs, run)
    column = next(filter(None, (spec.parent_groups for spec in specs)), None)
    genotypes = _read_genotyped(options, run, specs)
    if rows:
        others = np.concatenate([genotypes.ids, recorded]) if genotypes else recorded
        if options.metafounders:
            by_column = column not in (None, pedigree_inputs.GROUPS_IN_PEDIGREE)  # years may equal IDs
            rows = with_groups(rows, gamma.names if gamma and not by_column else None, others)
        rows = pedigree_inputs.admitted(rows, options, run, others)
    attributes = attributes.admitted(register)
    named = recorded = register.respelt(recorded)
    if relatives and len(relatives[1]):
        named = np.concatenate([recorded, register.look_up(*relatives)])
    genotyped = None
    if isinstance(genotypes, Genotypes):
        genotyped = genomic_cohort(genotypes, options, run, attributes)
    elif genotypes and isinstance(options, RecordOptions):
        genotyped = stored_cohort(genotypes, options, run, attributes)
    del genotypes
    if genotyped and not any(spec.on_pedigree for spec in specs):
        cohort = genotyped
        pedigree = pedigree_inputs.checked(rows, options, run, genotyped.ids) if rows else None
        if any(spec.environment for spec in specs):
            cohort = widened(genotyped, None, recorded, attributes, options, run)
        elif len(checks := replicated_checks(recorded, genotyped.ids)):
            cohort = widened(genotyped, None, checks, attributes, options, run)
    else:
        known = texts(dict.fromkeys([*(genotyped.ids if genotyped else ()), *named]))
        pedigree = pedigree_inputs.checked(rows, options, run, known) if rows else None
        if genotyped and pedigree and any(spec.on_pedigree and spec.on_markers for spec in specs):
            refuse_unlinked_genotypes(genotyped.ids, pedigree, named)
        cohort = widened(genotyped, pedigree, named, attributes, options, run)
    if uses_parents:
        pedigree = pedigree_inputs.confirmed(pedigree, cohort.ids, cohort.relationship, options, run)
    groups = None
    if column and rows:
        groups = pedigree_inputs.parent_groups(column, attributes, cohort.ids, options, rows)
    relations = Relations(
        cohort.ids,
        cohort.group,
        cohort.relationship,
        pedigree,
        whole_scale=cohort.whole_scale,
        inbreeding=not options.no_inbreeding,
        inheritance=inheritance_of(options, cohort.relationship, run),
        pedigree_weight=options.pedigree_weight,
        well_called=0 if options.no_qc and "sample_call_rate" not in options.given else WELL_CALLED,
        parent_groups=groups,
    )
    if options.metafounders and rows:
        return with_metafounders(cohort, relations, rows, gamma, named, options, run)
    return cohort, relations


def _read_genotyped(
    options: KernelOptions, run: Run, specs: list[ModelSpec]
) -> Genotypes | NamedMatrix | None:
    if isinstance(options, RecordOptions) and options.grm:
        return read_stored_matrix(options, run)
    if options.geno or options.bfile or any(spec.on_markers for spec in specs):
        return genotype_inputs.read_genotypes(options, run)
    return None


def report_agreement(single_step: "Pedigreed", run: Run) -> None:
    """Show how well G and A22 agree, and warn where they hardly do."""
    assert single_step.genotyped
    rows: list[dict[str, Any]] = single_step.genotyped.matrices.agreement
    run.summary["agreement"] = rows
    note = "A slope of G on A22 under 0.5 suggests wrong IDs. The last two columns are their correlations."
    run.show(Overview("Genotypes and pedigree", from_rows(rows, list(rows[0])), note))
    if poor := [row["population"] for row in rows if row["slope"] < POOR_SLOPE]:
        log.warning("G and A22 hardly agree in %s. Check the IDs and parents with gpkit qc.", some(poor))
