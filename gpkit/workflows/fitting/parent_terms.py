"""What --parents stands for: the design, the terms of combining ability, and crosses as the individuals.

General and specific combining ability (GCA and SCA) follow Sprague and Tatum (1942) and Griffing (1956).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpkit.data.labels import among, levels_of, texts
from gpkit.data.records import Attributes, Records
from gpkit.data.replicates import has_replicates
from gpkit.data.row_names import ID_NAMES
from gpkit.model.given import Given
from gpkit.model.spec import COMMON, Levels, ModelSpec, Parents, Term, Variable
from gpkit.numerics.arrays import Flags, Integers, Texts
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.reading.pedigree_columns import named_individuals
from gpkit.workflows.run import Run
from gpkit.workflows.settings import flag

INDEPENDENT = "independent"
MOST_CHECKS = 0.25  # the share of the records whose parents may lack genotypes
UNUSABLE_FLAGS = (
    "population",
    "dominance",
    "maternal",
    "foster_dam",
    "social",
    "sire_mgs",
    "unknown_parents",
    "truth",
)


def refuse_flags_beside_parents(options: RecordOptions) -> None:
    if not options.parents:
        return
    if len(set(map(str.casefold, options.parents))) != 2 or len(options.parents) != 2 or not options.pheno:
        raise InputError("--parents takes two columns and --pheno, as in --parents female,male.")
    unusable = [flag(name) for name in UNUSABLE_FLAGS if getattr(options, name)]
    unusable += [f"--polygenic {options.polygenic}"] * (options.polygenic in ("family", "pedigree"))
    unusable += [f"--kind {options.kind}"] * (options.kind != "vanraden")
    if unusable:
        raise InputError(
            f"{unusable[0]} does not go with --parents, whose terms are on the parents. Drop it."
        )


@dataclass(frozen=True)
class ParentTerms:
    options: RecordOptions
    traits: list[str]
    records: Records
    given: Given | None

    @cached_property
    def design(self) -> Parents:
        """The mating design: a diallel if any line is in both columns, and otherwise two pools."""
        first, second = self._names[:, self._crossed]
        if not len(first):
            raise InputError(f"No record has two different parents in {' and '.join(self._columns)}.")
        for testers, lines in ((second, self._columns[0]), (first, self._columns[1])):
            if len(set(testers)) == 1:
                raise InputError(
                    f"Every cross has the parent {testers[0]}, so general and specific combining ability "
                    f"cannot be told apart. Give --id {lines} in the place of --parents."
                )
        return Parents(self._columns, not set(first).isdisjoint(second))

    def terms(self, relationship: str | None) -> list[Term]:
        """The GCA and SCA terms under a relationship, and an independent SCA where the plots can tell it."""
        columns, environment = self._columns, self.options.environment
        effects = [columns, columns] if self.design.diallel else [(column,) for column in columns]

        def sides(name: str) -> tuple[Levels, ...]:
            return tuple(Levels(name, (effect,)) for effect in effects)

        terms = [Term((side,)) for side in dict.fromkeys(sides(relationship or INDEPENDENT))]
        if relationship:
            terms.append(Term(sides(relationship)))
        replicated = self._has_repeats(environment)
        if self._has_independent_sca(replicated if relationship else self._has_repeats(None)):
            # Without replicates, the crosses' interaction with the environments is part of the residual.
            is_common = environment and not (replicated or self.options.error_variance)
            basis = Variable(self.records.spelled(environment or ""), COMMON) if is_common else None
            terms.append(Term(sides(INDEPENDENT), basis))
        return terms

    def _has_independent_sca(self, replicated: bool) -> bool:
        if self.options.polygenic:
            return self.options.polygenic == INDEPENDENT
        if self.given:
            return any(f"):{INDEPENDENT}(" in term for term, _, _ in self.given.rows)
        return replicated or bool(self.options.error_variance)

    def _has_repeats(self, within: str | None) -> bool:
        """Whether, for every trait, several crosses have more than one record in a level of this column."""
        first, second = np.sort(self._names, axis=0)
        levels = self.records.labels(within) if within else first
        by_trait = (self._crossed & self.records.table.recorded(trait) for trait in self.traits)
        return all(has_replicates(first[rows], second[rows], levels[rows]) for rows in by_trait)

    @cached_property
    def _columns(self) -> tuple[str, str]:
        first, second = map(self.records.spelled, self.options.parents)
        return first, second

    @cached_property
    def _names(self) -> Texts:
        return np.array([named_individuals(self.records, column, self.options) for column in self._columns])

    @cached_property
    def _crossed(self) -> Flags:
        """The rows that have a record and two different parents."""
        return self.records.table.recorded(*self.traits) & _are_crosses(self._names)


def refuse_other_terms(spec: ModelSpec) -> None:
    """Refuse a term in a hybrid's value that is no GCA or SCA, since it would not reach new crosses."""
    assert spec.parents
    columns = spec.parents.columns
    sides = [sorted(columns)] * 2 if spec.parents.diallel else sorted([column] for column in columns)
    if markers := spec.markers(spec.traits):
        raise InputError(f"The marker {markers[0]} cannot be a fixed effect beside --parents. Drop it.")
    for term in filter(spec.in_total, spec.random):
        named = sorted(sorted(part.columns) for part in term.levels)
        fits = named == sides or (len(named) == 1 and named[0] in sides)
        if not fits or any(part.second_effects or part.shares for part in term.levels):
            raise InputError(
                f"{term} is neither a general nor a specific combining ability in this design. "
                "Drop it, or write the whole model as a formula without --parents."
            )
        for part in term.levels:
            if part.kind and "theta" in part.kind.settings and "theta" not in dict(part.settings):
                raise InputError(f"With --parents, the kernel {part.relationship} needs its --theta.")


