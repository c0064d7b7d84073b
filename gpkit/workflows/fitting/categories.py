"""Which traits are categorical, and the order of their categories."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpkit.data.findings import Findings
from gpkit.data.table import ANSWERS, Table, plain_label
from gpkit.model.categories import in_extreme_groups, without_extreme_groups
from gpkit.model.columns import Columns
from gpkit.model.given import Given
from gpkit.model.observations import Categories, Observations
from gpkit.model.spec import RESIDUAL, ModelSpec
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.solvers.catalogue import AUTO, EXACT, SOLVERS
from gpkit.workflows.options.models import RecordOptions

MOST_CATEGORIES = 20
MANY_LEFT_OUT = 0.1  # as a share of the records


class Kind(NamedTuple):
    """The reasons why a trait counts as categorical."""

    is_answer: bool  # its records say yes or no
    is_ordered: bool  # --order holds its categories
    is_named: bool  # --categorical names it


def categorical_kinds(options: RecordOptions, traits: Sequence[str], table: Table) -> dict[str, Kind]:
    """The traits that the flags name as categorical, and those that say yes or no."""
    named = _traits_in("--categorical", options.categorical, traits)
    linear = _traits_in("--linear", options.linear, traits)
    if both := named & linear:
        raise InputError(f"{min(both)} is in both --categorical and --linear. Keep it in one.")
    order = [_spelling(name) for name in options.order]
    if len(set(order)) < len(order):
        raise InputError("--order names a category twice.")
    found = {}
    for trait in (trait for trait in traits if trait not in linear):
        cells = set(map(_spelling, table.coded(trait)[0]))
        is_answer = {ANSWERS.get(cell) for cell in cells} >= {0, 1}
        is_ordered = bool(cells & set(order))
        if is_ordered and (is_answer or table.is_numeric(trait)):
            is_ordered = cells <= set(order) and (is_answer or trait in named or not named)
        if any(kind := Kind(is_answer, is_ordered, trait in named)):
            found[trait] = kind
    return found


def categories_of(
    options: RecordOptions, specs: list[ModelSpec], table: Table, given: Given | None, command: str
) -> dict[str, Categories]:
    """The categories of each trait that gets a threshold model."""
    traits, found, is_order_used = specs[0].traits, {}, False
    for trait, (is_answer, is_ordered, is_named) in categorical_kinds(options, traits, table).items():
        if not (obstacle := _obstacle(trait, options, specs, given, command)):
            found[trait] = (
                _in_order(trait, table, options.order) if is_ordered else _by_number(trait, table, is_answer)
            )
            is_order_used |= is_ordered
        elif is_ordered or is_named:
            raise InputError(f"The threshold model of {trait} {obstacle}.")
        else:
            log.warning("%s is fitted as linear in 0 and 1, since a threshold model %s.", trait, obstacle)
    if options.order and not is_order_used:
        raise InputError(f"--order does not hold all the categories of any trait among {some(traits)}.")
    return found


def _traits_in(flag: str, names: tuple[str, ...], traits: Sequence[str]) -> set[str]:
    spelled = {trait.casefold(): trait for trait in traits}
    if unknown := [name for name in names if name.casefold() not in spelled]:
        raise InputError(f"{flag} names {unknown[0]}, which is not among the traits, {some(traits)}.")
    return {spelled[name.casefold()] for name in names}


def _spelling(cell: str) -> str:
    return plain_label(cell).casefold()


def _obstacle(
    trait: str, options: RecordOptions, specs: list[ModelSpec], given: Given | None, command: str
) -> str:
    """Why this run cannot give the trait a threshold model, with the remedy."""
    solvers = [solver.name for solver in SOLVERS if solver.for_categories]
    residuals = [
        stated.estimate
        for (term, first, second), stated in (given.rows.items() if given else ())
        if term == RESIDUAL and first == second and first in (trait.casefold(), "")
    ]
    obstacles = {
        f"is not for gpkit {command}, which takes numbers": command not in ("fit", "validate"),
        "has one residual variance at all times. Drop --curve-classes and --curve-breaks, and any "
        "--variances with classes": bool(options.curve and not options.residual and specs[0].residual),
        "has one residual variance, so it takes no --environment, --by-population, mtgblup or --residual. "
        "Give environments in --fixed, and their interactions in --formula": any(
            spec.residual or spec.correlated_residual for spec in specs
        ),
        "takes no --weights or --error-variance. Give a row to each record": any(
            spec.error_variance or trait in dict(spec.weights) for spec in specs
        ),
        "takes no trend of a field. Give the rows and the columns in --random": any(
            term.axes for spec in specs for term in spec.random
        ),
        "does not go with bayesc or bayesr. Use --model gblup": any(spec.mixture for spec in specs),
        f"takes only the solvers {some(solvers)}. Drop --solver": options.solver
        not in (AUTO, EXACT, *solvers),
        "has a residual variance of 1, and --variances gives another. Estimate them with --categorical": any(
            abs(residual - 1) > 1e-6 for residual in residuals
        ),
    }
    return next((text for text, holds in obstacles.items() if holds), "")


def _in_order(trait: str, table: Table, order: tuple[str, ...]) -> Categories:
    cells, place = table.coded(trait)
    rank = {_spelling(name): float(index) for index, name in enumerate(order)}
    for cell in cells:
        if _spelling(cell) not in rank:
            raise table.error(
                trait, cell, "is not in --order. Add it there, correct it, or name it in --missing"
            )
    values = np.array([*(rank[_spelling(cell)] for cell in cells), np.nan])
    return Categories(values[place], dict(zip(rank.values(), order, strict=True)))


def _by_number(trait: str, table: Table, is_answer: bool) -> Categories:
    if is_answer:
        return Categories(table.numbers(trait), {0: "no", 1: "yes"})
    cells = table.coded(trait)[0]
    if cells and not any(character.isdigit() for cell in cells for character in cell[:1] + cell[-1:]):
        raise InputError(
            f"{table.source} has the categories {some(sorted(cells), 8)} in the column {trait}. Give them "
            "from the lowest to the highest in --order."
        )
    numbers = table.numbers(trait)
    values = np.unique(numbers[~np.isnan(numbers)]).tolist()
    if len(values) > MOST_CATEGORIES:
        raise InputError(
            f"{trait} has {len(values):,} different values, and a categorical trait at most "
            f"{MOST_CATEGORIES}. Leave it out of --categorical, or join some of them."
        )
    return Categories(numbers, {value: f"{value:.15g}" for value in values})


def informative(trait: Observations, columns: Columns, findings: Findings) -> Observations:
    """A categorical trait without the groups whose records are all in its first or its last category."""
    if not trait.categories:
        return trait
    kept, extreme = without_extreme_groups(trait), in_extreme_groups(trait)
    values, counts = np.unique(trait.y, return_counts=True)
    log.info(
        "%s has a threshold model, with the categories %s. Its values are on the liability scale.",
        trait.trait,
        " < ".join(
            f"{trait.categories[value]} ({count:,})" for value, count in zip(values, counts, strict=True)
        ),
    )
    if extreme.any():
        reason = f"{trait.trait} in a fixed level whose records are all alike"
        findings.removed("record", columns.records.ids[trait.rows[extreme]], reason)
    if extreme.mean() > MANY_LEFT_OUT:
        log.warning(
            "%.0f%% of the records of %s are in fixed levels with only one category, and tell nothing. "
            "A factor with such small groups is better given in --random.",
            100 * extreme.mean(),
            trait.trait,
        )
    return kept
