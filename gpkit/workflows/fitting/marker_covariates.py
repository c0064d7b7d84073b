"""Recognising a covariate that is a marker's count, whose effect is merit and must not be corrected away."""

from dataclasses import replace

import numpy as np

from gpkit.model.columns import Columns
from gpkit.model.spec import MARKER, FixedTerm, ModelSpec, Variable
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.relations import Relations
from gpkit.runtime.errors import InputError, did_you_mean
from gpkit.runtime.progress import log

CODINGS = ({0, 1, 2}, {0, 2}, {-1, 0, 1}, {-1, 1})  # 0 and 1 alone are more often a sex or a treatment
LEAST_CORRELATION = 0.97  # a few calls of a gene test may differ from the chip's
FEWEST_ANIMALS = 30  # among fewer, some marker may match by chance


def with_marker_terms(specs: list[ModelSpec], columns: Columns, relations: Relations) -> list[ModelSpec]:
    """The models with marker(NAME) for each covariate that counts a marker. Every marker() must exist."""
    genotypes = relations.genomic.features if relations.genomic and specs[0].on_ids else None
    renamed, tests = {}, {}
    for term in specs[0].fixed:
        first, *others = term.variables
        is_slope = first.function == "linear" and not others
        if genotypes and is_slope and (marker := _matching_marker(first.column, columns, genotypes)):
            log.info(
                "%s holds the counts of the marker %s, so its effect counts in the breeding values.",
                first.column,
                marker,
            )
            renamed[term] = FixedTerm((Variable(marker, MARKER),), term.traits)
            tests[marker] = first.column
    specs = [
        replace(
            spec, fixed=tuple(renamed.get(term, term) for term in spec.fixed), gene_tests=tuple(tests.items())
        )
        for spec in specs
    ]
    if names := specs[0].markers(specs[0].traits):
        if not specs[0].on_ids:
            raise InputError(
                "marker() needs the genotypes of the records' own individuals, not their parents'."
            )
        markers = relations.genotypes("marker()").base.markers.labels().tolist()
        if lacking := [name for name in names if name not in markers]:
            raise InputError(
                f"'{lacking[0]}' is no column of {columns.records.table.source}, and no marker that passed "
                f"quality control.{did_you_mean(lacking[0], columns.records.table.names)}"
            )
    return specs


def _matching_marker(column: str, columns: Columns, genotypes: Genomic) -> str | None:
    """The marker whose counts a column holds, for either allele. The column's own name is tried first."""
    values = columns.numbers(column)
    rows = np.flatnonzero(
        (columns.individual >= 0) & (columns.individual < len(genotypes)) & ~np.isnan(values)
    )
    markers = genotypes.base.markers
    named = np.flatnonzero(markers.name == column)
    codes, ploidy = set(np.unique(values[rows])), genotypes.base.ploidy
    are_doses = len(codes) > 2 and codes.issubset(range(ploidy + 1))
    is_coded = len(rows) >= FEWEST_ANIMALS and (are_doses or codes in CODINGS)
    if not (len(named) or is_coded) or len(codes) < 2:
        return None
    animals, first = np.unique(columns.individual[rows], return_index=True)
    correlations = np.abs(genotypes.select(animals).correlations(values[rows[first]]))
    matches = np.flatnonzero(correlations > LEAST_CORRELATION)
    if len(named) and named[0] in matches:
        return column
    # A breed's share matches the markers at which the breeds differ, on every chromosome.
    if is_coded and len(set(markers.chromosome[matches])) == 1:
        return str(markers.labels()[correlations.argmax()])
    return None
