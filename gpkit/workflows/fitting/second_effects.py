"""The terms and columns of --maternal, --foster-dam, --social and --sire-mgs."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpkit.data.labels import among, levels_of
from gpkit.data.pedigree import Pedigree
from gpkit.data.records import Records
from gpkit.model.spec import Levels, ModelSpec, Term, Variable
from gpkit.numerics.arrays import Texts
from gpkit.relationships.catalogue import GENETIC
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.reading.pedigree_columns import GRANDSIRE, PEDIGREE_DAM, parents_in, spelled
from gpkit.workflows.settings import flag

FLAGS = ("maternal", "foster_dam", "social")
MOST_REARED = 0.2  # the share of the records (at least 100) that a foster dam outside the pedigree may rear
GENE_SHARES = (0.5, 0.25)  # the shares of genes from a sire and from a maternal grandsire


def with_second_effects(
    terms: Sequence[Term], name: str | None, records: Records, options: RecordOptions
) -> Sequence[Term]:
    """The terms, with the maternal and social effects that the flags ask for added to the genetic one."""
    if not (asked := [each for each in FLAGS if getattr(options, each)]):
        return terms
    main = next((term for term in terms if term.counts_in == "gebv" and term.name == GENETIC), None)
    if not main:
        raise InputError(
            f"{flag(asked[0])} acts through the model's relationship, and {name or 'the formula'} has none."
        )
    levels = main.levels[0]
    if options.maternal or options.foster_dam:
        dam = PEDIGREE_DAM if records.has("dam") else "dam"
        dam = records.spelled(options.foster_dam) if options.foster_dam else dam
        levels = levels._replace(effects=(levels.effects[0], (dam,)))
    if options.social:
        levels = levels._replace(mates=records.spelled(options.social))
    return [term._replace(levels=(levels,)) if term is main else term for term in terms]


def sire_and_grandsire(relationship: str | None, records: Records, options: RecordOptions) -> Term:
    """The term of --sire-mgs. Each sire enters by its share of the genes, so effects are breeding values."""
    if not relationship:
        raise InputError("--sire-mgs needs a relationship. Give --model pblup, ssgblup or gblup.")
    for other in (*FLAGS, "dominance", "polygenic", "unknown_parents", "parents"):
        if getattr(options, other) and not (other == "unknown_parents" and options.metafounders):
            raise InputError(f"--sire-mgs does not go with {flag(other)}.")
    columns = tuple(spelled(column, records, options) for column in ("sire", GRANDSIRE))
    return Term((Levels(relationship, (columns,), shares=GENE_SHARES),))


def check_social(spec: ModelSpec) -> None:
    for part in (part for term in spec.random for part in term.levels if part.mates):
        if part.effects[0] != (spec.id_column,):
            raise InputError(f"In {part}, mates() needs the records' own IDs, {spec.id_column}, beside it.")
        named = set(part.mates.split(":"))
        for term in spec.fixed:
            if set(term.variables) in ({Variable(part.mates)}, set(map(Variable, named))):
                raise InputError(
                    f"A fixed effect of {part.mates} hides what mates do to each other. Make it random."
                )
        factors = (term for term in spec.random if not term.kinds)
        if not any({each.columns[0] for each in term.levels} in ({part.mates}, named) for term in factors):
            log.warning(
                "Without (1 | %s), what mates share for other reasons is taken for their social effects.",
                part.mates,
            )


def with_own_dams(
    relatives: Mapping[str, Texts], records: Records, pedigree: Pedigree | None, options: RecordOptions
) -> dict[str, Texts]:
    """The columns of relatives, with an individual's own dam filled in where it has no foster dam."""
    column = records.spelled(options.foster_dam) if options.foster_dam else ""
    if column not in relatives or not pedigree:
        return dict(relatives)
    dams, nurses = parents_in(pedigree, "dam", records.ids), relatives[column]
    _refuse_codes(column, nurses, pedigree)
    fostered = np.count_nonzero((nurses != "") & (nurses != dams))
    log.info("%s records have a foster dam, and the others their own dam.", f"{fostered:,}")
    return {**relatives, column: np.where(nurses == "", dams, nurses)}


def _refuse_codes(column: str, nurses: Texts, pedigree: Pedigree) -> None:
    """Refuse a code such as "own" or "no" that would pass for a foster dam of much of the herd."""
    names, codes = levels_of(nurses[(nurses != "") & ~among(nurses, pedigree.ids)])
    counts = np.bincount(codes, minlength=1)
    if counts.max() > MOST_REARED * max(len(nurses), 100):
        name = names[counts.argmax()]
        raise InputError(
            f"In {column}, {name} reared {counts.max():,} records and is not in the pedigree. If it stands "
            f"for the own dam, give --missing {name}. If it is a dam, give her a row in the pedigree."
        )
