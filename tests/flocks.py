"""A small breeding programme: two lines, four generations, and only some animals genotyped."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import reference
from herds import Herd, write_bed


@dataclass
class Flock(Herd):
    parents: np.ndarray
    genotyped: np.ndarray

    def options(self, frame=None, out="run", **further):
        return super().options(frame, out, **{"pedigree": self.pedigree(), "model": "ssgblup"} | further)

    def pedigree(self):
        rows = self.table[["id", "sire", "dam", "born"]].sample(frac=1, random_state=0)
        return self.pheno(rows, "pedigree.csv")

    def relationship(self, model, by_line=False):
        a = reference.tabular(self.parents)
        line = self.table.line.to_numpy()[self.genotyped] if by_line else None
        g = reference.relationship(self.counts[self.genotyped], line)
        return a if model == "pblup" else reference.single_step(a, g, self.genotyped, line)[0]

    def in_order(self, table):
        return table.set_index("id").loc[self.ids]


def make_flock(folder, each=28, generations=4, seed=0, crossing=False, markers=120):
    rng = np.random.default_rng(seed)
    count = 2 * each * generations
    born, line, number = np.unravel_index(np.arange(count), (generations, 2, each))
    source = np.where(crossing & (number == 0), 1 - line, line)
    parents = ((born - 1) * 2 + np.array([source, line])).T * each + np.column_stack(
        [rng.integers(4, size=count), rng.integers(4, each // 2, count)]
    )
    parents[(born == 0)[:, None] | (rng.random((count, 2)) < 0.06)] = -1
    frequency, counts = rng.uniform(0.25, 0.75, (2, markers)), np.zeros((count, markers))
    for animal, pair in enumerate(parents):
        counts[animal] = sum(
            rng.binomial(1, counts[own] / 2 if own >= 0 else frequency[line[animal]]) for own in pair
        )
    genetic = (counts - counts.mean(axis=0)) @ rng.normal(size=(markers, 3)) / 4 * np.sqrt(120 / markers)
    ids = np.array([f"a{own}" for own in range(count)] + ["0"])
    maternal = np.append(genetic[:, 2], 0)[parents[:, 1]]
    hatch, pen = rng.integers(3, size=count), rng.integers(9, size=count)
    y = 10 + hatch + rng.normal(size=9)[pen] + genetic[:, 0] + 0.7 * line * genetic[:, 1] + 0.7 * maternal
    table = pd.DataFrame(
        {"id": ids[:-1], "sire": ids[parents[:, 0]], "dam": ids[parents[:, 1]], "born": born}
    )
    table = table.assign(
        line=np.where(line, "L2", "L1"), hatch=hatch, pen=pen, age=rng.normal(50, 5, count).round(1)
    )
    table["weight"] = rng.uniform(0.5, 2, count).round(2)
    for trait, values in (("y", y), ("z", genetic[:, 0] + genetic[:, 1])):
        table[trait] = np.where(rng.random(count) < 0.8, values + rng.normal(0, 1.5, count), np.nan).round(4)
    genotyped = np.flatnonzero((rng.random(count) < 0.35) & (born > 0) | (number < 2))
    write_bed(folder / "herd", counts[genotyped], ids[genotyped])
    return Flock(folder, counts, table, parents, genotyped)
