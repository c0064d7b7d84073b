"""What fit and validate both start from: the models, the individuals, and each trait's records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gpkit.data.labels import among, texts
from gpkit.data.records import Records
from gpkit.evaluation.evaluator import Evaluator
from gpkit.formats.pedigrees import PedigreeRows
from gpkit.formats.variances import read_variances
from gpkit.inference.task import Task
from gpkit.model.columns import Columns
from gpkit.model.given import Given
from gpkit.model.observations import Observations, observe
from gpkit.model.spec import ModelSpec
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.relationships.relations import Relations
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.workflows.fitting.categories import categories_of, informative
from gpkit.workflows.fitting.curve_terms import (
    refuse_flags_beside_curve,
    with_curve_values,
    with_residual_classes,
)
from gpkit.workflows.fitting.formula_terms import parsed_formula, residual_columns
from gpkit.workflows.fitting.grouping import Groups, groups_of, individual_labels
from gpkit.workflows.fitting.marker_covariates import with_marker_terms
from gpkit.workflows.fitting.model_settings import refuse_conflicting_flags
from gpkit.workflows.fitting.model_specs import SpecBuilder
from gpkit.workflows.fitting.parent_terms import as_crosses, refuse_flags_beside_parents
from gpkit.workflows.fitting.record_checks import checked_records
from gpkit.workflows.fitting.second_effects import with_own_dams
from gpkit.workflows.fitting.second_stage import for_many_trials
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.reading import environments, inputs, pedigree_columns, pedigree_inputs, term_files
from gpkit.workflows.reading.cohort import Cohort
from gpkit.workflows.reading.matching import flag_checks, record_animals, replicated_checks
from gpkit.workflows.reading.relating import related_animals
from gpkit.workflows.run import Run

if TYPE_CHECKING:
    from gpkit.model.formula import Formula

CELL_BYTES = 60  # the bytes of a table's cell, with its text


@dataclass(frozen=True)
class Study:
    builder: SpecBuilder
    specs: list[ModelSpec]
    cohort: Cohort
    relations: Relations
    columns: Columns
    traits: list[Observations]
    truths: dict[str, Floats]  # by trait, for each individual
    given: Given | None
    groups: Groups | None  # the lines or families that the models are judged within

    @property
    def group_codes(self) -> Integers | None:
        return self.groups.codes if self.groups else None

    @property
    def options(self) -> RecordOptions:
        return self.builder.options

    def labels(self, column: str) -> Texts:
        return individual_labels(column, self.columns, self.relations)

    def evaluator(self, spec: ModelSpec, given: Given | None, validation_rounds: int = 0) -> Evaluator:
        """The evaluator of a model. A validation fits it `validation_rounds` times, without reliabilities."""
        options = self.options
        tables = self.columns.records.attributes.tables
        held = (
            self.cohort.held_bytes
            + CELL_BYTES * sum(animals.table.cells.size for animals in tables)
            + 500 * len(self.columns.ids)
        )
        solver = options.solver if spec.on_markers or not validation_rounds else "auto"
        task = Task(
            iterations=options.max_iterations,
            chains=options.chains,
            sweeps=options.max_sweeps,
            reliabilities=not validation_rounds,
            solver=solver,
            rounds=validation_rounds or 1,
            held_bytes=held,
            seed=options.seed,
            groups=self.group_codes,
        )
        return Evaluator(spec, self.columns, self.relations, self.traits, given, task)


def read_study(
    options: RecordOptions,
    run: Run,
    names: Sequence[str],
    further: Sequence[str | None] = (),
    group: str | None = None,
) -> Study:
    """Read and match all inputs for the models of these `names`.

    A validation also reads the `further` columns, and a column of `group`s that may be the pedigree's.
    """
    refuse_conflicting_flags(options)
    refuse_flags_beside_parents(options)
    refuse_flags_beside_curve(options)
    formula = parsed_formula(options.formula)
    written = [*(formula.places if formula else ()), *residual_columns(options.residual)]
    records = inputs.read_records(options, run, (*further, group, options.within, *written), formula)
    options = for_many_trials(options, records)
    traits = _trait_names(options, records, formula)
    if options.truth and len(options.truth) != len(traits):
        raise InputError(f"--truth needs a column for each trait, in their order: {some(traits)}.")
    given = _given_variances(options, traits, run)
    inputs.id_register(options, run)
    rows = pedigree_inputs.read_rows(options, run)
    random = [column for term in options.random for column in term.rpartition("=")[2].split(":")]
    table_count = len(records.attributes.tables)
    records = pedigree_columns.with_pedigree_columns(records, rows, [*random, *written], options)
    weather = environments.read_weather(options, run)
    builder = SpecBuilder.of(options, formula, traits, records, given)
    specs = builder.specs(names)
    gives_columns = len(records.attributes.tables) > table_count or not all(
        map(records.has, filter(None, (group, options.within)))
    )
    if (
        rows
        and not gives_columns
        and not (
            options.foster_dam
            or options.reports_on_parents
            or any(spec.uses_pedigree(records.has) for spec in specs)
        )
    ):
        if formula:
            column = records.id_column or "id"
            log.warning("No term of the formula uses the pedigree. (1 | single_step(%s)) does.", column)
        else:
            log.warning("%s does not use the pedigree. --model ssgblup does.", specs[0].label)

    cohort, relations, columns = _individuals(specs, records, rows, options, run)
    columns = replace(columns, axes=frozenset(axis for term in specs[0].random for axis in term.axes))
    columns = replace(columns, weather=environments.weather_of(specs, columns, weather, options))
    categories = categories_of(options, specs, columns.records.table, given, run.summary["command"])
    columns = with_residual_classes(specs[0], columns)
    specs = [
        with_curve_values(spec, columns, options) for spec in with_marker_terms(specs, columns, relations)
    ]
    observed = [
        checked_records(
            observe(trait, specs[0], columns, run.findings, categories.get(trait)),
            specs[0],
            columns,
            options,
            run,
        )
        for trait in traits
    ]
    observed = [informative(trait, columns, run.findings) for trait in observed]
    groups = groups_of(specs[0], options, columns, relations, cohort.listed, run)
    run.summary["counts"] |= {
        "rows_read": len(records.ids),
        "records": {trait.trait: len(trait) for trait in observed},
    }
    pairs = zip(traits, options.truth, strict=False)
    truths = {trait: columns.records.attributes.numbers(column, columns.ids) for trait, column in pairs}
    return Study(builder, specs, cohort, relations, columns, observed, truths, given, groups)


def _given_variances(options: RecordOptions, traits: list[str], run: Run) -> Given | None:
    if not options.variances:
        return None
    given = read_variances(run.reads(options.variances), options.encoding)
    if len(traits) > 1 and not any(first for _, first, _ in given.rows):
        raise InputError(
            f"{given.source} names no trait, and there are {len(traits)}. Add the column trait1."
        )
    return given


def _individuals(
    specs: list[ModelSpec], records: Records, rows: PedigreeRows | None, options: RecordOptions, run: Run
) -> tuple[Cohort, Relations, Columns]:
    """The run's individuals with their relationships, and the individual of each row of the records."""
    spec = specs[0]
    register = run.findings.ids
    relatives = {
        column: pedigree_columns.named_individuals(records, column, options)
        for column in pedigree_columns.relative_columns(specs)
        if records.has(column)
    }
    matrices = term_files.read_matrices(specs, options, run)
    matrix_ids = [matrices[part.settings].ids for part in spec.related if part.settings in matrices]
    related_columns = {column for part in spec.related for column in part.columns}
    related = [names[names != ""] for column, names in relatives.items() if column in related_columns]
    others = texts(dict.fromkeys(np.concatenate([texts([]), *related, *matrix_ids])))
    cohort, relations = related_animals(
        options,
        run,
        specs,
        records.attributes,
        records.ids if spec.on_ids else texts([]),
        rows,
        (records.table.source, others),
        uses_parents=any(each.uses_pedigree(records.has) for each in specs),
    )
    for settings, matrix in matrices.items():
        relations.loaded[settings] = {"ids": register.respelt(matrix.ids), "matrix": matrix.values}
    relations.loaded.update(term_files.marker_settings(specs, relations, options, run))

    records = records.respelt(register)
    relatives = {column: register.respelt(names) for column, names in relatives.items()}
    relatives = with_own_dams(relatives, records, relations.pedigree, options)
    if spec.parents:
        only_genotyped = any(each.on_markers and not each.on_pedigree for each in specs)
        lines = relations.ids[: relations.genotyped if only_genotyped else None]
        records, relatives, other_entries = as_crosses(spec, records, relatives, lines, run)
    ids, population = _with_offspring(spec, cohort, records)
    listed = cohort.listed if spec.on_ids else ids
    individual = record_animals(records, list(spec.traits), ids, listed, run.findings)
    if not spec.environment:
        for names in matrix_ids:
            beyond = (individual >= 0) & ~among(records.ids, register.respelt(names))
            run.findings.removed("record", records.ids[beyond], "its ID is not in the formula's matrix")
            individual[beyond] = -1
    checks = np.arange(len(ids)) >= relations.genotyped
    if spec.parents:
        checks = among(ids, other_entries)
    elif not (spec.on_ids and relations.genotyped):
        checks[:] = bool(spec.environment)
    elif not spec.environment:
        checks &= among(ids, replicated_checks(records.ids, ids[: relations.genotyped]))
    if checks.any() and spec.on_ids and relations.genotyped and not any(each.on_pedigree for each in specs):
        flag_checks(records, ids, individual, relations.genotyped, run.findings)
        population = np.where(population == "", population[0], population)  # each check is a fixed effect

    derived = pedigree_columns.parent_columns(specs, records, relations.pedigree)
    if spec.population:
        derived[spec.population] = np.append(population, "")[individual]
    has_record = records.table.recorded(*spec.traits)
    columns = Columns(
        records, ids, population, individual, has_record & (individual >= 0), checks, derived, relatives
    )
    return cohort, relations, columns


