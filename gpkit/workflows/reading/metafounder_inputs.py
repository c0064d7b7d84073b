"""What --metafounders makes of a pedigree: the groups of its unknown parents, and their Gamma."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpkit.data.labels import among, levels_of, positions, texts
from gpkit.data.pedigree import UNKNOWN, Pedigree
from gpkit.data.populations import Membership
from gpkit.formats.gamma import read_gamma
from gpkit.formats.pedigrees import PedigreeRows
from gpkit.model.spec import ModelSpec
from gpkit.numerics.arrays import Floats, Texts
from gpkit.relationships.metafounders import (
    MOST_METAFOUNDERS,
    Metafounders,
    completed,
    gene_shares,
    linked,
)
from gpkit.relationships.relations import Relations
from gpkit.runtime.errors import InputError, did_you_mean, some
from gpkit.runtime.progress import log, step
from gpkit.workflows.options.models import KernelOptions, PredictOptions
from gpkit.workflows.reading import pedigree_inputs
from gpkit.workflows.reading.cohort import Cohort
from gpkit.workflows.run import Run

ESTIMATE = "estimate"
ONLY_GROUP = "base"  # the metafounder of a pedigree that names none
FEWEST_FOUNDERS = 2  # a group whose genotypes are worth fewer founders has a poor estimate


class Gamma(NamedTuple):
    names: Texts
    values: Floats


def given_gamma(options: KernelOptions, specs: Sequence[ModelSpec], run: Run) -> Gamma | None:
    """Check the flags of metafounders, and read Gamma if --metafounders names a file."""
    if not options.metafounders:
        if options.base_metafounder:
            raise InputError("--base-metafounder needs --metafounders.")
        return None
    if not any(spec.on_pedigree for spec in specs) or any(spec.parents for spec in specs):
        raise InputError("--metafounders is for pedigree and single-step models, without --parents.")
    if options.no_inbreeding or (options.ploidy or 2) > 2 or options.kind == "standardized":
        raise InputError(
            "Metafounders are diploid and inbred, and their G has frequencies of 0.5. So --metafounders "
            "takes no --no-inbreeding, --ploidy or --kind standardized."
        )
    if options.metafounders.name == ESTIMATE and not options.metafounders.is_file():
        return None
    return Gamma(*read_gamma(run.reads(options.metafounders), options.encoding))


def with_groups(listed: PedigreeRows, names: Texts | None, individuals: Texts) -> PedigreeRows:
    """The pedigree in which the parents of these `names` are groups.

    A parent seems to be a group if it is both a sire and a dam, and has no row, genotypes or records.
    Without `names`, those are the groups.
    """
    rows = listed.rows
    in_both_roles = set(rows[:, 1].tolist()) & set(rows[:, 2].tolist())
    in_both_roles -= {*individuals.tolist(), *listed.reading.real_parent}
    seeming = texts(name for name in listed.without_row() if name in in_both_roles)
    names = seeming if names is None else names
    is_parent = among(names, rows[:, 1:].ravel()) & ~among(names, listed.reading.real_parent)
    has_row = among(rows[:, 0], names[is_parent])
    is_individual = has_row & (rows[:, 1:] != UNKNOWN).any(axis=1)
    for name in [*rows[is_individual, 0], *names[is_parent & among(names, individuals)]][:1]:
        raise InputError(
            f"{name} is a metafounder, but also an individual with parents, records or genotypes. Rename "
            "one, or name the individual in --real-parent."
        )
    for name in seeming[~among(seeming, names)][:1]:
        raise InputError(
            f"In {listed.source}, {name} is both a sire and a dam and has no row, as a group is. Gamma has "
            f"only {some(names)}. Add it there or, if it is an individual, name it in --real-parent."
        )
    listed = listed.without_parents(names[is_parent].tolist(), as_groups=True)
    return replace(
        listed, rows=listed.rows[~has_row], groups=listed.groups[~has_row], lines=listed.lines[~has_row]
    )


def with_metafounders(
    cohort: Cohort,
    relations: Relations,
    listed: PedigreeRows,
    gamma: Gamma | None,
    recorded: Texts,
    options: KernelOptions,
    run: Run,
) -> tuple[Cohort, Relations]:
    """The cohort and relations with the metafounders added last. These get values but are not listed."""
    assert relations.pedigree
    ids, groups = cohort.ids, listed.groups_of(cohort.ids)
    if relations.parent_groups is not None:
        groups = np.where(groups == "", relations.parent_groups, groups)
    unknown = relations.pedigree.parents_of(ids) == UNKNOWN
    groups = np.where(unknown, groups, "")
    names = _names(levels_of(groups.ravel())[0], gamma, options)
    metafounders = Metafounders(names, gamma.values if gamma else np.eye(len(names)), names[0])
    pedigree = linked(relations.pedigree, metafounders, ids, groups)
    metafounders = metafounders._replace(base=_base(pedigree, metafounders, recorded, options))
    if len(names) > 1 and len(ungrouped := ids[(unknown & (groups == "")).any(axis=1)]):
        run.findings.flagged("animal", ungrouped, "an unknown parent of no metafounder")
        log.warning(
            "%s individuals have an unknown parent of no group: %s. It counts as of the other parent's main "
            "group, or else of %s. Name its group in the pedigree.",
            *(f"{len(ungrouped):,}", some(ungrouped, 3), metafounders.base),
        )
    pedigree = completed(pedigree, metafounders)
    if not gamma:
        metafounders = metafounders._replace(gamma=_estimated(pedigree, metafounders, relations))
    log.info("The metafounders are %s. h2 and reliabilities refer to %s.", some(names), metafounders.base)
    run.summary["metafounders"] = _summary(metafounders, listed) | {"estimated": not gamma}
    cohort = _joined(cohort, metafounders.ids)
    return cohort, replace(
        relations,
        ids=cohort.ids,
        group=cohort.group,
        parent_groups=None,
        metafounders=(metafounders, pedigree),
    )


def _summary(metafounders: Metafounders, listed: PedigreeRows | None) -> dict[str, object]:
    """The metafounders' summary. `named` lists those given as parents, which are no candidates in select."""
    names = metafounders.names
    named = names[among(names, listed.groups.ravel())].tolist() if listed else []
    return {"names": names.tolist(), "base": metafounders.base, "named": named}


