"""What fit and predict do for a model of hybrids: place lines in the pools, and list every cross."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse

from gpkit.data.collecting import collected
from gpkit.data.labels import among, positions, texts
from gpkit.data.records import Attributes
from gpkit.data.values import POOL
from gpkit.formats.hybrid_parts import STORABLE
from gpkit.numerics.arrays import Array, Flags, Floats, Integers, Texts
from gpkit.numerics.polyploid import of_ploidy
from gpkit.prediction.hybrids import Factorial, HybridModel, Lines
from gpkit.prediction.predictor import Values
from gpkit.prediction.targets import Target
from gpkit.relationships.base import profiles_of
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.relations import Relations
from gpkit.reports.columns import stacked
from gpkit.reports.overview import BEST_ROWS, Overview, shown
from gpkit.reports.tables import Roster, effect_table
from gpkit.runtime.budget import fits_in_memory, spans
from gpkit.runtime.errors import some
from gpkit.runtime.progress import log, step
from gpkit.workflows.run import Run

MOST_CROSSES = 5_000_000
CELL_BYTES = 24  # the bytes of a cell of the table of crosses, with its copies during sorting
SHOWN = ("parent1", "parent2", "value", "reliability", "sca", "records")


@dataclass(frozen=True)
class Hybrids:
    """A model's lines, each in its pool."""

    lines: Lines
    pools: Integers  # -1 for a line that cannot be a parent

    @classmethod
    def of(cls, model: HybridModel, relations: Relations, attributes: Attributes, run: Run) -> "Hybrids":
        """Put lines in pools: a tested parent by its column, and another line by its label or genotype."""
        lines, ids = Lines(model, relations), relations.ids
        pools = np.full(len(ids), -1)
        pools[lines.tested] = model.pools
        is_candidate = np.arange(len(ids)) < relations.genotyped
        if model.design.diallel:
            return cls(lines, np.where(is_candidate, 0, pools))
        labels = attributes.labels(POOL, ids) if attributes.has(POOL) else texts([""] * len(ids))
        untested = pools < 0
        for label, side in _sides_of_labels(model, labels[lines.tested], labels[untested]).items():
            pools[untested & (labels == label)] = side
        unlabelled = np.flatnonzero(untested & is_candidate & (labels == ""))
        if len(unlabelled) and relations.genomic and (genotypes := relations.genomic.features):
            calls, known = genotypes.coded.calls, lines.tested < relations.genotyped
            profiles = profiles_of(calls.select_animals(lines.tested[known]), model.pools[known], 2)
            pools[unlabelled] = profiles.assign(calls.select_animals(unlabelled))
        hybrids = cls(lines, pools)
        placed = unlabelled[pools[unlabelled] >= 0]
        run.findings.flagged("animal", ids[placed], "pool assigned by genotype", hybrids.labels[placed])
        if len(lost := ids[is_candidate & (pools < 0)]):
            run.findings.flagged("animal", lost, "in neither pool, so without a value")
            log.warning(
                "%s lines, such as %s, are clearly in neither pool, so they get no value and no crosses. "
                "Give --animals with a column pool that holds %s.",
                *(f"{len(lost):,}", some(lost, 3), " or ".join(model.design.columns)),
            )
        return hybrids

    @property
    def model(self) -> HybridModel:
        return self.lines.model

    @cached_property
    def labels(self) -> Texts:
        """Each line's pool by the name of its column, or ''."""
        return texts([*self.model.design.columns, ""])[self.pools]

    def columns(self, roster: Roster) -> dict[str, Array]:
        """The pool column of the lines' table, if there are pools. The roster holds the first lines."""
        if self.model.design.diallel:
            return {}
        return {POOL: roster.spread(self.labels[: len(roster.ids)], "")}

    @cached_property
    def _gca(self) -> Values:
        return self.lines.combining_abilities(self.pools)

    def combining_abilities(self, count: int) -> Values:
        """The GCA of the first `count` individuals, with NaN for any that come after the lines."""
        values, lines = Values.unknown(len(self.model.predictors), count), slice(len(self.pools))
        gca = self._gca
        values.put(lines, Values(gca.gebv[:, :count], gca.reliability[:, :count], gca.variance[:, :count]))
        return values

    def write_effects(self, run: Run) -> None:
        """Write the effects of one allele copy on the GCA in each pool, if the GCA is their sum."""
        model, lines = self.model, self.lines
        sums: dict[Target, Floats] = {}
        of_gca = (target for target in model.predictors if target.kind == "gebv")
        for (trait, level, _), side in product(of_gca, (0, 1)):
            pool = "" if model.design.diallel else model.design.columns[side]
            target = Target(trait, "@".join(filter(None, (level, pool))))
            for name, weights in model.predictors[Target(trait, level)].weights.items():
                if factor := model.terms[name].factors[side]:
                    parents = lines.relationship(factor.kinship, side).select(lines.tested[factor.parents])
                    effects = None if parents.descent else parents.marker_effects(weights[:, None])
                    if effects is None:
                        return
                    sums[target] = sums.get(target, 0) + effects[:, 0]
        run.write("effects", effect_table(lines.relations.genotypes("An effect").base, sums))

    def write_crosses(self, run: Run, new: Flags | None = None) -> None:
        """Write every cross, or those that have a `new` parent."""
        factorials = self._factorials(np.ones(len(self.pools), bool) if new is None else new)
        count = sum(factorial.count for factorial in factorials)
        cells = count * (len(self.model.predictors) + 12 * len(self.model.records))
        if not count or count > MOST_CROSSES or not fits_in_memory(CELL_BYTES * cells):
            log.warning(
                "The lines make %s crosses, so no .hybrids.tsv is written. gpkit lists up to %s, if --memory "
                "allows. Give gpkit predict the lines that matter, with --keep.",
                *(f"{count:,}", f"{MOST_CROSSES:,}"),
            )
            return
        tables = []
        with step("Crosses", len(self.model.records)) as advance:
            for trait in self.model.records:
                table = stacked([self._crosses(part, trait) for part in factorials])
                order = np.argsort(-table["value"], kind="stable")
                table = {name: column[order] for name, column in table.items()}
                table["rank"] = 1 + np.searchsorted(-table["value"], -table["value"])
                tables.append(table)
                advance()
        names = dict.fromkeys(name for table in tables for name in table)
        run.write("hybrids", stacked([{name: table.get(name, np.nan) for name in names} for table in tables]))
        run.summary["hybrids"] = run.summary.get("hybrids", {}) | {
            "columns": list(self.model.design.columns),
            "design": "diallel" if self.model.design.diallel else "two pools",
            "crosses": count,
        }
        best = {name: tables[0][name][:BEST_ROWS] for name in SHOWN}
        run.show(Overview(f"Best of {count:,} crosses for {shown(tables[0]['trait'][0])}", best))

    def _factorials(self, new: Flags) -> list["_Listed"]:
        ids = self.lines.relations.ids
        order = np.argsort(ids.astype(str))  # so that the order of a file's rows does not count
        first, second = (order[self.pools[order] == side] for side in (0, 1))
        if self.model.design.diallel:
            first = np.concatenate([first[new[first]], first[~new[first]]])
            parts = [(first[new[first]], first)]
        else:
            parts = [(first[new[first]], second), (first[~new[first]], second[new[second]])]
        return [_Listed(Factorial(self.lines, sides)) for sides in parts if all(map(len, sides))]

    def _crosses(self, listed: "_Listed", trait: str) -> dict[str, Array | str]:
        model, factorial, cells = self.model, listed.factorial, listed.cells
        first, second = (lines[places] for lines, places in zip(factorial.sides, cells, strict=True))
        total = factorial.with_reliabilities(model.predictors[Target(trait, kind="total")])
        ids, value = self.lines.relations.ids, total.gebv[cells]
        gca = self._gca.gebv[list(model.predictors).index(Target(trait))]
        pairs = self.lines.tested[model.records[trait]]
        records = sparse.csr_array((np.ones(pairs.shape[1], int), tuple(pairs)), (len(ids), len(ids)))
        is_tested = np.bincount(pairs.ravel(), minlength=len(ids)) > 0
        table: dict[str, Array | str] = {
            "parent1": ids[first],
            "parent2": ids[second],
            "trait": trait,
            "rank": np.zeros(len(value), int),
            "value": value,
            "reliability": total.reliability[cells].round(6),
            "se": total.error[cells],
            "gca1": gca[first],
            "gca2": gca[second],
            "sca": _rounded(value - gca[first] - gca[second], value),
            "records": (records + records.T)[first, second],
            "tested_parents": 1 * is_tested[first] + is_tested[second],
        }
        for target, predictor in model.predictors.items():
            if target.level and (target.trait, target.kind) == (trait, "total"):
                table[f"value@{target.level}"] = factorial.values(predictor)[cells]
        return table


