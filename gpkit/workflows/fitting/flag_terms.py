"""The terms that flags such as --fixed, --random and --polygenic stand for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpkit.data.records import Records
from gpkit.model.spec import MARKER, FixedTerm, Levels, Term, Variable
from gpkit.relationships.catalogue import FAMILY_PARTS
from gpkit.runtime.errors import InputError, some
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.reading.pedigree_columns import spelled

POLYGENIC_PARTS = {
    "independent": ("independent",),
    "family": FAMILY_PARTS,
    "pedigree": ("pedigree",),
    "none": (),
}


@dataclass(frozen=True)
class FlagTerms:
    """The model terms that a run's flags give, with their columns spelled as the tables spell them."""

    options: RecordOptions
    traits: list[str]
    records: Records

    def fixed(self) -> list[FixedTerm]:
        """The terms of --fixed and --covariate."""
        items = self._with_traits([*self.options.fixed, *self.options.covariate])
        return [FixedTerm(self._variables(text, traits or self.traits), traits) for text, traits in items]

    def random(self, default: str) -> list[Term]:
        """The terms of --dominance, --random and --polygenic, which has this `default`."""
        options = self.options
        terms = [self.on_ids("dominance")] if options.dominance else []
        terms += map(self.on_ids, POLYGENIC_PARTS[options.polygenic or default])
        return terms + self.factors()

    def factors(self) -> list[Term]:
        """The terms of --random and --field, and that of the pens of --social."""
        items = self._with_traits([*self.options.random, *filter(None, [self.options.social])])
        terms = [Term(tuple(map(Levels.of, self._columns(text))), None, traits) for text, traits in items]
        if self.options.field:
            axes = tuple((spelled(column, self.records, self.options),) for column in self.options.field)
            if not len(axes) == len(set(axes)) == 2:
                raise InputError(
                    "--field takes two different columns, such as col,row or range,pass. Plot numbers alone "
                    "do not tell which plots are neighbours."
                )
            terms.append(Term((Levels("field", axes),)))
        return terms

    def on_ids(self, relationship: str) -> Term:
        """The term (1 | relationship(id))."""
        if not self.records.id_column:
            raise InputError(
                f"{self.records.table.source} has no column of IDs for the term {relationship}(id) that a "
                "flag adds. Name it with --id."
            )
        return Term((Levels.of(self.records.id_column, relationship),))

    def weights(self) -> tuple[tuple[str, str], ...]:
        """The traits that have weights, each with its column."""
        found: dict[str, str] = {}
        for column, traits in self._with_traits(self.options.weights):
            for trait in traits or self.traits:
                if found.setdefault(trait, column) != column:
                    raise InputError(
                        f"--weights gives {trait} two columns. Give each trait one, as in {trait}={column}."
                    )
        return tuple(found.items())

    def refuse_double_roles(self) -> None:
        """Refuse a column in two flags for one trait. --fixed may repeat the population or environment."""
        options = self.options
        implied = {name.casefold() for name in (options.population, options.environment) if name}
        for trait in self.traits:
            fixed = [
                text for text in self._of_traits(options.fixed, [trait]) if text.casefold() not in implied
            ]
            roles: dict[str, Sequence[str | None]] = {
                "--trait": [trait],
                "--fixed": [*fixed, options.population],
                "--covariate": self._of_traits(options.covariate, [trait]),
                "--random": self._of_traits(options.random, [trait]),
                "--environment": [options.environment],
            }
            taken: dict[str, str] = {}
            for role, items in roles.items():
                for text in filter(None, items):
                    earlier = taken.setdefault(text.casefold(), role)
                    if earlier != role:
                        raise InputError(f"'{text}' is in both {earlier} and {role}. Give it one role.")

    def _with_traits(self, items: Sequence[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
        """A flag's items, each with its trait if it is written TRAIT=COLUMN."""
        spelling = {trait.casefold(): trait for trait in self.traits}
        for item in items:
            trait, _, column = item.partition("=")
            if not column or self.records.has(item):
                yield item, ()
            elif trait.casefold() in spelling:
                yield column, (spelling[trait.casefold()],)
            elif not self.records.has(trait):
                raise InputError(
                    f"{column} is an effect of '{trait}', but the traits are {some(self.traits)}."
                )

    def _of_traits(self, items: Sequence[str], traits: Sequence[str]) -> list[str]:
        """The items of a flag that apply to any of these traits."""
        return [text for text, having in self._with_traits(items) if not having or set(having) & set(traits)]

    def _columns(self, text: str) -> list[str]:
        """The columns of an interaction a:b. A column may itself be named a:b, or all but the last part."""
        first, _, last = text.rpartition(":")
        names = [first, last] if first and self.records.has(first) else text.split(":")
        names = [text] if self.records.has(text) else names
        return [spelled(name, self.records, self.options) for name in names]

    def _variables(self, text: str, traits: Sequence[str]) -> tuple[Variable, ...]:
        """A fixed term's variables. Slopes are columns in --covariate, or numeric parts of a term there."""
        options, records = self.options, self.records
        is_covariate = text in self._of_traits(options.covariate, traits)
        if is_covariate and (options.geno or options.bfile) and not records.has(text.split(":")[0]):
            return (Variable(text, MARKER),)  # it is checked once the genotypes are read
        columns = self._columns(text)
        as_factors = [*options.fixed, *options.random, options.population or ""]
        factors = set(map(str.casefold, self._of_traits(as_factors, traits)))
        covariates = set(map(str.casefold, self._of_traits(options.covariate, traits)))
        slopes = {column for column in columns if column.casefold() in covariates}
        if text.casefold() in covariates:
            undeclared = (column for column in columns if column.casefold() not in factors | covariates)
            numeric = [column for column in undeclared if records.has(column) and records.is_numeric(column)]
            slopes.update(numeric)
            if numeric and len(slopes) > 1:
                raise InputError(
                    f"In the covariate {text}, {numeric[0]} holds numbers. Put it in --fixed for a slope at "
                    "each of its levels, or put each part in --covariate for their product."
                )
        return tuple(Variable(column, "linear" if column in slopes else "") for column in columns)
