"""What fit and validate both start from: the cohort, and each trait's records matched to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpkit.analysis.evaluator import Evaluator
from gpkit.analysis.planning import Planner
from gpkit.analysis.relations import Relations
from gpkit.data.labels import among, texts
from gpkit.data.records import Attributes, Records
from gpkit.formats.variances import read_variances
from gpkit.model.observations import Animals, Observations, match_records, observe
from gpkit.model.spec import AUTO, MATRIX_FREE, Effects, Model
from gpkit.model.variances import Given
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.reports.overview import Overview
from gpkit.reports.tables import from_rows
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.solvers.system import Method
from gpkit.workflows import inputs
from gpkit.workflows.cohort import Cohort, genomic_cohort, stored_cohort
from gpkit.workflows.kernel_settings import kernel_models
from gpkit.workflows.options.models import KernelOptions, RecordOptions
from gpkit.workflows.options.validation import ValidateOptions
from gpkit.workflows.pedigree_cohort import widened
from gpkit.workflows.run import Run
from gpkit.workflows.settings import flag

POOR_SLOPE = 0.5  # of G on A22. Unlike their correlation, it does not fall where few animals are related
POPULATION_NAMES = ("population", "breed", "line", "strain")


@dataclass(frozen=True)
class Study:
    options: RecordOptions
    records: Records
    cohort: Cohort
    relations: Relations
    traits: list[Observations]
    truths: dict[str, Floats]  # by trait, for each animal
    given: Given | None

    def evaluator(self, model: Model, reliabilities: bool = True) -> Evaluator:
        route, population = self.planner(model).chosen(self.solver(model)), self.cohort.animals.population
        method = replace(self._method(model), reliabilities=reliabilities, needed_bytes=route.memory)
        return Evaluator(
            model, self.relations, population, self.traits, method, route.core_size, self.options.seed
        )

    def planner(self, model: Model, rounds: int = 1) -> Planner:
        loo = isinstance(self.options, ValidateOptions) and self.options.loo
        return Planner(model, self.relations, self.traits, self._method(model), not self.given, rounds, loo)

    def solver(self, model: Model) -> str:
        """Models without markers have only their own."""
        return self.options.solver if model.named.relationship not in (None, "pedigree") else AUTO

    def _method(self, model: Model) -> Method:
        return Method(
            iterations=self.options.max_iterations,
            held_bytes=self.cohort.held_bytes,
            reliabilities=not isinstance(self.options, ValidateOptions),
            gxe=model.gxe,
        )


def models_of(names: Sequence[str], options: RecordOptions) -> list[Model]:
    if options.kind == "dominance":
        raise InputError(
            "Dominance is not inherited, so --kind dominance gives no breeding values. Give --dominance."
        )
    if options.by_population and not options.population:
        raise InputError("--by-population needs --population COLUMN.")
    models = kernel_models(names, options)
    on_pedigree = [own.label for own in models if own.named.on_pedigree]
    if on_pedigree and options.polygenic in ("family", "pedigree"):
        raise InputError(
            f"{on_pedigree[0]} holds the pedigree already. Drop --polygenic {options.polygenic}."
        )
    if options.unknown_parents and not on_pedigree:
        raise InputError("--unknown-parents is for pblup and ssgblup.")
    if options.maternal and not all(own.named.relationship for own in models):
        raise InputError("--maternal acts through the model's relationship, and independent has none.")
    if options.dominance and on_pedigree:
        raise InputError(
            f"--dominance needs every animal's genotypes, so it does not go with {on_pedigree[0]}."
        )
    _check_trial(options, models)
    if (
        options.pedigree
        and not (options.geno or options.bfile or options.grm)
        and "model" not in options.given
    ):
        raise InputError("Give the genotypes with --geno FILE, or --model pblup for the pedigree alone.")
    users = [*on_pedigree, *["--maternal"] * options.maternal]
    users += [f"--polygenic {options.polygenic}"] * (options.polygenic in ("family", "pedigree"))
    if users and not options.pedigree:
        raise InputError(f"{users[0]} needs the parents. Give them with --pedigree.")
    if options.pedigree and not users and not getattr(options, "group", None):
        log.warning("%s does not use the pedigree. --model ssgblup does.", models[0].label)
    polygenic = options.polygenic or ("independent" if options.error_variance else "none")
    return [
        replace(
            model,
            joint=options.joint or model.named.joint,
            by_population=options.by_population
            or (model.named.joint and bool(options.population) and not options.environment),
            polygenic=None if polygenic == "none" else polygenic,
            maternal=options.maternal,
            dominance=options.dominance,
            gxe=options.gxe if options.environment else None,
            unknown_parents=bool(options.unknown_parents) and model.named.on_pedigree,
        )
        for model in models
    ]


def _check_trial(options: RecordOptions, models: list[Model]) -> None:
    if not options.environment:
        if "gxe" in options.given:
            raise InputError("--gxe needs --environment COLUMN.")
        return
    for name in ("by_population", "maternal", "unknown_parents"):
        if getattr(options, name):
            raise InputError(f"--environment does not go with {flag(name)}.")
    if not all(own.named.relationship for own in models):
        raise InputError("--environment needs a model with a relationship, and independent has none.")
    joint = options.joint or any(own.named.joint for own in models)
    if joint and len(options.trait) > 1 and options.gxe != "unstructured":
        raise InputError("Several traits of a trial are fitted together only with --gxe unstructured.")


def read_study(
    options: RecordOptions, run: Run, models: list[Model], further: tuple[str | None, ...] = ()
) -> Study:
    """`further` names other columns that the command will use."""
    records = inputs.read_records(options, run, further)
    names = _trait_names(options, records)
    if options.truth and len(options.truth) != len(names):
        raise InputError(f"--truth needs a column for each trait, in their order: {some(names)}.")
    given = read_variances(run.reads(options.variances), options.encoding) if options.variances else None
    cohort, relations = related_animals(options, run, models, records.attributes, records.ids)
    animal = match_records(records, cohort.animals, run.findings)
    animal[~among(records.ids, cohort.listed)] = -1
    animals = cohort.animals
    if options.environment and not any(own.named.on_pedigree for own in models):
        animals = _with_checks(animals, animal, relations.genotyped, run)
    traits = [
        observe(name, _effects(name, names, options, records), records, animal, animals, run.findings)
        for name in names
    ]
    if not options.population:
        _warn_of_populations(options, records, run)
    run.summary["counts"] |= {
        "rows_read": len(records.ids),
        "records": {own.trait: len(own) for own in traits},
    }
    pairs = zip(names, options.truth, strict=False)
    truths = {name: records.attributes.numbers(column, cohort.ids) for name, column in pairs}
    study = Study(options, records, cohort, relations, traits, truths, given)
    single_step = next((own for own in models if own.named.relationship == "single-step"), None)
    if single_step and not options.dry_run:
        route = study.planner(single_step).chosen(options.solver)
        study = replace(study, relations=replace(relations, matrix_free=route.solver == MATRIX_FREE))
        report_agreement(study.relations, run)
    return study


def _warn_of_populations(options: RecordOptions, records: Records, run: Run) -> None:
    used = {part.casefold() for term in (*options.fixed, *options.random) for part in term.split(":")}
    for name in filter(records.has, POPULATION_NAMES):
        table = records.attributes.holding(name)[0].table
        if name not in used and 1 < len(labels := set(table.labels(name)) - {""}) <= len(table) / 50:
            run.summary["caution"] = (
                f"The animals differ in {name} ({some(sorted(labels))}). Without --population "
                f"{table.spelled(name)}, that counts as merit and inflates reliabilities and accuracy."
            )
            log.warning("%s", run.summary["caution"])


def _with_checks(animals: Animals, recorded: Integers, genotyped: int, run: Run) -> Animals:
    """A trial's entries without genotypes have effects of their own, so any population does for them."""
    checks = animals.ids[np.unique(recorded[recorded >= genotyped])]
    if not ((recorded >= 0) & (recorded < genotyped)).any():
        raise InputError(
            f"The records and the genotypes have no ID in common. The records have {some(checks, 4)}; the "
            f"genotypes have {some(animals.ids[:genotyped], 4)}. --id names the column of IDs."
        )
    if len(checks):
        log.warning("%d entries have no genotypes. If they are not checks, compare their IDs.", len(checks))
        run.findings.flagged("animal", checks, "no genotypes, so a fixed effect without a breeding value")
    return Animals(animals.ids, np.where(animals.population == "", animals.population[0], animals.population))