def _with_offspring(spec: ModelSpec, cohort: Cohort, records: Records) -> tuple[Texts, Texts]:
    """The run's IDs and their populations. Where the terms are on parents, the records' IDs come last."""
    if spec.on_ids:
        return cohort.ids, cohort.population
    ids = texts(dict.fromkeys([*cohort.ids, *records.ids]))
    offspring = ids[len(cohort.ids) :]
    if spec.population:
        further = records.attributes.labels(spec.population, offspring)
    else:
        further = texts([""] * len(offspring))
    return ids, np.concatenate([cohort.population, further])


def _trait_names(options: RecordOptions, records: Records, formula: "Formula | None") -> list[str]:
    table = records.table
    if not options.pheno and not (table.has("phenotype") and table.labels("phenotype").any()):
        raise InputError(f"{table.source} has no records in its sixth column. Give them with --pheno.")
    if formula:
        if lacking := [trait for trait in formula.traits if not table.has(trait)]:
            complaint = (
                f"{table.source} has no column '{lacking[0]}'. Its columns are {some(table.names, 40)}."
            )
            raise formula.mistake(options.formula or "", lacking[0], complaint)
        if options.trait and set(map(str.casefold, options.trait)) != set(map(str.casefold, formula.traits)):
            raise InputError(f"The formula names the traits, {some(formula.traits)}. Drop --trait.")
    if named := formula.traits if formula else options.trait or options.categorical:
        return list(dict.fromkeys(map(table.spelled, named)))
    if not options.pheno:
        return ["phenotype"]
    taken = ("fid", (options.curve or "fid").casefold())
    others = [name for name in table.names if name != records.id_column and name.casefold() not in taken]
    if len(others) != 1:
        raise InputError(f"Name the trait with --trait. {table.source} has the columns {some(others, 40)}.")
    return others
