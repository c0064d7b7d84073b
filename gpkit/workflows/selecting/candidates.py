"""The candidates of select, from tables of breeding values and attributes."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import numpy as np

from gpkit.data import vitals
from gpkit.data.labels import among, levels_of, texts
from gpkit.data.pedigree import Pedigree
from gpkit.data.records import Attributes
from gpkit.data.table import Table, plain_label
from gpkit.data.values import POOL, BreedingValues
from gpkit.formats.delimited import read_names
from gpkit.formats.rows import plain_name
from gpkit.formats.saved import summary_of
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.reports.overview import NOT_INHERITED
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.outputs import with_suffix
from gpkit.runtime.progress import log
from gpkit.selection.ranking import FEMALE, MALE, Candidates
from gpkit.selection.rules import Rules
from gpkit.workflows.options.decisions import SelectOptions
from gpkit.workflows.reading import inputs, pedigree_inputs
from gpkit.workflows.reading.value_tables import beside, beside_values, is_additive, read_values
from gpkit.workflows.run import Run
from gpkit.workflows.selecting.environments import with_environments
from gpkit.workflows.settings import rejoin_names

PARENTS = ("sire", "dam")


@dataclass(frozen=True)
class SelectionData:
    """The candidates, with the values, attributes and pedigree that they were read from."""

    candidates: Candidates
    values: BreedingValues
    weights: dict[str, float]
    attributes: Attributes
    population_column: str | None
    sexed: bool
    pedigree: Pedigree | None
    base_group: dict[str, Texts]  # the members of --base-group in each population


def _check_one_model(values: BreedingValues, run: Run) -> None:
    """Refuse values of one trait from two models, which have two bases and may differ in their units."""
    tables = [animals.table for animals in values.attributes.tables]

    def cells(table: Table) -> set[tuple[str, ...]]:
        return set(
            zip(*(table.text(name) for name in ("trait", "population") if table.has(name)), strict=True)
        )

    model_of = cache(partial(_model_of, run=run))
    for first, second in combinations(tables, 2):
        overlap = cells(first) & cells(second)
        models = model_of(first.source), model_of(second.source)
        if overlap and all(models) and models[0].isdisjoint(models[1]):
            raise InputError(
                f"{first.source} and {second.source} come from different models, so their values do not "
                "compare. Predict the new individuals from the latest model."
            )


def _model_of(source: str, run: Run) -> set[str | None]:
    """The SHA-256 of the model behind a table and of its laboratory's model, where those are known."""
    prefix = beside(Path(source), "")
    if not (summary := summary_of(prefix)):
        return set()
    if summary["command"] == "predict":
        return {
            file["sha256"] for file in summary["inputs"] if file["path"] == summary["options"]["model"]
        } - {None}
    return {run.digest(with_suffix(prefix, suffix)) for suffix in (".model", ".lab.model")} - {None}


def _warn_of_non_additive(values: BreedingValues, in_index: Collection[str], run: Run) -> None:
    """Warn if a trait of the index, as TRAIT, TRAIT@LEVEL or TRAIT:KIND, has a non-additive model."""
    sources = dict.fromkeys(
        Path(animals.table.source).name
        for animals in values.attributes.tables
        for trait in set(animals.table.text("trait"))
        if any(name == trait or name.startswith((f"{trait}@", f"{trait}:")) for name in in_index)
        and not is_additive(Path(animals.table.source))
    )
    if sources:
        run.summary["caution"] = (
            f"The values in {some(sources)} are not from an additive model. {NOT_INHERITED} To choose "
            "parents, fit an additive model such as gblup."
        )
        log.warning("%s", run.summary["caution"])


def _metafounders(options: SelectOptions) -> list[str]:
    """The parents that the runs behind the values took as metafounders."""
    summaries = map(summary_of, beside_values(options, ""))
    return [name for summary in summaries for name in summary.get("metafounders", {}).get("named", ())]


