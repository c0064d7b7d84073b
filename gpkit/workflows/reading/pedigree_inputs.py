"""Reading the pedigree that the options name, and matching it to the other inputs."""

from collections.abc import Collection
from dataclasses import replace

from gpkit.data.dates import years_of_days
from gpkit.data.ids import DIFFERENT, SAME, IdRegister
from gpkit.data.labels import among, levels_of, texts
from gpkit.data.pedigree import UNKNOWN, Pedigree
from gpkit.data.prefixed_parents import prefixed_parents, respelt
from gpkit.data.records import Attributes
from gpkit.formats.pedigrees import PedigreeReading, PedigreeRows, read_pedigree_rows
from gpkit.formats.renumf90 import read_cross_reference
from gpkit.numerics.arrays import Texts
from gpkit.relationships.interface import Relationship
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.workflows.options.pedigree import PedigreeOptions
from gpkit.workflows.reading.inputs import NUMBERED, ambiguous_column, id_register
from gpkit.workflows.run import Run

GROUPS_IN_PEDIGREE = "pedigree"


def read_rows(options: PedigreeOptions, run: Run) -> PedigreeRows | None:
    """Read the rows of --pedigree, or None without it. This first step needs no other input."""
    if not options.pedigree:
        return None
    reading = PedigreeReading.of(vars(options))
    listed = read_pedigree_rows(run.reads(options.pedigree), options.encoding, options.missing, reading)
    if listed.originals is None:
        id_register(options, run).foresee(listed.rows[:, 0])
    elif options.xref:
        _refuse_other_numbering(listed, options)
    return listed


def _refuse_other_numbering(listed: PedigreeRows, options: PedigreeOptions) -> None:
    """Refuse an --xref from another run of renumf90 than the pedigree, since each run numbers anew."""
    assert options.xref and listed.originals is not None
    number = dict(zip(listed.originals.tolist(), listed.rows[:, 0].tolist(), strict=True))
    for animal, given in read_cross_reference(options.xref, options.encoding).items():
        if number.get(animal) != given:
            raise InputError(
                f"{options.xref} gives {animal} the number {given}, and {listed.source} gives it "
                f"{number.get(animal, 'none')}. Take both files from one run of renumf90."
            )


def admitted(listed: PedigreeRows, options: PedigreeOptions, run: Run, ids: Texts) -> PedigreeRows:
    """The rows with the run's spelling of each ID. `ids` are the animals of the other inputs."""
    listed, register = listed.named_as(ids), id_register(options, run)
    listed = replace(listed, rows=register.admit_pedigree(listed.source, listed.rows, listed.lines))
    rowless = listed.without_row()
    if register.rule != DIFFERENT and (spellings := prefixed_parents(listed.rows, rowless)):
        listed = _with_prefixes_settled(listed, spellings, register, ids, run)
        rowless = listed.without_row()
    if rowless:
        _log_parents_without_row(listed, rowless)
    return listed


def _with_prefixes_settled(
    listed: PedigreeRows, spellings: dict[str, str], register: IdRegister, ids: Texts, run: Run
) -> PedigreeRows:
    """Join the parents that differ from an ID only by a prefix, under --near-ids same, or else report them.

    Parents are not respelt if the other inputs spell them as they are, since their data would be lost.
    """
    can_join = not among(ids, spellings).any()
    if register.rule == SAME and can_join:
        run.findings.flagged("animal", spellings, "parent joined with an animal's row", spellings.values())
        return replace(listed, rows=respelt(listed.rows, spellings))
    pairs = some((f"'{parent}' and '{animal}'" for parent, animal in spellings.items()), 3)
    remedy = "give --near-ids same" if can_join else "spell them alike in all files"
    register.report(
        InputError(
            f"{listed.source}: {len(spellings):,} parents have no row, but differ from an individual's ID "
            f"only by a prefix: {pairs}. If they are the same individuals, {remedy}. If not, give --near-ids "
            "different."
        )
    )
    return listed