@dataclass(frozen=True)
class _Listed:
    """A factorial's crosses that get a row. A diallel lists each pair of lines once."""

    factorial: Factorial

    @property
    def count(self) -> int:
        rows, columns = map(len, self.factorial.sides)
        return rows * columns - rows * (rows + 1) // 2 * self.factorial.lines.model.design.diallel

    @cached_property
    def cells(self) -> tuple[Integers, ...]:
        every = np.ones(tuple(map(len, self.factorial.sides)), bool)
        return np.nonzero(np.triu(every, 1) if self.factorial.lines.model.design.diallel else every)


def _rounded(differences: Floats, values: Floats) -> Floats:
    """Differences between values, with 0 where they are only rounding error."""
    return np.where(np.abs(differences) > 1e-9 * np.abs(values).max(initial=0), differences, 0)


def _sides_of_labels(model: HybridModel, of_tested: Texts, wanted: Texts) -> dict[str, int]:
    """The pool that each label stands for: a column's name, or a label that only one pool's parents have."""
    by_name = {column.casefold(): side for side, column in enumerate(model.design.columns)}
    sides = {}
    for label in set(wanted) - {""}:
        having = np.unique(model.pools[of_tested == label])
        sides[label] = by_name.get(label.casefold(), int(having[0]) if len(having) == 1 else -1)
    return sides


