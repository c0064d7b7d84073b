"""Reading the files that a formula's terms name: sets of markers, their weights, and matrices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpkit.data.labels import positions, repeated
from gpkit.data.selection import GENOTYPES
from gpkit.formats.delimited import read_names, read_table
from gpkit.formats.matrices import NamedMatrix, read_matrix
from gpkit.formats.matrix_checks import check_stored
from gpkit.formats.stored_matrices import matrix_files
from gpkit.model.spec import Levels, ModelSpec
from gpkit.numerics.arrays import Floats, Texts
from gpkit.relationships.catalogue import MARKER_FILES
from gpkit.relationships.relations import Relations, Settings
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.run import Run

MARKER_NAMES = ("marker", "snp", "id", "name")


def _parts(specs: Sequence[ModelSpec]) -> list[Levels]:
    return [part for spec in specs for term in spec.random for part in term.levels]


def read_matrices(
    specs: Sequence[ModelSpec], options: RecordOptions, run: Run
) -> dict[Settings, NamedMatrix]:
    """The matrix of each matrix() term, by the term's settings."""
    matrices = {}
    for settings in dict.fromkeys(part.settings for part in _parts(specs) if part.relationship == "matrix"):
        path = Path(dict(settings)["file"]).expanduser()
        for file in matrix_files(path):
            run.reads(file)
        matrices[settings] = matrix = read_matrix(path, options.encoding)
        check_stored(matrix.values, str(path))
    return matrices


def marker_settings(
    specs: Sequence[ModelSpec], relations: Relations, options: RecordOptions, run: Run
) -> dict[Settings, dict[str, Any]]:
    """The settings of each term that names markers or weights, with those as one weight per marker."""
    loaded = {}
    for part in dict.fromkeys(part for part in _parts(specs) if set(dict(part.settings)) & set(MARKER_FILES)):
        settings = dict(part.settings)
        markers = relations.genotypes(str(part)).base.markers.labels()
        weights = np.ones(len(markers))
        if listed := settings.pop("markers", None):
            names = read_names(run.reads(Path(listed).expanduser()), options.encoding)
            weights *= names.marks(markers, GENOTYPES)
        if weighted := settings.pop("weights", None):
            path = run.reads(Path(weighted).expanduser())
            weights[weights > 0] = _read_weights(path, markers[weights > 0], specs[0].traits, options)
        if not weights.any():
            raise InputError(f"No marker of the run is left for {part}. The markers are {some(markers, 3)}.")
        log.info("%s uses %s of the %s markers.", part, f"{np.count_nonzero(weights):,}", f"{len(weights):,}")
        loaded[part.settings] = settings | {"weights": weights / weights.max()}
    return loaded


def _read_weights(path: Path, markers: Texts, traits: Sequence[str], options: RecordOptions) -> Floats:
    """Read the markers' weights. A run of one trait takes the column weight_TRAIT, if there is one."""
    table = read_table(path, (*MARKER_NAMES, "weight"), options.encoding)
    column = next((name for name in MARKER_NAMES if table.has(name)), table.names[0])
    others = [name for name in table.names if name.casefold() != column.casefold()]
    weight = others[0] if len(others) == 1 else "weight"
    if len(traits) == 1 and table.has(f"weight_{traits[0]}"):
        weight = f"weight_{traits[0]}"
    names = table.text(column)
    weights = table.numbers(weight)
    if len(invalid := table.text(weight)[~(weights >= 0)]):
        raise table.error(weight, invalid[0], "is not a weight of 0 or more")
    if len(twice := names[repeated(names)]):
        raise table.error(column, twice[0], "has more than one weight")
    row = positions(markers, names)
    if len(lacking := markers[row < 0]):
        raise InputError(
            f"{path} has no weight for {len(lacking):,} markers of the run: {some(lacking, 3)}. "
            "Give each one, or 0 to leave it out."
        )
    return weights[row]
