"""gpkit build-grm"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.analysis.relations import Relations
from gpkit.data.labels import texts
from gpkit.formats.matrices import INVERSE_FORMATS, SUFFIXES, WRITERS, NamedMatrix
from gpkit.formats.sparse_matrices import write_sparse_inverse
from gpkit.model.spec import GENETIC, KINDS, Model
from gpkit.numerics import dense, products
from gpkit.numerics.arrays import Floats
from gpkit.numerics.packed import Calls
from gpkit.relationships.forms import FORMS
from gpkit.relationships.genomic import Genomic
from gpkit.reports.overview import Overview
from gpkit.runtime.budget import require_memory
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import step
from gpkit.workflows import inputs
from gpkit.workflows.cohort import Cohort
from gpkit.workflows.kernel_settings import kernel_models
from gpkit.workflows.options.models import GrmOptions
from gpkit.workflows.run import Run
from gpkit.workflows.study import related_animals

OUTPUTS = (*SUFFIXES, ".inbreeding.tsv", ".qc.tsv")
MODEL_OF_KIND = {"pedigree": "pblup", "single-step": "ssgblup"} | dict.fromkeys(KINDS, "gblup")


def work(options: GrmOptions, run: Run) -> None:
    blended = "pedigree_weight" in options.given and options.kind in KINDS  # Gw, among the genotyped animals
    (model,) = kernel_models(
        ["ssgblup" if blended else MODEL_OF_KIND.get(options.kind, options.kind)], options
    )
    _check(options, model)
    attributes = inputs.read_attributes(options, run, options.population)
    cohort, relations = related_animals(options, run, [model], attributes, texts([]))
    count, layouts = relations.genotyped if blended else len(cohort.ids), dict.fromkeys(options.format)
    whole_pedigree = model.named.on_pedigree and not blended
    figures: dict[str, object] = {"kind": options.kind, "animals": count}
    if whole_pedigree:
        run.write("inbreeding", {"id": cohort.ids, "inbreeding": relations.by_descent.diagonal() - 1})
    if whole_pedigree and options.inverse and "npy" not in layouts:
        own = relations.single_step if options.kind == "single-step" else relations.by_descent
        inverse, core = own.ancestry.inverse(own.places)[0], own.core.addition[0] if own.core else None
        for layout in layouts:
            write_sparse_inverse(run.outputs.path, layout, cohort.ids, inverse, core)
    else:
        matrix = _matrix(options, model, cohort, relations, count)
        diagonal = matrix.values.diagonal()
        figures |= {
            "mean_diagonal": diagonal.mean(),
            "min_diagonal": diagonal.min(),
            "max_diagonal": diagonal.max(),
        }
        if options.inverse:
            matrix = replace(matrix, values=_inverse(matrix.values), inverse=True)
        with step("Writing"):
            for layout in layouts:
                WRITERS[layout](run.outputs.path, matrix)
    run.write_findings()
    run.summary["matrix"] = figures
    run.show(Overview("Relationship matrix", {name: [value] for name, value in figures.items()}))


def _check(options: GrmOptions, model: Model) -> None:
    if model.named.on_pedigree and not options.pedigree:
        raise InputError("This matrix needs the parents. Give them with --pedigree.")
    if model.named.on_pedigree and options.add_diagonal:
        raise InputError("--add-diagonal is for a singular matrix, and one with a pedigree in it is not.")
    if model.named.form and FORMS[model.named.form].theta_for and not options.theta:
        raise InputError(f"--kind {options.kind} needs --theta. gpkit fit estimates it from records.")
    if options.inverse and not (options.add_diagonal or model.named.on_pedigree):
        raise InputError(
            "A centred relationship matrix is singular, so --inverse needs --add-diagonal 0.01, or "
            "--pedigree with --pedigree-weight 0.05."
        )
    if options.inverse and not set(options.format) <= set(INVERSE_FORMATS):
        raise InputError(
            f"--inverse needs --format {' or '.join(INVERSE_FORMATS)}. In the other layouts, programs would "
            "take the inverse for the matrix."
        )


def _matrix(
    options: GrmOptions, model: Model, cohort: Cohort, relations: Relations, count: int
) -> NamedMatrix:
    genomic = cohort.relationship
    calls = genomic.coded.calls if isinstance(genomic, Genomic) and count == len(genomic) else None
    copies = 2 if calls and not calls.complete else 1
    require_memory(cohort.held_bytes + 8 * copies * count**2, f"The matrix of {count:,} animals")
    if model.named.form:
        values = relations.kernel(relations.measured(model), options.theta or 1.0)[0].whole
    elif model.named.relationship == "single-step" and options.kind in KINDS:
        assert relations.single_step.core
        values = relations.single_step.core.matrix
    else:
        values = relations.main_term(model)[GENETIC].matrix()
    values[np.diag_indices(count)] += options.add_diagonal
    counts = (lambda: _marker_counts(calls)) if calls else None
    return NamedMatrix(cohort.ids[:count], cohort.families[:count], values, False, counts)


def _inverse(values: Floats) -> Floats:
    try:
        with step("Inverse"):
            return dense.inverse(values)
    except LinAlgError:
        raise InputError("The matrix is still singular. Raise --add-diagonal.") from None


def _marker_counts(calls: Calls) -> Iterator[Floats]:
    """By rows of the lower triangle, the markers at which both animals have a call."""
    called = (calls.markers - calls.missing_per_animal()).astype(np.float32)
    shared = None if calls.complete else products.shared_missing(calls)
    for row in range(calls.animals):
        counts = called[: row + 1]
        yield counts if shared is None else counts + (called[row] - calls.markers) + shared[row, : row + 1]