def related_animals(
    options: KernelOptions, run: Run, models: list[Model], attributes: Attributes, recorded: Texts
) -> tuple[Cohort, Relations]:
    """Models on the pedigree cover all its animals; the others cover the genotyped ones."""
    needs_markers = any(own.named.relationship not in (None, "pedigree") for own in models)
    genotyped = None
    if isinstance(options, RecordOptions) and options.grm:
        genotyped = stored_cohort(options, run, attributes)
    elif needs_markers or options.geno or options.bfile:
        genotyped = genomic_cohort(options, run, attributes)
    if genotyped and not any(own.named.on_pedigree for own in models):
        cohort, pedigree = genotyped, inputs.pedigree_of(options, run, genotyped.ids)
        if any(own.gxe for own in models):
            cohort = widened(genotyped, None, recorded, attributes, options, run)
    else:
        known = texts(dict.fromkeys([*(genotyped.ids if genotyped else ()), *recorded]))
        pedigree = inputs.pedigree_of(options, run, known)
        cohort = widened(genotyped, pedigree, recorded, attributes, options, run)
    column = options.unknown_parents if isinstance(options, RecordOptions) else None
    groups = None
    if column and options.pedigree:
        groups = inputs.parent_groups(column, attributes, cohort.ids, options)
    settings = (not options.no_inbreeding, options.pedigree_weight, groups)
    relations = Relations(
        cohort.ids, cohort.group, cohort.relationship, pedigree, cohort.whole_scale, *settings
    )
    return cohort, relations


