"""Warnings of a trial's design that its model leaves out, as the names of the columns suggest it."""

import re
from itertools import product
from shlex import quote

import numpy as np

from gpkit.formats.rows import plain_name
from gpkit.model.columns import Columns
from gpkit.model.observations import Observations
from gpkit.model.spec import ModelSpec
from gpkit.numerics.arrays import Integers
from gpkit.runtime.progress import log

BLOCK = re.compile(r"(i|inc|incomplete|sub)?(block|bloc|blk|bloque)(no|nr|num|number)?")
REPLICATE = re.compile(r"(rep|repl|replicate|replication|repetition)(no|nr|num|number)?")
TRIAL = re.compile(
    r"(year|yr|season|location|loc|site|environment|env|trial|experiment|expt)(name|id|no|code)?"
)


def warn_of_pooled_trials(trait: Observations, spec: ModelSpec, columns: Columns) -> None:
    """Warn of years or sites that no term tells apart, whose differences go to the entries sown there."""
    table, trial = columns.records.table, _trials(trait)
    of_entries = (spec.id_column, *(spec.parents.columns if spec.parents else ()))
    random = (
        column for term in spec.random if not term.kinds for part in term.levels for column in part.columns
    )
    factors = [trial, *(effect.codes for effect in trait.fixed if effect.values is None)]
    factors += [columns.coded(name)[1][trait.rows] for name in random if name not in of_entries]
    for name in table.names:
        if TRIAL.fullmatch(plain_name(name)) and name not in spec.columns and table.names.count(name) == 1:
            codes = table.coded(name)[1][trait.rows]
            if not any(_determines(np.array([trial, factor]), codes) for factor in factors):
                log.warning(
                    "Records of several levels of %s are fitted as one trial, so the differences between "
                    "those count as merit or as error. Give --environment %s.",
                    *(name, quote(":".join(filter(None, (spec.environment, name))))),
                )


def warn_of_recurring_blocks(trait: Observations, spec: ModelSpec, columns: Columns) -> None:
    """Warn of block numbers that recur across replicates, which are one level only in a latinised design."""
    terms = [{variable.column for variable in term.variables} for term in spec.fixed_of(trait.trait)]
    terms += [{column for part in term.levels for column in part.columns} for term in spec.random]
    named = sorted(set().union(*terms))
    blocks, replicates = (
        [name for name in named if pattern.fullmatch(plain_name(name))] for pattern in (BLOCK, REPLICATE)
    )
    trial = _trials(trait)
    for block, replicate in product(blocks, replicates):
        if any({block, replicate} <= term for term in terms):
            continue
        codes = np.array([trial, *(columns.coded(name)[1][trait.rows] for name in (block, replicate))])
        cells = np.unique(codes[:, (codes >= 0).all(axis=0)], axis=1)
        if cells.shape[1] > 1.5 * np.unique(cells[:2], axis=1).shape[1]:
            log.warning(
                "The levels of %s recur in several replicates, and each is fitted as one block. If the "
                "blocks are numbered afresh in each replicate, write %s:%s.",
                *(block, replicate, block),
            )


def _trials(trait: Observations) -> Integers:
    return trait.environment.codes if trait.environment else np.zeros(len(trait), np.intp)


def _determines(factors: Integers, codes: Integers) -> bool:
    """Whether the factors determine the codes: one for each combination of levels, ignoring missing ones."""
    cells = np.unique(np.vstack([factors, codes])[:, codes >= 0], axis=1)
    return cells.shape[1] == np.unique(cells[:-1], axis=1).shape[1]
