"""Reaction norms (Jarquin et al. 2014): the lines' relationship times the environments' similarity.

The product genomic(id):similarity(site) is S (x) G with S proportional to that similarity. It is fitted in
that form, so that it counts in each line's value in each environment.
"""

from collections.abc import Sequence

from gpkit.model.columns import Columns
from gpkit.model.spec import SIMILARITY, ModelSpec, Term, Variable
from gpkit.prediction.reaction_norms import ReactionNorm
from gpkit.relationships.catalogue import FAMILY_PARTS, POLYGENIC
from gpkit.runtime.errors import InputError


def reaction_norms(terms: Sequence[Term], environment: str, covariates: Sequence[str]) -> list[Term]:
    """A reaction norm on these covariates for each main term of the breeding value."""
    basis = Variable(environment, SIMILARITY, by=tuple(dict.fromkeys(covariates)))
    inherited = [term for term in terms if term.counts_in == "gebv"]
    main = [term for term in inherited if term.name not in (POLYGENIC, *FAMILY_PARTS)] or inherited
    return [Term(term.levels, basis, term.traits) for term in main]


def as_structure(term: Term, environment: str | None, several_traits: bool) -> Term:
    """A product of some levels with similarity(), as a term of those levels with that structure of S."""
    if not term.similarities:
        return term
    similarity = term.similarities[0]
    if environment and (several_traits or similarity.column != environment):
        raise InputError(f"With --environment, similarity() takes one trait, and the column {environment}.")
    others = tuple(part for part in term.levels if part.relationship != SIMILARITY)
    if term.basis or several_traits or len(term.levels) != 2 or len(others) != 1:
        return term
    return term._replace(levels=others, basis=similarity)


def stored_norms(spec: ModelSpec, columns: Columns) -> tuple[ReactionNorm, ...]:
    """The reaction norms that count in a trial's breeding values, in the form that a .model keeps."""
    return tuple(
        ReactionNorm(term.name, term.basis.column, term.basis.by, columns.weather[term.basis])
        for term in spec.random
        if term.basis in columns.weather and term.basis and term.counts_in == "gebv"
        if term.classes == spec.environment
    )