def report_agreement(relations: Relations, run: Run) -> None:
    assert relations.single_step.core
    rows = run.summary["agreement"] = relations.single_step.core.agreement
    note = "The slope of G on A22 should be near 1. The last two columns are their correlations."
    run.show(Overview("Genotypes and pedigree", from_rows(rows, list(rows[0])), note))
    if poor := [own["population"] for own in rows if float(own["slope"]) < POOR_SLOPE]:  # type: ignore[arg-type]
        log.warning("G and A22 hardly agree in %s. Check the IDs and parents with gpkit qc.", some(poor))


def _effects(trait: str, traits: list[str], options: RecordOptions, records: Records) -> Effects:
    """A term that is written TRAIT=COLUMN belongs to that trait alone."""
    population = options.population and records.spelled(options.population)

    def own(terms: tuple[str, ...]) -> tuple[str, ...]:
        chosen = []
        for term in terms:
            owner, _, column = term.partition("=")
            if not column or records.has(term):
                chosen.append(term)
            elif owner.casefold() == trait.casefold():
                chosen.append(column)
            elif owner.casefold() not in map(str.casefold, traits) and not records.has(owner):
                raise InputError(f"{column} is an effect of '{owner}', but the traits are {some(traits)}.")
        return tuple(dict.fromkeys(chosen))

    implied = {name.casefold() for name in (population, options.environment) if name}
    fixed = tuple(term for term in own(options.fixed) if term.casefold() not in implied)
    return Effects(
        fixed,
        own(options.covariate),
        own(options.random),
        options.weights,
        options.error_variance,
        population,
        options.keep_outliers,
        options.environment,
    )


def _trait_names(options: RecordOptions, records: Records) -> list[str]:
    table = records.table
    if not options.pheno and not (table.has("phenotype") and table.labels("phenotype").any()):
        raise InputError(f"{table.source} has no records in its sixth column. Give them with --pheno.")
    if options.trait:
        return list(dict.fromkeys(map(table.spelled, options.trait)))
    if not options.pheno:
        return ["phenotype"]
    others = [name for name in table.names if name != records.id_column and name.casefold() != "fid"]
    if len(others) != 1:
        raise InputError(f"Name the trait with --trait. {table.source} has the columns {some(others, 40)}.")
    return others