def read_selection_data(options: SelectOptions, run: Run) -> SelectionData:
    register = inputs.id_register(options, run)
    rules, base = Rules.of_candidates(options.candidates), Rules.of("--base-group", options.base_group)
    wanted = [options.sex or "sex", options.population, *rules.columns, *base.columns]
    wanted += [*options.carriers, *options.mate_within]
    animals = inputs.read_animal_table(options.animals, wanted, options, run) if options.animals else None
    values = read_values(options.tables, run)
    _check_one_model(values, run)
    rejoin_names(options, values.traits)
    values, weights = with_environments(values, options, run)
    _warn_of_non_additive(values, weights, run)
    tables = values.attributes.tables
    if animals:
        animals = animals.admitted(register)
        if not among(animals.ids, values.ids).any():
            raise InputError(
                f"{options.animals} has none of the individuals. It has {some(animals.ids, 4)}; "
                f"they are {some(values.ids, 4)}."
            )
        if values.has(POOL) and animals.table.has(POOL):  # the fit has put its own names on those pools
            animals = replace(animals, table=animals.table.without_column(POOL))
        tables += (animals,)
    attributes = Attributes(tables)
    column = options.population or values.base_column
    ids = _candidate_ids(values, attributes, rules, options, run)
    pedigree = pedigree_inputs.pedigree_of(options, run, ids, _metafounders(options))

    population = _populations(values, attributes, column, ids)
    unplaced = population == "" if column else np.zeros(len(ids), bool)
    sex_column = _sex_column(attributes, options)
    sex = _sexes(attributes, sex_column, ids, pedigree) if sex_column else None
    gebv = values.at(ids, list(weights))
    base_group = {}
    if base.parts:
        in_base = base.apply(attributes, values.ids)[0]
        members = values.ids[in_base]
        lines = _populations(values, attributes, column, values.ids)[in_base]
        for name in levels_of(population)[0] if column else [""]:
            base_group[name] = members[lines == name]
            gebv[population == name] -= _base_mean(values, base_group[name], list(weights), name, run)
        gebv[unplaced] = np.nan
    note = texts([""] * len(ids))
    if sex_column:
        note[sex == ""] = "no sex"
        note[among(map(str.casefold, attributes.labels(sex_column, ids)), vitals.CASTRATES)] = "castrated"
    note[unplaced] = "no population"
    for trait in reversed(weights):
        note[np.isnan(values.at(ids, [trait])[:, 0])] = f"no value of {trait}"
    leave_out(ids, note, run)
    if (note != "").all():
        raise InputError(f"No candidate can be ranked: {some(dict.fromkeys(note))}. They are {some(ids, 3)}.")

    index = gebv @ np.array(list(weights.values()))
    if not np.nan_to_num(values.at(values.ids, list(weights))).any():
        raise InputError(
            f"All values of {some(weights)} are 0, so no individual ranks first. Check the fit's h2."
        )
    shown_sex = texts([""] * len(ids)) if sex is None else sex
    family = _families(attributes, pedigree, ids, options, run)
    # The ID settles ties, so that the order of the files' rows does not.
    order = np.lexsort((ids.astype(str), -index, shown_sex != MALE, levels_of(population)[1], note != ""))
    candidates = Candidates(ids, population, shown_sex, family, gebv, index, note).select(order)
    return SelectionData(
        candidates, values, weights, attributes, column, sex is not None, pedigree, base_group
    )


def leave_out(ids: Texts, reasons: Texts, run: Run) -> None:
    for reason in filter(None, dict.fromkeys(reasons)):
        run.findings.removed("animal", ids[reasons == reason], reason)
    if count := int((reasons != "").sum()):
        log.warning("%s of the candidates cannot be selected. The .qc.tsv names each one.", f"{count:,}")


def _candidate_ids(
    values: BreedingValues, attributes: Attributes, rules: Rules, options: SelectOptions, run: Run
) -> Texts:
    """The candidates' IDs. An animal that a rule or a list names is one even if it has no value."""
    everybody = texts(dict.fromkeys(animal for table in attributes.tables for animal in table.ids))
    ids = everybody if rules.parts else values.ids
    if options.keep:
        ids = read_names(run.reads(options.keep), options.encoding).animals(everybody, run.findings.ids)
    if options.remove:
        removed = read_names(run.reads(options.remove), options.encoding).animals(everybody, run.findings.ids)
        if len(absent := removed[~among(removed, everybody)]):
            run.findings.flagged("animal", absent, "in --remove, but in no table")
            log.warning("%s names individuals that are in no table: %s.", options.remove, some(absent, 3))
        ids = ids[~among(ids, removed)]
    if not len(ids):
        raise InputError("--keep and --remove leave no candidate.")
    meets, undecided = rules.apply(attributes, ids)
    run.findings.removed("animal", ids[undecided], f"no {' or '.join(rules.columns)} for --candidates")
    return ids[meets]