def as_crosses(
    spec: ModelSpec,
    records: Records,
    relatives: Mapping[str, Texts],
    related: Texts,
    run: Run,
) -> tuple[Records, dict[str, Texts], Texts]:
    """The records with IDs for their crosses, their columns of parents, and the IDs of the checks.

    A check is an entry that is not a cross of two `related` lines. Its parents count as unknown.
    """
    design = spec.parents
    assert design
    names = np.array([relatives[column] for column in design.columns])
    recorded = records.table.recorded(*spec.traits)
    lacking = ~among(names.ravel(), related).reshape(names.shape) & _are_crosses(names)
    usable = _are_crosses(names) & ~lacking.any(axis=0)
    _report_lacking(names[:, recorded], lacking[:, recorded], run)
    _report_design(design, names[:, usable & recorded], run)

    if not records.id_column:
        ids, tables = _entry_names(design, names, records, related), records.attributes.tables
        _report_unnamed(records.table.lines[recorded & (ids == records.ids)])
        records = replace(records, ids=ids, attributes=Attributes((replace(tables[0], ids=ids), *tables[1:])))
    others = texts(dict.fromkeys(records.ids[recorded & ~_are_crosses(names)]))
    run.findings.flagged("animal", others, "not a cross of two lines, so a fixed effect without a value")
    parents = dict(zip(design.columns, np.where(usable, names, ""), strict=True))
    return records, {**relatives, **parents}, records.ids[~usable]


def _entry_names(design: Parents, names: Texts, records: Records, lines: Texts) -> Texts:
    """An ID for each row: 'A x B' for a cross, and for a check its cell of id or its one parent."""
    first, second = np.sort(names, axis=0) if design.diallel else names
    ids = np.where((first == "") | (second == ""), first + second, first + " x " + second)
    if column := next(filter(records.table.has, ID_NAMES), None):
        cells = records.table.text(column)
        ids = np.where(_are_crosses(names) | (cells == ""), ids, cells)
    ids = np.where(ids == "", records.ids, ids)
    return np.where(among(ids, lines), ids + " (check)", ids)


def _report_unnamed(lines: Integers) -> None:
    """Warn of plots with neither parents nor an ID, since each is absorbed by a fixed effect of its own."""
    if len(lines):
        log.warning(
            "A plot with neither parents nor an ID, as on line %d, is an entry of its own, and tells nothing "
            "about the field. If such plots are checks, name the column of the entries' names with --id.",
            lines[0],
        )


def _are_crosses(names: Texts) -> Flags:
    return (names != "").all(axis=0) & (names[0] != names[1])


def _report_lacking(names: Texts, lacking: Flags, run: Run) -> None:
    """Warn that the crosses of parents without genotypes become checks, or stop if those are many."""
    if not (parents := list(dict.fromkeys(names[lacking]))):
        return
    count = int(lacking.any(axis=0).sum())
    problem = (
        f"{count:,} of {names.shape[1]:,} records have a parent without usable genotypes: {some(parents)}."
    )
    if count > MOST_CHECKS * names.shape[1]:
        raise InputError(
            f"{problem} Check that the IDs are those of the genotypes. Then add the genotypes, delete those "
            "rows, or give --model ssgblup with --pedigree."
        )
    log.warning(
        "%s Those crosses count as checks, and those parents get no value. --model ssgblup with --pedigree "
        "would give them one.",
        problem,
    )
    run.findings.flagged("animal", parents, "a parent without genotypes, so its crosses are fixed effects")


def _report_design(design: Parents, names: Texts, run: Run) -> None:
    lines, codes = levels_of(names.ravel())
    first, second = codes.reshape(2, -1)
    in_both = lines[np.intersect1d(first, second)]
    crosses = np.unique(np.sort([first, second], axis=0), axis=1)
    run.summary["hybrids"] = {
        "design": "diallel" if design.diallel else "two pools",
        "columns": list(design.columns),
        "tested_parents": len(lines),
        "tested_crosses": crosses.shape[1],
    }
    if not design.diallel:
        if len(in_both):
            raise InputError(
                f"{some(in_both)} is in both columns of parents, spelt in two ways. Spell it one way."
            )
        sizes = (
            f"{len(set(side)):,} in {column}" for column, side in zip(design.columns, names, strict=True)
        )
        log.info("%s crosses between two pools: %s", f"{crosses.shape[1]:,}", " and ".join(sizes))
        return
    log.info("%s crosses in a diallel of %s parents", f"{crosses.shape[1]:,}", f"{len(lines):,}")
    if 4 * len(in_both) < len(lines) or (crosses.shape[1] > 2 * len(lines) and _is_bipartite(crosses)):
        run.summary["caution"] = (
            f"The crosses are taken as a diallel, since both {' and '.join(design.columns)} hold "
            f"{some(in_both, 3)}. But they look like crosses between two pools. If they are, give each pool "
            "its own column: a diallel also ranks crosses within a pool, as if those had the same heterosis."
        )
        log.warning("%s", run.summary["caution"])


def _is_bipartite(crosses: np.ndarray) -> bool:
    """Whether the lines fall into two sets with no cross within either, tested on the double cover."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    count = crosses.max() + 1
    graph = sparse.coo_array((np.ones(crosses.shape[1]), tuple(crosses)), (count, count))
    cover = sparse.block_array([[None, graph + graph.T], [graph + graph.T, None]])
    labels = connected_components(cover, directed=False)[1]
    return bool((labels[:count] != labels[count:]).all())