def _names(found: Texts, gamma: Gamma | None, options: KernelOptions) -> Texts:
    """The metafounders' names, from the groups that were `found` in the pedigree."""
    if not gamma:
        if len(found) > MOST_METAFOUNDERS:
            raise InputError(
                f"The unknown parents have {len(found):,} groups. Join them into {MOST_METAFOUNDERS} at most."
            )
        return found if len(found) else texts([ONLY_GROUP])
    if len(lacking := found[~among(found, gamma.names)]):
        raise InputError(
            f"{options.metafounders} lacks the groups {some(lacking)} of unknown parents. It has "
            f"{some(gamma.names)}. Add them, or give --metafounders estimate."
        )
    unused = gamma.names[~among(gamma.names, found)]
    if len(gamma.names) > 1 and not len(found):
        raise InputError(
            f"{options.pedigree} names none of {some(unused)} as a parent. Write each founder's group as its "
            "sire and dam, or name a column of groups in --unknown-parents."
        )
    if len(unused) and len(found):
        log.warning("No individual descends from %s. Check how the pedigree spells that.", some(unused))
    return gamma.names


def _base(pedigree: Pedigree, metafounders: Metafounders, recorded: Texts, options: KernelOptions) -> str:
    """The base metafounder: by default the one that gave the recorded individuals most of their genes."""
    names = metafounders.names.tolist()
    if wanted := options.base_metafounder:
        if wanted not in names:
            raise InputError(f"--base-metafounder is none of {some(names, 20)}.{did_you_mean(wanted, names)}")
        return wanted
    shares = gene_shares(pedigree, metafounders.places_in(pedigree))
    places = positions(recorded, pedigree.ids)
    return str(names[(shares[places[places >= 0]] if len(places) else shares).sum(axis=0).argmax()])


def _estimated(pedigree: Pedigree, metafounders: Metafounders, relations: Relations) -> Floats:
    from gpkit.relationships.gamma import estimated_gamma  # these load numba
    from gpkit.relationships.poor_calls import missing_shares

    genomic = relations.genotypes("--metafounders estimate")
    well = np.flatnonzero(missing_shares(genomic, genomic, relations.well_called) == 0)
    if len(well) < len(genomic):  # missing calls would draw the groups together
        genomic = genomic.select(well)
    with step("Estimating Gamma"):
        gamma, founders = estimated_gamma(pedigree, metafounders, relations.ids[well], genomic)
    if len(poor := metafounders.names[founders < FEWEST_FOUNDERS]):
        log.warning(
            "Few genotyped individuals descend from %s, so Gamma is poorly known there. Join such a group "
            "with its neighbours.",
            some(poor),
        )
    return gamma


def _joined(cohort: Cohort, ids: Texts) -> Cohort:
    membership = cohort.membership
    if membership:
        assigned = membership.assigned
        membership = Membership.of(np.concatenate([membership.labels, texts([""] * len(ids))]), texts([]))
        membership.assigned[: len(assigned)] = assigned
    families = np.concatenate([cohort.families, texts(["0"] * len(ids))])
    return replace(cohort, ids=np.concatenate([cohort.ids, ids]), families=families, membership=membership)


def pedigree_of_candidates(
    metafounders: Metafounders, options: PredictOptions, run: Run, ids: Texts
) -> Pedigree | None:
    """The pedigree of new individuals, in which a stored model's metafounders may be parents."""
    if listed := pedigree_inputs.read_rows(options, run):
        listed = with_groups(listed, metafounders.names, ids)
    run.summary["metafounders"] = _summary(metafounders, listed)
    if not listed:
        return None
    listed = pedigree_inputs.admitted(listed, options, run, ids)
    pedigree = pedigree_inputs.checked(listed, options, run, ids)
    return linked(pedigree, metafounders, pedigree.ids, listed.groups_of(pedigree.ids))
