"""What fit and validate both start from: the cohort, and each trait's records matched to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpkit.analysis.evaluator import Evaluator
from gpkit.analysis.relations import Relations
from gpkit.data.records import Records
from gpkit.formats.variances import read_variances
from gpkit.model.observations import Observations, match_records, observe
from gpkit.model.spec import Effects, Model
from gpkit.model.variances import Given
from gpkit.numerics.arrays import Floats
from gpkit.runtime.errors import InputError, some
from gpkit.solvers.system import Method
from gpkit.workflows import inputs
from gpkit.workflows.cohort import Cohort, genomic_cohort, stored_cohort
from gpkit.workflows.kernel_settings import kernel_models
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.run import Run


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
        method = Method(
            iterations=self.options.max_iterations,
            held_bytes=self.cohort.held_bytes,
            reliabilities=reliabilities,
        )
        return Evaluator(model, self.relations, self.cohort.animals.population, self.traits, method)


def models_of(names: Sequence[str], options: RecordOptions) -> list[Model]:
    if options.kind == "dominance":
        raise InputError("Dominance is not inherited, so --kind dominance gives no breeding values.")
    if options.by_population and not options.population:
        raise InputError("--by-population needs --population COLUMN.")
    if options.polygenic == "family" and not options.pedigree:
        raise InputError("--polygenic family needs the parents. Give them with --pedigree.")
    polygenic = options.polygenic or ("independent" if options.error_variance else "none")
    return [
        replace(
            model,
            joint=options.joint or model.named.joint,
            by_population=options.by_population or (model.named.joint and bool(options.population)),
            polygenic=None if polygenic == "none" else polygenic,
        )
        for model in kernel_models(names, options)
    ]


def read_study(
    options: RecordOptions, run: Run, models: list[Model], further: tuple[str | None, ...] = ()
) -> Study:
    """`further` names other columns that the command will use."""
    records = inputs.read_records(options, run, further)
    names = _trait_names(options, records)
    if options.truth and len(options.truth) != len(names):
        raise InputError(f"--truth needs a column for each trait, in their order: {some(names)}.")
    given = read_variances(run.reads(options.variances), options.encoding) if options.variances else None
    cohort = (stored_cohort if options.grm else genomic_cohort)(options, run, records.attributes)
    pedigree = inputs.pedigree_of(options, run, cohort.ids)
    animal = match_records(records, cohort.animals, run.findings)
    traits = [
        observe(name, _effects(name, names, options, records), records, animal, cohort.animals, run.findings)
        for name in names
    ]
    run.summary["counts"] |= {
        "rows_read": len(records.ids),
        "records": {own.trait: len(own) for own in traits},
    }
    pairs = zip(names, options.truth, strict=False)
    truths = {name: records.attributes.numbers(column, cohort.ids) for name, column in pairs}
    relations = Relations(cohort.ids, cohort.group, cohort.relationship, pedigree, cohort.whole_scale)
    return Study(options, records, cohort, relations, traits, truths, given)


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

    fixed = tuple(term for term in own(options.fixed) if term.casefold() != (population or "").casefold())
    return Effects(
        fixed,
        own(options.covariate),
        own(options.random),
        options.weights,
        options.error_variance,
        population,
        options.keep_outliers,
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
