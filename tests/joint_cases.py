"""A joint model's records stacked for the dense definitions, and random sets of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import reference
from herds import make_herd
from scipy.linalg import block_diag


@dataclass
class Stacked:
    names: list
    k: np.ndarray
    animal: np.ndarray
    y: np.ndarray
    x: np.ndarray
    terms: list  # the genetic one, then the residual
    masks: list

    @property
    def part(self):
        return self.terms[0][0]


def stacked(herd, traits, by_line=False, fixed=(), k=None, weighted=False):
    table = herd.table
    k = reference.relationship(herd.counts, table.line if by_line else None) if k is None else k
    lines = sorted(set(table.line)) if by_line else [None]
    parts = {
        f"{trait}@{line}" if line else trait: table[(table.line == line) | (not line)]
        .assign(value=table[trait])
        .dropna(subset="value")
        for trait in traits
        for line in lines
    }
    frame = pd.concat(parts.values())
    part, animal = np.repeat(np.arange(len(parts)), [len(own) for own in parts.values()]), herd.places(frame)
    x = block_diag(*(reference.design(own, fixed) for own in parts.values()))
    together = np.equal.outer(animal, animal) / (frame.weight.to_numpy() if weighted else 1)
    lower, line = np.tri(len(parts), dtype=bool), np.arange(len(parts)) % len(lines)
    terms = [(part, k[np.ix_(animal, animal)]), (part, together)]
    return Stacked(
        list(parts), k, animal, frame.value.to_numpy(), x, terms, [lower, lower & np.equal.outer(line, line)]
    )


def matrix_of(result, term, names):
    rows, s = result.table("variances").query("term == @term"), np.zeros((len(names),) * 2)
    for row in rows.itertuples():
        s[names.index(row.trait1), names.index(row.trait2)] = s[
            names.index(row.trait2), names.index(row.trait1)
        ] = row.estimate
    return s


def random_case(folder, seed):
    """Two to five traits or lines, of any rank, some small.

    Returns the herd, gpkit's options and the stack.
    """
    rng = np.random.default_rng(seed)
    count, by_line, each = int(rng.integers(2, 6)), bool(seed % 2), int(rng.choice([25, 40, 70]))
    herd = make_herd(folder, each * (count if by_line else 1) + 10, int(rng.choice([60, 200])), seed=seed)
    animals, table = len(herd.ids), herd.table
    loadings = rng.normal(size=(count, rng.integers(1, count + 1))) * rng.choice(
        [0.05, 0.5, 1, 2], (count, 1)
    )
    w = reference.filled(herd.counts, np.zeros(animals))
    genetic = (
        (w - w.mean(axis=0))
        @ rng.normal(size=(w.shape[1], loadings.shape[1]))
        @ loadings.T
        / np.sqrt(w.shape[1] / 2)
    )
    mixing = np.eye(count) * rng.choice([0.1, 1]) + rng.normal(size=(count, 1)) * (not by_line)
    values = (genetic + rng.normal(size=genetic.shape) @ mixing.T) * 10.0 ** rng.integers(-2, 3, count)
    if by_line:
        line = rng.permutation(animals) % count
        table["line"], table["y"], traits = (
            [f"L{own}" for own in line],
            genetic[range(animals), line] + rng.normal(size=animals),
            ["y"],
        )
    else:
        traits = [f"t{own}" for own in range(count)]
        table[traits] = np.where(rng.random(values.shape) < rng.choice([0, 0.15]), np.nan, values)
    options = herd.options(trait=traits, model="mtgblup", population="line" if by_line else None)
    return herd, options, stacked(herd, traits, by_line)