def _log_parents_without_row(listed: PedigreeRows, rowless: list[str]) -> None:
    parents = len(set(listed.rows[:, 1:].ravel().tolist()) - {UNKNOWN})
    # A file that lists founders should list some parents among them.
    is_odd = len(rowless) == parents and (listed.rows[:, 1:] == UNKNOWN).all(axis=1).any()
    (log.warning if is_odd else log.info)(
        "In %s, %s of the %s parents have no row, so their parents are unknown: %s.",
        *(listed.source, f"{len(rowless):,}", f"{parents:,}", some(rowless, 3)),
    )


def checked(
    listed: PedigreeRows, options: PedigreeOptions, run: Run, ids: Texts, groups: Collection[str] = ()
) -> Pedigree:
    """Check admitted rows into a pedigree that should hold `ids`. `groups` are parents but no animals."""
    codes = sorted(set(listed.groups.ravel().tolist()) - {""})
    if codes and not getattr(options, "metafounders", None) and "metafounders" not in run.summary:
        remedy = "--unknown-parents pedigree fits their effects"
        log.info("In %s, %s are groups of unknown parents; %s.", listed.source, some(codes), remedy)
    pedigree = listed.without_parents(groups).without_stand_ins(ids, run.findings).checked()
    known = among(ids, pedigree.ids)
    if len(ids) and not known.any():
        raise InputError(
            f"{options.pedigree} has none of the individuals. It has {some(pedigree.ids[::-1], 4)}; "
            f"they are {some(ids, 4)}. If its individuals are in another column, give --pedigree-columns."
        )
    pedigree.flag_double_roles(run.findings)
    run.findings.flagged("animal", ids[~known], "not in the pedigree, so with unknown parents")
    return pedigree


def pedigree_of(
    options: PedigreeOptions, run: Run, ids: Texts, groups: Collection[str] = ()
) -> Pedigree | None:
    """Read, admit and check the pedigree, once the other inputs with the animals `ids` are admitted."""
    listed = read_rows(options, run)
    return checked(admitted(listed, options, run, ids), options, run, ids, groups) if listed else None


def confirmed(
    pedigree: Pedigree | None,
    ids: Texts,
    relationship: Relationship | None,
    options: PedigreeOptions,
    run: Run,
) -> Pedigree | None:
    """The pedigree without the parents that the genotypes exclude. `ids` start with the genotyped animals."""
    genotypes = relationship.features if relationship else None
    if pedigree is None or genotypes is None:
        return pedigree
    from gpkit.workflows.reading.parent_tests import without_excluded_parents  # it loads scipy

    return without_excluded_parents(pedigree, ids[: len(genotypes)], genotypes, options, run)


def parent_groups(
    column: str,
    attributes: Attributes,
    ids: Texts,
    options: PedigreeOptions,
    listed: PedigreeRows | None,
) -> Texts:
    """The unknown-parent groups of each animal's sire and dam, for use where those are unknown.

    A column such as the year of birth is often in the pedigree, the only table that lists all animals.
    """
    assert listed
    if column == GROUPS_IN_PEDIGREE:
        if not listed.groups.any():
            raise InputError(
                f"{options.pedigree} names no groups of unknown parents. Write them as negative numbers, "
                "name them in --no-parent, or give --unknown-parents a column such as the year of birth."
            )
        return listed.groups_of(ids)
    if table := listed.attributes(options.missing):
        attributes = Attributes((*attributes.tables, table))
    elif NUMBERED.fullmatch(column) and listed.file.cells.shape[1] > 3:
        raise ambiguous_column(column, attributes.holding(column)[0].table.source, listed.source)
    return _dates_as_years(attributes.labels(column, ids), column)[:, None].repeat(2, axis=1)


def _dates_as_years(labels: Texts, column: str) -> Texts:
    """The labels with dates turned into years, since a group for each day would be about one per litter."""
    levels, codes = levels_of(labels)
    if not (years := years_of_days(levels.tolist(), f"--unknown-parents {column}")):
        return labels
    log.info("%s holds dates, so the unknown parents are grouped by its years.", column)
    return texts([*map(str, years), ""])[codes]