def for_storage(model: HybridModel, relations: Relations) -> HybridModel | None:
    """The model with its parents' genotypes, or None if genotypes cannot carry it to new lines."""
    if ("genomic", ()) not in model.kinships or not set(model.kinships) <= STORABLE:
        return None
    tested = positions(model.parents, relations.ids)
    return replace(model, genotypes=relations.genotypes("A .model").select(tested))


def with_tested_parents(model: HybridModel, candidates: Relations) -> Relations:
    """The candidates of predict, and then the model's tested parents that are not among them."""
    new, stored = candidates.genotypes("This model"), model.genotypes
    assert stored
    # The predictors rest on the tested parents' genotypes in the model, so those are used, not the new ones.
    places = positions(candidates.ids, model.parents)
    ids = np.concatenate([candidates.ids, model.parents[~among(model.parents, candidates.ids)]])
    source = positions(ids, model.parents)
    source[: len(places)] = np.where(places < 0, len(stored) + np.arange(len(places)), places)

    def blocks() -> Iterator[Array]:
        for span in spans(len(new.base.markers), 2**22 // len(ids)):
            parts = [genotypes.coded.calls.select_markers(span).unpack() for genotypes in (stored, new)]
            yield np.hstack(parts)[:, source]

    group = np.full(len(ids), -1)
    calls = of_ploidy(collected("The parents", blocks()), new.base.ploidy)
    genomic = Genomic(new.base, new.base.coded(calls.checked(), group))
    return Relations(ids, np.zeros(len(ids), np.intp), genomic)
