"""The specification of a model, as a list of terms. This module is light, since --help imports it."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpkit.relationships.catalogue import GENETIC, RELATIONSHIPS, RelationshipKind

RESIDUAL = "residual"
MATERNAL = "maternal"
SOCIAL = "social"
SECOND_EFFECTS = (MATERNAL, SOCIAL)
TBV = "tbv"  # the total breeding value: the direct one, and the social one for each mate
SECOND_VALUES = (*SECOND_EFFECTS, TBV)
UNKNOWN_PARENTS = "unknown_parents"
MARKER = "marker"
INHERITED_EFFECTS = (UNKNOWN_PARENTS, MARKER)  # fixed effects that count in the breeding values
UNGENOTYPED = "ungenotyped_entry"  # the fixed effect of a trial's entries without genotypes
CURVES = ("linear", "legendre")
CURVE_VALUE, COEFFICIENT = "curve_value", "coefficient"  # the kinds of values that are read from a curve
COMMON = "common"  # a basis over a column's levels with one effect for all of them, which equals the basis 1
SIMILARITY = "similarity"  # of environments, by their covariates
AUTO_STRUCTURE = "auto"  # a basis whose structure each fit chooses
PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")

# The bases over a column's levels. Each has its class in covariances.STRUCTURES.
COVARIANCES = (
    "diagonal",
    "unstructured",
    "compound",
    "compound_het",
    "fa",
    AUTO_STRUCTURE,
    COMMON,
    SIMILARITY,
)


class Variable(NamedTuple):
    """A column as a factor, or a function of it such as linear(age), legendre(day, 2) or fa(site, 2)."""

    column: str
    function: str = ""
    order: int = 0  # a polynomial's degree, or the number of factors
    span: tuple[float | None, float | None] = (None, None)  # the range of Legendre polynomials, if given
    by: tuple[str, ...] = ()  # the covariates of similarity()

    def __str__(self) -> str:
        if not self.function:
            return quoted(self.column)
        arguments = [quoted(self.column)]
        if self.order:
            arguments.append(str(self.order))
        if self.by:
            arguments.append(f"by={_setting(self.by)}")
        for name, limit in zip(("from", "to"), self.span, strict=True):
            if limit is not None:
                arguments.append(f"{name}={limit:.15g}")
        return f"{self.function}({', '.join(arguments)})"


class FixedTerm(NamedTuple):
    """A factor, a covariate, or an interaction of those."""

    variables: tuple[Variable, ...]  # several make an interaction
    traits: tuple[str, ...] = ()  # the traits that have the term; none stands for all

    def __str__(self) -> str:
        return ":".join(map(str, self.variables))


class Levels(NamedTuple):
    """A column of levels, with the relationship between them."""

    relationship: str  # a name in the catalogue, or '' for independent levels
    effects: tuple[tuple[str, ...], ...]  # the direct one and any maternal one, each summed over its columns
    settings: tuple[tuple[str, Any], ...] = ()
    mates: str = ""  # the column of the groups, such as pens, whose members have social effects on each other
    shares: tuple[float, ...] = ()  # the weights of the direct effect's columns, unless all are 1

    @classmethod
    def of(cls, column: str, relationship: str = "") -> "Levels":
        return cls(relationship, ((column,),))

    @property
    def kind(self) -> RelationshipKind | None:
        return RELATIONSHIPS.get(self.relationship)

    @property
    def columns(self) -> list[str]:
        return [column for effect in self.effects for column in effect]

    @property
    def second_effects(self) -> tuple[str, ...]:
        if self.kind and self.kind.on_numbers:  # its second column is an axis of a field
            return ()
        return (MATERNAL,) * (len(self.effects) > 1) + (SOCIAL,) * bool(self.mates)

    @property
    def direct_weights(self) -> tuple[float, ...]:
        """The weight of each of the direct effect's columns."""
        return self.shares or (1.0,) * len(self.effects[0])

    @property
    def similarity(self) -> Variable:
        """The column and the covariates of these levels, if they are a similarity()."""
        return Variable(self.columns[0], SIMILARITY, by=dict(self.settings)["by"])

    def __str__(self) -> str:
        arguments = [" + ".join(map(quoted, effect)) for effect in self.effects]
        if self.shares:
            pairs = zip(self.shares, map(quoted, self.effects[0]), strict=True)
            arguments[0] = " + ".join(name if share == 1 else f"{share:.12g}*{name}" for share, name in pairs)
        if self.mates:
            arguments.append(f"mates({':'.join(map(quoted, self.mates.split(':')))})")
        arguments += [f"{name}={_setting(value)}" for name, value in self.settings]
        return f"{self.relationship}({', '.join(arguments)})" if self.relationship else arguments[0]


