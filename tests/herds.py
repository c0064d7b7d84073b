"""Small made-up data sets, written without gpkit's own writers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from gpkit.formats.pedigrees import read_pedigree_rows

ROOT = Path(__file__).parents[1]


def write_bed(prefix, counts, ids, markers=None):
    """`counts` is animals x markers, with NaN for no call. `markers` has the six columns of a .bim."""
    codes = np.select([counts == 2, counts == 1, counts == 0], [0, 2, 3], 1).T
    codes = np.pad(codes, ((0, 0), (0, -len(ids) % 4))).reshape(len(codes), -1, 4)
    Path(f"{prefix}.bed").write_bytes(b"\x6c\x1b\x01" + (codes @ [1, 4, 16, 64]).astype(np.uint8).tobytes())
    markers = marker_map(counts.shape[1]) if markers is None else markers
    markers.to_csv(f"{prefix}.bim", sep="\t", header=False, index=False)
    Path(f"{prefix}.fam").write_text("".join(f"0 {own} 0 0 0 -9\n" for own in ids), encoding="utf-8")
    return Path(f"{prefix}.bed")


def marker_map(count):
    number = np.arange(count)
    columns = {"chromosome": 1 + 4 * number // count, "name": [f"m{own}" for own in number], "cm": 0}
    return pd.DataFrame(columns | {"position": 1000 * (number + 1), "allele": "A", "other": "G"})


@dataclass
class Herd:
    folder: Path
    counts: np.ndarray
    table: pd.DataFrame  # a row for each animal; the last fifth has no records

    @property
    def ids(self):
        return self.table.id.to_numpy()

    @property
    def geno(self):
        return self.folder / "herd.bed"

    def pheno(self, frame=None, name="records.csv"):
        (self.table if frame is None else frame).to_csv(self.folder / name, index=False)
        return self.folder / name

    def pedigree(self):
        return self.pheno(self.table[["id", "sire", "dam"]], "pedigree.csv")

    def options(self, frame=None, out="run", **further):
        given = {"geno": self.geno, "pheno": self.pheno(frame), "trait": "y", "no_qc": True}
        return given | {"out": self.folder / out} | further

    def places(self, frame):
        return pd.Index(self.ids).get_indexer(frame.id)


def make_herd(folder, animals=90, markers=160, missing=0.02, seed=0):
    """Full-sib families in two lines, with two correlated traits."""
    rng = np.random.default_rng(seed)
    family = rng.integers(12, size=animals)
    frequency = np.clip(rng.uniform(0.2, 0.8, markers) + rng.normal(0, 0.12, (2, markers)), 0.1, 0.9)
    parents = rng.binomial(2, frequency[np.arange(12) % 2], (2, 12, markers))
    counts = rng.binomial(1, parents[:, family] / 2).sum(axis=0).astype(float)
    counts[:2] = [[0], [2]] * np.ones(markers) if animals < 30 else counts[:2]  # two alleles everywhere
    counts[rng.integers(animals), counts.std(axis=0) == 0] = 1
    genetic = (counts - counts.mean(axis=0)) @ rng.normal(size=(markers, 2)) @ [[1, 0.6], [0, 0.8]]
    genetic *= 2 / genetic.std(axis=0)
    hatch, pen, age = rng.integers(3, size=animals), rng.integers(9, size=animals), rng.normal(50, 5, animals)
    shared = 20 + hatch + 0.1 * age + rng.normal(0, 1.2, 9)[pen] + 3 * (family % 2)
    records = shared[:, None] + genetic + rng.normal(0, 1.5, (animals, 2))
    records[animals - animals // 5 :] = np.nan
    table = pd.DataFrame(
        {
            "id": [f"a{number}" for number in range(animals)],
            "sire": [f"s{own % 4}" for own in family],
            "dam": [f"d{own % 6}" for own in family],
            "line": np.where(family % 2, "L2", "L1"),
            "hatch": hatch + 1,
            "pen": [f"p{own}" for own in pen],
            "age": age.round(2),
            "weight": rng.uniform(0.5, 3, animals).round(2),
            "y": records[:, 0].round(4),
            "z": records[:, 1].round(4),
            "true": genetic[:, 0].round(4),
        }
    )
    counts[2:][rng.random((animals - 2, markers)) < missing] = np.nan
    write_bed(folder / "herd", counts, table.id)
    return Herd(folder, counts, table)


def read_pedigree(path, encoding=None, missing=()):
    """A pedigree with the parents as the file names them."""
    return read_pedigree_rows(path, encoding, missing).checked()
