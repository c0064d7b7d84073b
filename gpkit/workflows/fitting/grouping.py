"""The groups that a model is judged within: those of --within, or else distinct lines and large families."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpkit.data.groups import NO_GROUP
from gpkit.data.labels import among, levels_of, positions, repeated, texts
from gpkit.model.columns import Columns
from gpkit.model.spec import ModelSpec
from gpkit.numerics.arrays import Flags, Integers, Texts
from gpkit.relationships.relations import Relations
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log
from gpkit.validation.distinct_groups import distinct_groups
from gpkit.validation.pedigree_groups import closed_lines, groups_of_relatives
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.reading.pedigree_columns import is_pedigree_parent, parents_in
from gpkit.workflows.run import Run


@dataclass(frozen=True)
class Groups:
    names: Texts
    codes: Integers  # each individual's group, or NO_GROUP

    @cached_property
    def labels(self) -> Texts:
        """Each individual's group by name, or ''."""
        return np.append(self.names, "")[self.codes]


def individual_labels(column: str, columns: Columns, relations: Relations) -> Texts:
    """Each individual's cell in a column, which may be the pedigree's sire or dam."""
    if relations.pedigree and is_pedigree_parent(column) and not columns.records.has(column):
        return parents_in(relations.pedigree, column, columns.ids)
    return columns.records.attributes.labels(column, columns.ids)


def groups_of(
    spec: ModelSpec, options: RecordOptions, columns: Columns, relations: Relations, listed: Texts, run: Run
) -> Groups | None:
    """The run's groups, each of which lies in one population. None if the populations are all there is."""
    if options.within:
        labels = individual_labels(options.within, columns, relations)
        prefixes = np.where(columns.population == "", "", columns.population + ":")
        labels = np.where(labels == "", "", prefixes + labels)
        of_recorded = labels[np.unique(columns.individual[columns.recorded])]
        if not repeated(of_recorded[of_recorded != ""]).any():
            who = "individuals of one population" if options.population else "individuals"
            raise InputError(
                f"No two recorded {who if spec.on_ids else 'crosses'} have the same {options.within}, so "
                "nothing can be compared within it. Give --within a column of lines or families."
            )
        source = f"the column {options.within}"
        groups = Groups(*levels_of(labels))
    else:
        # The individuals of a model on parents are crosses, which have no genotypes or pedigree.
        if options.no_groups or not spec.on_ids:
            return None
        divided = list(_divided_populations(relations, among(relations.ids, listed)))
        if not divided:
            return None
        labels = columns.population.copy()
        for members, codes, _ in divided:
            labels[members] = _numbered(codes, columns.ids[members], labels[members[0]])
        source = " and ".join(dict.fromkeys(evidence for *_, evidence in divided))
        groups = Groups(*levels_of(labels))
    counted = np.full(len(columns.ids), spec.on_ids) | (groups.codes != NO_GROUP)
    counted[columns.individual[columns.recorded]] = True  # the parents of crosses need no group
    _report(Groups(groups.names, groups.codes[counted]), source, options, run)
    return groups


def _divided_populations(relations: Relations, is_listed: Flags) -> Iterator[tuple[Integers, Integers, str]]:
    """Yield the individuals, their groups and the evidence, for each population that has groups.

    Lines that --keep or --remove took out stay in the pedigree, but do not divide it.
    """
    ids, pedigree = relations.ids, relations.pedigree
    places = positions(ids, pedigree.ids) if pedigree and len(ids) > relations.genotyped else None
    order = np.argsort(relations.group, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(relations.group[order])) + 1):
        genotyped = members[members < relations.genotyped]
        codes = np.full(len(members), NO_GROUP)
        if relations.genomic:
            codes[: len(genotyped)] = distinct_groups(relations.genomic, genotyped, ids[genotyped])
        if _are_several(codes):
            if pedigree and places is not None:
                codes = groups_of_relatives(pedigree, places[members], codes, len(genotyped))
            yield members, codes, "the genotypes"
        elif pedigree and places is not None:
            codes = closed_lines(pedigree, places[members])
            if _are_several(codes[is_listed[members]]):
                yield members, codes, "the pedigree"


def _are_several(codes: Integers) -> bool:
    return len(np.unique(codes[codes != NO_GROUP])) > 1


def _numbered(codes: Integers, ids: Texts, population: str) -> Texts:
    """Labels G1, G2 and so on, in the order of each group's first ID."""
    order = sorted(set(codes.tolist()) - {NO_GROUP}, key=lambda code: min(ids[codes == code]))
    names = texts([""] * (codes.max() + 2))
    names[order] = [f"{population}:G{number + 1}".removeprefix(":") for number in range(len(order))]
    return names[codes]


def _report(groups: Groups, source: str, options: RecordOptions, run: Run) -> None:
    sizes = np.bincount(groups.codes + 1, minlength=len(groups.names) + 1).tolist()
    sizes[0] -= len(run.summary.get("metafounders", {}).get("names", ()))  # they are no individuals
    run.summary["groups"] = {
        "source": source,
        "sizes": dict(zip(groups.names, sizes[1:], strict=True)),
        "without_group": sizes[0],
    }
    if sizes[0]:
        log.info("%s individuals are in no group, and count in no figure within groups.", f"{sizes[0]:,}")
    if not options.within:
        run.summary["caution"] = (
            f"The individuals fall into {len(groups.names)} distinct groups, by {source}. Differences "
            "between those inflate correlation and reliability, but not correlation_within and "
            "reliability_within. If they are lines or breeds that are selected apart, name them with "
            "--population."
        )
        log.warning("%s", run.summary["caution"])
