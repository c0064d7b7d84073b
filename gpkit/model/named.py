"""The named models, each a shorthand for a term, and the names and roles that terms get."""

from collections.abc import Sequence
from typing import NamedTuple

from gpkit.model.spec import AUTO_STRUCTURE, RESIDUAL, SECOND_EFFECTS, Term, Variable, is_of_individuals
from gpkit.relationships.catalogue import RELATIONSHIPS
from gpkit.runtime.errors import InputError


class NamedModel(NamedTuple):
    """A model that --model names: the term (1 | relationship(id)), or no term."""

    relationship: str | None
    joint: bool = False
    reports_penalty: bool = False


KERNELS = {name.replace("_", "-"): name for name, kind in RELATIONSHIPS.items() if "form" in kind.presets}
MODELS = {
    "gblup": NamedModel("genomic"),
    "ridge": NamedModel("genomic", reports_penalty=True),
    "mtgblup": NamedModel("genomic", joint=True),
    "bayesc": NamedModel("bayesc"),
    "bayesr": NamedModel("bayesr"),
    **{name: NamedModel(relationship) for name, relationship in KERNELS.items()},
    "independent": NamedModel(None),
    "pblup": NamedModel("pedigree"),
    "ssgblup": NamedModel("single_step"),
}
AUTO_MODEL, PLAIN_MODEL, RIVALS = "auto", "gblup", ("bayesr", "rbf")  # auto blends the plain one with these
GXE = {
    "compound": Variable("", "compound"),
    "compound-het": Variable("", "compound_het"),
    "unstructured": Variable("", "unstructured"),
    "fa1": Variable("", "fa", 1),
    "fa2": Variable("", "fa", 2),
    "fa3": Variable("", "fa", 3),
    AUTO_STRUCTURE: Variable("", AUTO_STRUCTURE),
}
REACTION_NORM = "reaction_norm"
RESERVED_NAMES = {
    RESIDUAL,
    *SECOND_EFFECTS,
    *(name for kind in RELATIONSHIPS.values() for name in kind.names),
}


def described(terms: Sequence[Term], id_column: str) -> tuple[Term, ...]:
    """The terms with their names in the tables, and with what each counts in."""
    related = [part for term in terms for part in term.levels if is_of_individuals(part, id_column)]
    on_ids = not related or any(id_column in part.effects[0] for part in related)
    terms = [term._replace(counts_in=_role(term, id_column, on_ids)) for term in terms]
    # Where no term has a relationship, the IDs' independent term is the breeding value.
    if not any(term.counts_in == "gebv" or (term.counts_in and _has_relationship(term)) for term in terms):
        terms = [term._replace(counts_in="gebv") if term.counts_in else term for term in terms]
    return tuple(term._replace(name=name) for term, name in zip(terms, _names(terms, on_ids), strict=True))


def _role(term: Term, id_column: str, on_ids: bool) -> str:
    """What a term counts in: 'gebv', only 'total', or '' if its levels are not those individuals."""
    direct = {part.effects[0] for part in term.levels}
    if on_ids:
        of_individuals = id_column in term.levels[0].effects[0]
    else:
        of_individuals = all(is_of_individuals(part, id_column) for part in term.levels)
    of_pairs = len(term.levels) > 1 and len(term.levels[0].columns) > 1
    if len(direct) > 1 or of_pairs or not of_individuals:
        return ""
    inherited = len(term.levels) == 1 and term.kinds and term.kinds[0].inherited
    return "gebv" if inherited else "total"


def _has_relationship(term: Term) -> bool:
    return any(part.relationship not in ("", "independent") for part in term.levels)


def _names(terms: list[Term], on_ids: bool) -> list[str]:
    """The terms' names: the one that a term's flag gives it or, if another claims that too, its text."""

    def claims(term: Term) -> tuple[str, ...]:
        if term.is_reaction_norm:
            return (REACTION_NORM,)
        if not term.kinds:
            return (":".join("+".join(part.columns) for part in term.levels),)
        # A parent's variance is a part of the genetic one, and must not be taken for it.
        return term.kinds[0].names if len(term.levels) == 1 and term.counts_in and on_ids else ()

    names = [""] * len(terms)
    for count in (1, 2):  # pedigree() is 'genetic' only where no other term is
        open_claims = {
            index: next((name for name in claims(term) if name not in names), "")
            for index, term in enumerate(terms)
            if len(claims(term)) == count
        }
        for index, name in open_claims.items():
            names[index] = name if list(open_claims.values()).count(name) == 1 else ""
    for term, name in zip(terms, names, strict=True):
        if not term.kinds and name.casefold() in RESERVED_NAMES:
            raise InputError(f"A random column cannot be named '{name}', as gpkit's own term is. Rename it.")
    return [name or _text(term) for term, name in zip(terms, names, strict=True)]


def _text(term: Term) -> str:
    """A term's formula, shortened to serve as its name."""
    return str(term)[1:-1].removeprefix("1 | ").replace(" | ", "|").replace(", ", ",").replace('"', "")