def _populations(values: BreedingValues, attributes: Attributes, column: str | None, ids: Texts) -> Texts:
    labels = attributes.labels(column, ids) if column else texts([""] * len(ids))
    fitted = values.base_labels(ids)
    for name in levels_of(labels)[0]:
        if len(inside := levels_of(fitted[labels == name])[0]) > 1:
            raise InputError(
                f"The {column} {name} has individuals of {some(inside)}, whose values do not compare. "
                "Drop --population."
            )
    return labels


def _sex_column(attributes: Attributes, options: SelectOptions) -> str | None:
    if options.no_sexes:
        return None
    names = ["sex", *(name for animals in attributes.tables for name in animals.table.names)]
    usual = (name for name in names if vitals.SEX_COLUMN.fullmatch(plain_name(name)) and attributes.has(name))
    return options.sex or next(usual, None)


def _sexes(attributes: Attributes, column: str, ids: Texts, pedigree: Pedigree | None) -> Texts:
    tables = [animals.table for animals in attributes.holding(column)]
    for table in tables:
        cells = {plain_label(cell).casefold(): cell for cell in table.coded(column)[0]}
        for label, cell in cells.items():
            if label not in vitals.ROLE_OF_SEX and label not in vitals.NOT_RECORDED:
                raise table.error(column, cell, "is not a sex. Write M and F, or 1 and 2")
        if "0" in cells and cells.keys() - vitals.NOT_RECORDED == {"1"}:
            raise table.error(column, cells["0"], "is an unknown sex, and 1 a male. Write M and F")

    def roles(animals: Texts) -> Integers:
        labels, code = levels_of(attributes.labels(column, animals))
        return np.append(vitals.roles_of_sexes(labels.tolist()), -1)[code]

    if pedigree and vitals.are_sexes_swapped(roles(pedigree.ids), pedigree.parents):
        raise InputError(f"{tables[-1].source}, column {column}: in the pedigree, {vitals.SEXES_SWAPPED}")
    return texts([MALE, FEMALE, ""])[roles(ids)]


def _base_mean(
    values: BreedingValues, members: Texts, traits: list[str], population: str, run: Run
) -> Floats:
    gebv = values.at(members, traits)
    if not len(gebv := gebv[~np.isnan(gebv).any(axis=1)]):
        raise InputError(
            f"--base-group has no individual with values{within(population)}. Choose a wider one."
        )
    mean = gebv.mean(axis=0)
    row = {"population": population, "animals": len(gebv), "means": dict(zip(traits, mean, strict=True))}
    run.summary.setdefault("base_group", []).append(row)
    return mean


def _families(
    attributes: Attributes, pedigree: Pedigree | None, ids: Texts, options: SelectOptions, run: Run
) -> Texts:
    if not (pedigree or options.max_per_family or "family" in options.given):
        return texts([""] * len(ids))
    columns = []
    for name in options.family:
        if pedigree and name.casefold() in PARENTS:
            columns.append(pedigree.parents_of(ids)[:, PARENTS.index(name.casefold())])
        elif name.casefold() in PARENTS and not attributes.has(name):
            raise InputError("Families need --pedigree, or --family with a column of --animals.")
        else:
            labels = attributes.labels(name, ids)
            columns.append(np.where((labels == "0") & (name.casefold() in PARENTS), "", labels))
    family = texts(" x ".join(parts) if all(parts) else "" for parts in zip(*columns, strict=True))
    if options.max_per_family:
        run.findings.flagged("animal", ids[family == ""], "no family, so free of --max-per-family")
    return family


def within(population: str) -> str:
    """The words ' in POPULATION' for a message, or '' without a population."""
    return f" in {population}" if population else ""
