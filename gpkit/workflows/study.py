"""What fit and validate both start from: the cohort, and each trait's records matched to it."""

from dataclasses import dataclass
from functools import cache

from gpkit.data.records import Records
from gpkit.formats.variances import StoredVariances
from gpkit.model.observations import Observations, match_records, observe
from gpkit.model.spec import Effects
from gpkit.numerics.arrays import Floats
from gpkit.relationships.interface import Relationship
from gpkit.runtime.errors import InputError, some
from gpkit.solvers.fitting import Method
from gpkit.workflows import inputs
from gpkit.workflows.cohort import Cohort, genomic_cohort, stored_cohort
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.run import Run


@dataclass(frozen=True)
class Study:
    options: RecordOptions
    records: Records
    cohort: Cohort
    traits: list[Observations]
    truths: dict[str, Floats]  # by trait, for each animal
    stored: StoredVariances | None

    def method(self, relationship: Relationship) -> Method:
        given = None
        if self.stored:
            scale = cache(relationship.scale)
            given = {
                own.trait: self.stored.of(own.trait, own.terms, relationship.name, scale)
                for own in self.traits
            }
        return Method(given, self.options.max_iterations, self.cohort.held_bytes)


def read_study(options: RecordOptions, run: Run, further: tuple[str | None, ...] = ()) -> Study:
    """`further` names other columns that the command will use."""
    records = inputs.read_records(options, run, further)
    names = _trait_names(options, records)
    if options.truth and len(options.truth) != len(names):
        raise InputError(f"--truth needs a column for each trait, in their order: {some(names)}.")
    stored = (
        StoredVariances.read(run.reads(options.variances), options.encoding) if options.variances else None
    )
    cohort = (stored_cohort if options.grm else genomic_cohort)(options, run, records.attributes)
    population = options.population and records.spelled(options.population)
    fixed = tuple(term for term in options.fixed if term.casefold() != (population or "").casefold())
    effects = Effects(
        fixed, options.covariate, tuple(dict.fromkeys(options.random)), options.weights, population
    )
    animal = match_records(records, cohort.animals, run.findings)
    traits = [observe(name, effects, records, animal, cohort.animals, run.findings) for name in names]
    run.summary["counts"] |= {
        "rows_read": len(records.ids),
        "records": {own.trait: len(own) for own in traits},
    }
    pairs = zip(names, options.truth, strict=False)
    truths = {name: records.attributes.numbers(column, cohort.ids) for name, column in pairs}
    return Study(options, records, cohort, traits, truths, stored)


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
