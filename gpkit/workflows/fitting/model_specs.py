"""The ModelSpecs of a run, each made of the terms of a named model, the formula and the flags."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from gpkit.data.records import Records
from gpkit.data.replicates import has_replicates
from gpkit.model.given import Given
from gpkit.model.named import AUTO_MODEL, GXE, MODELS, PLAIN_MODEL, RIVALS, NamedModel, described
from gpkit.model.spec import (
    COMMON,
    INHERITED_EFFECTS,
    RESIDUAL,
    UNKNOWN_PARENTS,
    Cut,
    FixedTerm,
    Levels,
    ModelSpec,
    Term,
    Variable,
)
from gpkit.relationships.catalogue import FAMILY_PARTS, POLYGENIC
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log
from gpkit.workflows.fitting.curve_terms import CurveTerms
from gpkit.workflows.fitting.flag_terms import FlagTerms
from gpkit.workflows.fitting.formula_terms import FormulaTerms, parsed_residual
from gpkit.workflows.fitting.mixture_terms import refuse_sampler_settings, refuse_unsampled
from gpkit.workflows.fitting.model_settings import (
    auto_may_choose,
    refuse_beside_auto,
    refuse_impossible,
    refuse_unused_settings,
    with_settings,
)
from gpkit.workflows.fitting.parent_terms import ParentTerms, refuse_other_terms
from gpkit.workflows.fitting.reaction_terms import as_structure, reaction_norms
from gpkit.workflows.fitting.second_effects import check_social, sire_and_grandsire, with_second_effects
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.reading.pedigree_columns import spelled

if TYPE_CHECKING:
    from gpkit.model.formula import Formula

AnyTerm = TypeVar("AnyTerm", FixedTerm, Term)
UNNAMED = "formula"  # the label of a model that has no name


@dataclass(frozen=True)
class SpecBuilder:
    options: RecordOptions
    traits: list[str]
    records: Records
    formula_fixed: tuple[FixedTerm, ...] = ()
    formula_random: tuple[Term, ...] = ()
    given: Given | None = None

    @classmethod
    def of(
        cls,
        options: RecordOptions,
        formula: "Formula | None",
        traits: list[str],
        records: Records,
        given: Given | None,
    ) -> "SpecBuilder":
        if not formula:
            return cls(options, traits, records, given=given)
        terms = FormulaTerms(formula, options, traits, records)
        return cls(options, traits, records, terms.fixed(), terms.random(), given)

    def specs(self, names: Sequence[str]) -> list[ModelSpec]:
        """The checked model of each name. With a formula, --model adds a term only if the user gave it."""
        options = self.options
        self._flags.refuse_double_roles()
        refuse_beside_auto(names, self.formula_random, options)
        needs_abilities = options.parents and not self._writes_abilities
        if options.formula and "model" not in options.given and not needs_abilities:
            specs = [self.spec(None)]
        else:
            specs = [self.spec(name) for name in names]
        rivals = [self.spec(name) for name in RIVALS if AUTO_MODEL in names and not options.parents]
        rivals = [rival for rival in rivals if auto_may_choose(rival, options)]
        refuse_unused_settings([*specs, *rivals], options)
        refuse_sampler_settings([*specs, *rivals], options)
        if options.unknown_parents and not any(spec.parent_groups for spec in specs):
            raise InputError("--unknown-parents is for pblup and ssgblup.")
        for spec in specs:
            self.checked(spec)
        uses_genotypes = any(spec.on_markers or spec.markers(spec.traits) for spec in specs)
        if options.formula and (options.geno or options.bfile) and not uses_genotypes:
            column = self.records.id_column or "id"
            log.warning("No term of the formula uses the genotypes. (1 | genomic(%s)) does.", column)
        return specs

    def checked(self, spec: ModelSpec) -> ModelSpec:
        """Return the model, or refuse it if it cannot be fitted."""
        refuse_unsampled(spec, self.options)
        refuse_impossible(spec, self.options)
        check_social(spec)
        if spec.parents:
            refuse_other_terms(spec)
        return spec

    def spec(self, name: str | None) -> ModelSpec:
        options = self.options
        named = MODELS[PLAIN_MODEL if name == AUTO_MODEL else name] if name else NamedModel(None)
        population = self._spelled(options.population)
        environment = self._spelled(options.environment)
        several_traits = len(self.traits) > 1
        joint = options.joint or named.joint or (bool(options.formula) and several_traits)
        # Each level of this column has its own fixed effects, residual variance and row of S.
        nest = environment or (population if options.by_population or named.joint else None)

        terms = self._random(named, environment, joint and several_traits)
        terms = with_second_effects(terms, name, self.records, options)
        if nest:
            terms = [self._nested(term, nest, joint and several_traits) for term in terms]
        written = parsed_residual(options.residual)
        residual = self._spelled(written.classes) if written else None
        cut = Cut(residual, written.breaks) if residual and written and written.breaks else None
        if options.curve and not written:
            cut = self._curve.classes()
        residual = cut.name if cut else residual
        if written and written.levels:
            terms = [*terms, self._correlated_residual(written.levels, nest)]
        if nest and residual not in (None, nest):
            raise InputError(
                f"Each {nest} has a residual variance already. Drop --residual, or write the model as a "
                "formula."
            )
        spec = ModelSpec(
            traits=tuple(self.traits),
            id_column=self.records.id_column,
            fixed=self._fixed(population, environment),
            random=tuple(terms),
            residual=nest or residual,
            residual_cut=cut,
            weights=self._flags.weights(),
            error_variance=options.error_variance,
            joint=joint,
            population=population,
            within=nest or next((term.classes for term in terms if term.classes and term.counts_in), None),
            nested=bool(nest),
            parents=self._parents.design if options.parents else None,
            label=name or UNNAMED,
            reports_penalty=named.reports_penalty,
        )
        if options.unknown_parents and spec.on_pedigree:
            groups = FixedTerm((Variable(options.unknown_parents, UNKNOWN_PARENTS),))
            spec = replace(spec, fixed=_merged([*spec.fixed, groups], self.traits))
        return spec

    def additive_spec(self, like: ModelSpec, name: str | None) -> ModelSpec:
        """The model whose fit corrects the records of a validation, one trait at a time.

        It has the named model's relationship in place of those of `like`, and the same other terms.
        """
        if not like.on_ids or (self.options.formula and not name):
            return replace(like, joint=False)
        options = replace(
            self.options,
            joint=False,
            by_population=False,
            maternal=False,
            foster_dam=None,
            social=None,
            dominance=False,
            unknown_parents=None,
            gxe="compound",
            similarity=(),
        )
        if not (options.formula and options.polygenic == "independent"):
            options.polygenic = None
        related = [part for part in like.related if part.relationship != "independent"]
        random = tuple(
            term
            for term in self.formula_random
            if not any(with_settings(part, options) in related for part in term.levels)
        )
        builder = replace(self, options=options, formula_random=random)
        spec = builder.spec(name or "independent")
        kept = tuple(term for term in spec.fixed if term.variables[0].function not in INHERITED_EFFECTS)
        spec = replace(spec, fixed=kept, joint=False)
        if like.inherited_curves and not spec.inherited_curves:
            curve = like.inherited_curves[0]
            terms = (term._replace(basis=curve) if term.counts_in == "gebv" else term for term in spec.random)
            spec = replace(spec, random=tuple(terms))
        if like.environment and not spec.environment:
            basis = Variable(like.environment, "compound")
            terms = (term._replace(basis=basis) if term.counts_in == "gebv" else term for term in spec.random)
            spec = replace(spec, random=tuple(terms), within=like.environment)
        return spec

    def is_on_ids(self, term: Term) -> bool:
        """Whether the term's levels are the IDs, under any name."""
        columns = [column for part in term.levels for column in part.columns]
        if not all(map(self.records.has, columns)):
            return False
        ids = self.records.ids
        levels = list(zip(*map(self.records.labels, columns), strict=True))
        return len(set(levels)) == len(set(ids)) == len(set(zip(levels, ids, strict=True)))

    @property
    def _flags(self) -> FlagTerms:
        return FlagTerms(self.options, self.traits, self.records)

    @property
    def _parents(self) -> ParentTerms:
        return ParentTerms(self.options, self.traits, self.records, self.given)

    @cached_property
    def _curve(self) -> CurveTerms:
        return CurveTerms(self.options, self.traits, self.records, self.given)

    @property
    def _writes_abilities(self) -> bool:
        """Whether the formula has the general combining ability of both columns of --parents."""
        single = (term.levels[0] for term in self.formula_random if len(term.levels) == 1)
        written = {column for part in single if part.kind for column in part.columns}
        return written >= set(self._parents.design.columns)

    def _spelled(self, column: str | None) -> str | None:
        return spelled(column, self.records, self.options) if column else None

    def _fixed(self, population: str | None, environment: str | None) -> tuple[FixedTerm, ...]:
        """The fixed terms. The environment is not one of them, since all of them are nested in it."""
        terms = [FixedTerm((Variable(population),))] if population else []
        terms += [*self.formula_fixed, *self._flags.fixed()]
        if self.options.curve:
            terms += self._curve.fixed(terms, population)
        if environment:
            terms = [term for term in terms if term.variables != (Variable(environment),)]
        return _merged(terms, self.traits)

    def _random(self, named: NamedModel, environment: str | None, several_traits: bool) -> Sequence[Term]:
        if self.options.parents:
            is_written = self._writes_abilities and "model" not in self.options.given
            terms = [] if is_written else self._parents.terms(named.relationship)
            terms += [*self.formula_random, *self._flags.factors()]
        else:
            if self.options.sire_mgs:
                terms = [sire_and_grandsire(named.relationship, self.records, self.options)]
            else:
                terms = [self._flags.on_ids(named.relationship)] if named.relationship else []
            terms += [*self.formula_random, *self._flags.random(self._default_polygenic(named))]
        terms = [
            term._replace(levels=tuple(with_settings(part, self.options) for part in term.levels))
            for term in terms
        ]
        if self.options.curve:
            terms = self._curve.random(terms)
        if environment and self.options.similarity:
            named_terms = described(_merged(terms, self.traits), self.records.id_column)
            terms += reaction_norms(named_terms, environment, self.options.similarity)
        terms = [as_structure(term, environment, several_traits) for term in terms]
        return described(_merged(terms, self.traits), self.records.id_column)

    def _correlated_residual(self, levels: tuple[Levels, ...], nest: str | None) -> Term:
        """The term of a residual with ar1(), with a field of its own for each level of `nest`."""
        if self.options.weights:
            raise InputError(
                "A residual with ar1() takes no --weights. Write it as a term: (1 | ar1(col):ar1(row))."
            )
        parts = (
            part._replace(effects=((spelled(part.columns[0], self.records, self.options),),))
            for part in levels
        )
        return Term(tuple(parts), Variable(nest, "diagonal") if nest else None, name=RESIDUAL)

    def _default_polygenic(self, named: NamedModel) -> str:
        """The default of --polygenic: a term for what a line's records share and markers miss, if estimable.

        That takes known errors, several plots in an environment or, without a relationship, any repeats.
        """
        options = self.options
        if options.formula:
            return "none"
        if options.error_variance:
            return "independent"
        terms = self._flags.random("none")
        id_column = self.records.id_column
        if any(
            self.is_on_ids(term) or any(id_column in part.columns for part in term.levels)
            for term in terms
            if not term.kinds
        ):
            return "none"
        if self.given and not any(term == POLYGENIC for term, _, _ in self.given.rows):
            return "none"  # the variances are of a model without it
        if not named.relationship:
            return "independent" if self._has_repeats(None) else "none"
        return "independent" if options.environment and self._has_repeats(options.environment) else "none"

    def _has_repeats(self, within: str | None) -> bool:
        """Whether, for every trait, several IDs have more than one record within a level of this column."""
        records = self.records
        levels = records.labels(within) if within else np.zeros(len(records.ids))
        by_trait = map(records.table.recorded, self.traits)
        return all(has_replicates(records.ids[rows], levels[rows]) for rows in by_trait)

    def _nested(self, term: Term, column: str, several_traits: bool) -> Term:
        """The term with the covariance that --environment or --by-population gives it, if its basis is 1."""
        if term.basis:
            return term
        if any(kind.on_numbers for kind in term.kinds):
            covariance = "diagonal"  # each environment has a field of its own
        elif not self.options.environment:
            # A factor's effect in one population says nothing of that in another.
            related = any(part.relationship not in ("", "independent", *FAMILY_PARTS) for part in term.levels)
            covariance = "unstructured" if related else "diagonal"
        elif not term.kinds and not self.is_on_ids(term):
            covariance = "diagonal"
        elif term.name == POLYGENIC and self._is_unreplicated(term) and not several_traits:
            covariance = COMMON  # its interaction with the environments is part of the residual
        elif term.kinds and term.counts_in == "gebv" and not _is_beside_markers(term):
            return term._replace(basis=GXE[self.options.gxe]._replace(column=column))
        elif several_traits:
            covariance = "unstructured"
        else:
            covariance = "compound" if term.kinds else COMMON
        return term._replace(basis=Variable(column, covariance))

    def _is_unreplicated(self, term: Term) -> bool:
        """Whether a term is independent between lines, and nothing tells it from a plot's residual."""
        options = self.options
        is_independent = term.levels[0].relationship == "independent"
        if term.counts_in == "gebv" and "gxe" in options.given:
            return False  # the structure that was asked for is fitted or refused
        return is_independent and not (
            options.error_variance or self.given or self._has_repeats(options.environment)
        )


def _is_beside_markers(term: Term) -> bool:
    """Whether a term is one of --polygenic's inherited ones, whose structure in a trial is compound."""
    return term.name in (POLYGENIC, *FAMILY_PARTS) and term.kinds[0].inherited


def _merged(terms: Sequence[AnyTerm], traits: list[str]) -> tuple[AnyTerm, ...]:
    """The terms with repeats merged into one, which has all the traits that they were given for."""
    traits_of: dict[AnyTerm, set[str]] = {}
    for term in terms:
        traits_of.setdefault(term._replace(traits=()), set()).update(term.traits or traits)
    merged = []
    for term, having in traits_of.items():
        listed = tuple(trait for trait in traits if trait in having)
        merged.append(term if len(listed) == len(traits) else term._replace(traits=listed))
    return tuple(merged)
