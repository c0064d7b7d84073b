"""The terms of --formula, checked against the records and spelled as the tables spell their columns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpkit.data.numerals import is_number
from gpkit.data.records import Records
from gpkit.model.spec import COVARIANCES, INHERITED_EFFECTS, FixedTerm, Levels, Term, Variable
from gpkit.runtime.errors import InputError, some
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.reading.pedigree_columns import spelled

if TYPE_CHECKING:
    from gpkit.model.formula import Formula, Residual


def parsed_formula(text: str | None) -> "Formula | None":
    """The parsed --formula, or None. Only a run that has a formula imports the parser."""
    if not text:
        return None
    from gpkit.model.formula import parse_formula

    return parse_formula(text)


def parsed_residual(text: str | None) -> "Residual | None":
    if not text:
        return None
    from gpkit.model.formula import parse_residual

    return parse_residual(text)


def residual_columns(text: str | None) -> list[str]:
    """The columns that --residual names."""
    residual = parsed_residual(text)
    return residual.columns if residual else []


@dataclass(frozen=True)
class FormulaTerms:
    """A formula's terms, checked against the records. An error points at its place in the formula."""

    formula: "Formula"
    options: RecordOptions
    traits: list[str]
    records: Records

    def fixed(self) -> tuple[FixedTerm, ...]:
        return tuple(
            FixedTerm(tuple(map(self._variable, term.variables)), tuple(map(self._trait, term.traits)))
            for term in self.formula.fixed
        )

    def random(self) -> tuple[Term, ...]:
        return tuple(
            Term(
                tuple(map(self._levels, term.levels)),
                self._variable(term.basis) if term.basis else None,
                tuple(map(self._trait, term.traits)),
            )
            for term in self.formula.random
        )

    def _levels(self, part: Levels) -> Levels:
        check = self._spelled if part.kind else lambda column: self._variable(Variable(column)).column
        mates = part.mates and self._variable(Variable(part.mates)).column
        return part._replace(effects=tuple(tuple(map(check, effect)) for effect in part.effects), mates=mates)

    def _variable(self, variable: Variable) -> Variable:
        if variable.function in INHERITED_EFFECTS:
            return variable
        column = self._spelled(variable.column)
        if column in self.traits:
            raise self._mistake(variable.column, f"{column} is a trait of this model.")
        if variable.function in ("", *COVARIANCES) and self._holds_fractions(column):
            raise self._mistake(
                variable.column,
                f"{column} holds fractions, so it is no factor. Write linear({variable.column}) for a slope.",
            )
        return variable._replace(column=column)

    def _holds_fractions(self, column: str) -> bool:
        records = self.records
        if not records.has(column) or column == records.id_column or not records.is_numeric(column):
            return False
        labels = set(records.labels(column))
        return any(is_number(label) and not label.lstrip("+-").isdigit() for label in labels)

    def _trait(self, name: str) -> str:
        for trait in self.traits:
            if trait.casefold() == name.casefold():
                return trait
        raise self._mistake(
            name,
            f"at() takes traits, and these are {some(self.traits)}. For an effect in each site, write "
            "site:rep if it is fixed, or (diagonal(site) | block) if it is random.",
        )

    def _spelled(self, column: str) -> str:
        try:
            return spelled(column, self.records, self.options)
        except InputError as error:
            raise self._mistake(column, str(error)) from None

    def _mistake(self, column: str, complaint: str) -> InputError:
        return self.formula.mistake(self.options.formula or "", column, complaint)
