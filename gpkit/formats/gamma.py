"""Gamma, the relationships between metafounders, as a table of group1, group2 and estimate."""

from pathlib import Path

import numpy as np

from gpkit.data.labels import positions, texts
from gpkit.formats.delimited import read_table
from gpkit.numerics.arrays import Array, Floats, Texts
from gpkit.relationships.metafounders import MOST_METAFOUNDERS, positive_definite
from gpkit.runtime.errors import InputError

COLUMNS = ("group1", "group2", "estimate")
ROUNDING = 1e-3  # an eigenvalue may be this far below 0, since a typed Gamma has few digits


def read_gamma(path: Path, encoding: str | None = None) -> tuple[Texts, Floats]:
    """The metafounders' names and Gamma. Either triangle will do, but every pair needs its row."""
    table = read_table(path, COLUMNS, encoding)
    if not all(map(table.has, COLUMNS)) or not len(table):
        raise InputError(f"{path} needs the columns group1, group2 and estimate, with a row for each pair.")
    first, second, estimates = table.text("group1"), table.text("group2"), table.numbers("estimate")
    names = texts(dict.fromkeys([*first, *second]))
    if len(names) > MOST_METAFOUNDERS:
        raise InputError(f"{path} has {len(names):,} groups, and at most {MOST_METAFOUNDERS} can be fitted.")
    gamma = np.full((len(names),) * 2, np.nan)
    for row, (a, b) in enumerate(zip(positions(first, names), positions(second, names), strict=True)):
        where, value = f"{path}, line {table.lines[row]}", estimates[row]
        if not (names[a] and names[b] and (0 if a == b else -2) <= value < 2):
            raise InputError(f"{where}: a row needs two groups and their gamma, which is from 0 to below 2.")
        if abs(gamma[a, b] - value) > 1e-9:
            raise InputError(f"{where}: a second, different value for {names[a]} and {names[b]}. Keep one.")
        gamma[a, b] = gamma[b, a] = value
    for a, b in np.argwhere(np.isnan(gamma))[:1]:
        raise InputError(f"{path} lacks the gamma of {names[a]} with {names[b]}. Give every pair a row.")
    if np.linalg.eigvalsh(gamma)[0] < -ROUNDING:
        raise InputError(
            f"{path} is no covariance matrix: its groups are more related to others than to themselves. "
            "Correct it, or give --metafounders estimate."
        )
    return names, positive_definite(gamma)


def gamma_table(names: Texts, gamma: Floats) -> dict[str, Array]:
    first, second = np.triu_indices(len(names))
    return dict(zip(COLUMNS, (names[first], names[second], gamma[first, second]), strict=True))
