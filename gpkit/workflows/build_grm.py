"""gpkit build-grm"""

from collections.abc import Iterator

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.analysis.relations import Relations
from gpkit.formats.matrices import INVERSE_FORMATS, SUFFIXES, WRITERS, NamedMatrix
from gpkit.model.spec import KERNELS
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
from gpkit.workflows.cohort import genomic_cohort
from gpkit.workflows.kernel_settings import kernel_models
from gpkit.workflows.options.models import GrmOptions
from gpkit.workflows.run import Run

OUTPUTS = (*SUFFIXES, ".qc.tsv")


def work(options: GrmOptions, run: Run) -> None:
    if options.inverse and not options.add_diagonal:
        raise InputError(
            "A centred relationship matrix is singular, so --inverse needs --add-diagonal, such as 0.01."
        )
    if options.inverse and not set(options.format) <= set(INVERSE_FORMATS):
        raise InputError(
            f"--inverse needs --format {' or '.join(INVERSE_FORMATS)}. In the other layouts, programs would "
            "take the inverse for the matrix."
        )
    models = kernel_models([options.kind] if options.kind in KERNELS else [], options)
    if models and FORMS[str(models[0].named.form)].theta_for and not options.theta:
        raise InputError(f"--kind {options.kind} needs --theta. gpkit fit estimates it from records.")
    cohort = genomic_cohort(options, run, inputs.read_attributes(options, run, options.population))
    relationship, count = cohort.relationship, len(cohort.ids)
    assert isinstance(relationship, Genomic)
    calls = relationship.coded.calls
    copies = 2 if options.inverse or not calls.complete else 1
    require_memory(cohort.held_bytes + 8 * copies * count**2, f"The matrix of {count:,} animals")

    if models:
        relations = Relations(cohort.ids, cohort.group, relationship)
        values = relations.kernel(relations.measured(models[0]), options.theta or 1.0)[0].whole
    else:
        values = relationship.matrix()
    values[np.diag_indices(count)] += options.add_diagonal
    diagonal = values.diagonal()
    figures = {
        "kind": options.kind if models else relationship.name,
        "animals": count,
        "markers": calls.markers,
    }
    figures |= {
        "mean_diagonal": diagonal.mean(),
        "min_diagonal": diagonal.min(),
        "max_diagonal": diagonal.max(),
    }
    run.summary["matrix"] = figures
    if options.inverse:
        values = _inverse(values)
    matrix = NamedMatrix(cohort.ids, cohort.families, values, options.inverse, lambda: _marker_counts(calls))
    with step("Writing"):
        run.write_findings()
        for layout in dict.fromkeys(options.format):
            WRITERS[layout](run.outputs.path, matrix)
    run.show(Overview("Relationship matrix", {name: [value] for name, value in figures.items()}))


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