class Term(NamedTuple):
    """A random term (basis | levels). Its effects have the variance S (x) K."""

    levels: tuple[Levels, ...]  # several make a product
    basis: Variable | None = None  # None is the basis 1
    traits: tuple[str, ...] = ()  # the traits that have the term; none stands for all
    name: str = ""  # the term's name in the tables
    counts_in: str = ""  # an individual's 'gebv', only its 'total', or neither

    @property
    def kinds(self) -> list[RelationshipKind]:
        return [part.kind for part in self.levels if part.kind]

    @property
    def effect_names(self) -> dict[str, str]:
        """The names in the tables of the direct effect, under '', and of each second effect."""
        prefix = "" if self.name == GENETIC else f"{self.name}_"
        return {"": self.name} | {kind: prefix + kind for kind in self.levels[0].second_effects}

    @property
    def classes(self) -> str | None:
        """The column over whose levels S runs, if it does."""
        return self.basis.column if self.basis and self.basis.function in COVARIANCES else None

    @property
    def axes(self) -> list[str]:
        """The columns that number the places of a field, if the term is on those."""
        return [
            column for part in self.levels if part.kind and part.kind.on_numbers for column in part.columns
        ]

    @property
    def is_reaction_norm(self) -> bool:
        return self.basis is not None and self.basis.function == SIMILARITY

    @property
    def similarities(self) -> list[Variable]:
        """Each similarity() of the term, whether it is its basis or among its levels."""
        found = [self.basis] if self.basis and self.is_reaction_norm else []
        return found + [part.similarity for part in self.levels if part.relationship == SIMILARITY]

    def __str__(self) -> str:
        if self.is_reaction_norm:
            return f"(1 | {self.levels[0]}:{self.basis})"
        basis = self.basis if self.basis and self.basis.function != COMMON else 1
        return f"({basis} | {':'.join(map(str, self.levels))})"


class Cut(NamedTuple):
    """The classes of a column of numbers. Each break starts a new one."""

    column: str
    breaks: tuple[float, ...]

    @property
    def name(self) -> str:
        return f"class of {self.column}"

    @property
    def labels(self) -> list[str]:
        starts = ["", *(f">={number:.15g}" for number in self.breaks)]
        ends = [*(f"<{number:.15g}" for number in self.breaks), ""]
        return [self.column + ",".join(filter(None, pair)) for pair in zip(starts, ends, strict=True)]

    def __str__(self) -> str:
        return ", ".join([quoted(self.column), *(f"{number:.15g}" for number in self.breaks)])


class CurveValue(NamedTuple):
    """A weighted sum of an individual's curve at some times."""

    name: str
    times: tuple[float, ...]
    weights: tuple[float, ...]
    kind: str = CURVE_VALUE

    @property
    def of_constant(self) -> float:
        """The value of a curve that is 1 at all times."""
        total = math.fsum(self.weights)
        return total if abs(total) > 1e-12 * max(map(abs, self.weights)) else 0.0


class Parents(NamedTuple):
    """The two columns of a hybrid's parents."""

    columns: tuple[str, str]
    diallel: bool  # any line may be either parent. Otherwise each column is a pool


@dataclass(frozen=True)
class ModelSpec:
    """A model before it meets the data: its traits, its terms and its residual."""

    traits: tuple[str, ...]
    id_column: str
    fixed: tuple[FixedTerm, ...] = ()
    random: tuple[Term, ...] = ()
    residual: str | None = None  # the column whose classes each have a residual variance
    residual_cut: Cut | None = None  # what makes that column, if it is cut from numbers
    weights: tuple[tuple[str, str], ...] = ()  # traits, each with its column of weights
    error_variance: str | None = None  # the column of known residual variances
    joint: bool = False
    population: str | None = None
    within: str | None = None  # the column in each of whose levels an individual has a value
    nested: bool = False  # each of those levels has fixed effects of its own
    parents: Parents | None = None  # with these, the model predicts every cross
    # Markers whose counts are also in a column of the records, each with that column.
    gene_tests: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    curve_values: tuple[CurveValue, ...] = field(default=(), compare=False)  # predicted beside the mean
    label: str = field(default="", compare=False)
    reports_penalty: bool = field(default=False, compare=False)  # whether to report the ridge penalty
    with_record_effects: bool = field(default=False, compare=False)  # what the terms add to each record
    with_pairs: bool = field(default=False, compare=False)  # the prediction error covariances of the values

    @property
    def environment(self) -> str | None:
        """The column of a trial's environments, if the model is of a trial."""
        return self.within if self.within != self.population else None

    @property
    def correlated_residual(self) -> Term | None:
        """The term that stands for a residual with correlations, such as ar1(col):ar1(row)."""
        return next((term for term in self.random if term.name == RESIDUAL), None)

    @property
    def chosen_field(self) -> Term | None:
        """The term field(col, row), whose trends each fit chooses."""
        return next((term for term in self.random if term.levels[0].relationship == "field"), None)

    @property
    def written_residual(self) -> str | None:
        """The residual as --residual takes it, unless it is one variance."""
        if term := self.correlated_residual:
            return ":".join(map(str, term.levels))
        return f"diagonal({self.residual_cut or quoted(self.residual)})" if self.residual else None

    @property
    def inherited_curves(self) -> list[Variable]:
        """The bases that make the breeding values a curve. They are those on the first such column."""
        bases = [term.basis for term in self.random if term.basis and term.counts_in == "gebv"]
        curves = [basis for basis in bases if basis.function in CURVES and not (self.within or self.parents)]
        return [basis for basis in curves if basis.column == curves[0].column]

    def of_constant(self, level: str, kind: str) -> float:
        """The weight of an effect that is constant over time in a target of this level and kind."""
        values = (value for value in self.curve_values if (value.name, value.kind) == (level, kind))
        return next((value.of_constant for value in values), 1.0)

    @property
    def by_population(self) -> bool:
        return self.within is not None and self.within == self.population

    @property
    def related(self) -> list[Levels]:
        """The columns of individuals that have a relationship."""
        parts = (part for term in self.random for part in term.levels)
        return [part for part in parts if is_of_individuals(part, self.id_column)]

    @property
    def on_ids(self) -> bool:
        """Whether the values are those of the records' own individuals, and not of their parents."""
        return not self.related or any(self.id_column in part.effects[0] for part in self.related)

    @property
    def on_markers(self) -> bool:
        return any(part.kind and part.kind.on_markers for part in self.related)

    @property
    def mixture(self) -> tuple[int, ...]:
        """The multiples of a variance that the markers' effects have in a Bayesian model, or none."""
        return next((kind.mixture for term in self.random for kind in term.kinds if kind.mixture), ())

    @property
    def on_pedigree(self) -> bool:
        """Whether the model covers all animals of the pedigree, with or without genotypes."""
        kinds = [part.kind for part in self.related if part.kind]
        only_genotyped = any(kind.on_markers and not kind.covers_pedigree for kind in kinds)
        return any(kind.covers_pedigree for kind in kinds) and not only_genotyped

    @property
    def additive(self) -> bool:
        """Whether offspring inherit all of the model's breeding values."""
        return all(kind.additive for term in self.random if term.counts_in == "gebv" for kind in term.kinds)

    @property
    def predicts_total(self) -> bool:
        """Whether a new individual's record is predicted by more than its breeding value."""
        return bool(self.parents) or any(
            term.counts_in != "gebv" and self.in_total(term) and any(kind.on_markers for kind in term.kinds)
            for term in self.random
        )

    def in_total(self, term: Term) -> bool:
        """Whether a term counts in the total value, as in hybrids a product of the parents' does."""
        return bool(term.counts_in) or (not self.on_ids and all(part in self.related for part in term.levels))

    def fixed_of(self, trait: str) -> list[FixedTerm]:
        return [term for term in self.fixed if has(term, trait)]

    @property
    def parent_groups(self) -> str | None:
        """The column that groups unknown parents, if any does."""
        variables = (variable for term in self.fixed for variable in term.variables)
        return next((variable.column for variable in variables if variable.function == UNKNOWN_PARENTS), None)

    def markers(self, traits: Iterable[str]) -> list[str]:
        """The markers that are fixed effects of any of these traits."""
        terms = (term for trait in traits for term in self.fixed_of(trait))
        variables = (term.variables[0] for term in terms)
        return list(dict.fromkeys(variable.column for variable in variables if variable.function == MARKER))

    @property
    def columns(self) -> list[str]:
        """The columns that the terms name."""
        variables = [variable for term in self.fixed for variable in term.variables]
        variables += [term.basis for term in self.random if term.basis]
        named = [variable.column for variable in variables if variable.function not in INHERITED_EFFECTS]
        named += [part.mates for part in self.related if part.mates]
        return named + [column for term in self.random for part in term.levels for column in part.columns]

    def uses_pedigree(self, is_in_tables: Callable[[str], bool]) -> bool:
        """Whether a relationship needs the parents, or a column is the pedigree's."""
        needs_parents = any(kind.needs_parents for term in self.random for kind in term.kinds)
        return needs_parents or not all(map(is_in_tables, self.columns))

    def formula(self, traits: Iterable[str]) -> str:
        """The model of these traits, as --formula takes it."""
        listed = list(traits)
        terms = [
            f"{_restriction(term, listed)}{term}"
            for term in self._written_terms()
            if any(has(term, trait) for trait in listed)
        ]
        return f"{' + '.join(map(quoted, listed))} ~ {' + '.join(terms) or 1}"

    def _written_terms(self) -> Iterator[FixedTerm | Term]:
        """The terms as a formula has them, in which nested fixed effects are interactions."""
        nest = (Variable(self.within),) if self.within and self.nested else ()
        if nest:
            yield FixedTerm(nest)
        for term in self.fixed:
            if term.variables[0].function in INHERITED_EFFECTS:
                yield term
            elif term.variables != nest:
                yield term._replace(variables=nest + term.variables)
        yield from (term for term in self.random if term is not self.correlated_residual)


def has(term: FixedTerm | Term, trait: str) -> bool:
    """Whether a trait has a term."""
    return not term.traits or trait in term.traits


def is_of_individuals(part: Levels, id_column: str) -> bool:
    """Whether related levels are individuals. A matrix's are only if it is on the IDs."""
    if not part.kind or part.kind.on_numbers or part.relationship == SIMILARITY:
        return False
    return part.relationship != "matrix" or id_column in part.columns


def quoted(column: str) -> str:
    return column if PLAIN_NAME.fullmatch(column) else f"`{column}`"


def _setting(value: object) -> str:
    if isinstance(value, tuple):
        return " + ".join(map(quoted, value))
    if isinstance(value, float | int):
        return f"{value:.12g}"
    return f"'{value}'" if '"' in str(value) else f'"{value}"'


def _restriction(term: FixedTerm | Term, traits: list[str]) -> str:
    """The at(TRAIT): that a term needs if only some of these traits have it."""
    having = [trait for trait in traits if has(term, trait)]
    return "" if having == traits else f"at({', '.join(map(quoted, having))}):"
