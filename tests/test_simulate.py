import numpy as np
import pytest
from herds import ROOT

import gpkit
from gpkit.formats.plink import read_bed


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    return gpkit.simulate(
        animals=900, markers=1500, chromosomes=5, out=tmp_path_factory.mktemp("layers") / "s"
    )


def test_selection_raises_the_true_values(layers):
    means = layers.table("pheno").groupby(["line", "generation"]).true_eggs.mean().unstack()
    assert (means[5] > means[1] + 3).all()


def test_daughters_and_dams_are_never_opposite_homozygotes(layers):
    genotypes = read_bed(layers.files[".bed"])
    counts = dict(zip(genotypes.ids, genotypes.calls.unpack().T.astype(int), strict=True))
    pairs = [row for row in layers.table("pedigree").itertuples() if row.id in counts and row.dam in counts]
    assert len(pairs) > 600
    assert max(np.abs(counts[row.id] - counts[row.dam]).max() for row in pairs) == 1


def test_two_lines_are_close_and_neighbouring_markers_are_linked(layers):
    genotypes = read_bed(layers.files[".bed"])
    counts = genotypes.calls.unpack().astype(float)
    b1, b2, w1 = (counts[:, genotypes.families == line] for line in ("B1", "B2", "W1"))
    assert np.var(b1.mean(axis=1) - b2.mean(axis=1)) < np.var(b1.mean(axis=1) - w1.mean(axis=1)) / 1.5
    squared = np.corrcoef(b1[b1.std(axis=1) > 0]) ** 2
    assert squared.diagonal(1).mean() > 4 * squared.diagonal(500).mean()


def test_it_never_replaces_genotypes_that_it_did_not_write(herd):
    with pytest.raises(gpkit.InputError, match="may be real data"):
        gpkit.simulate(animals=60, markers=50, out=herd.folder / "herd")


def test_the_example_configs_run(tmp_path):
    configs = ROOT / "configs"
    fit = gpkit.fit(config=configs / "fit.yaml", out=tmp_path / "fit")
    assert all(own["truth_correlation"]["with_records"] > 0.6 for own in fit.summary["fits"])
    chicks = gpkit.predict(fit.files[".model"], config=configs / "predict.yaml", out=tmp_path / "chicks")
    assert chicks.table("gebv").gebv.notna().sum() == 180
    matrix = gpkit.build_grm(config=configs / "build-grm.yaml", out=tmp_path / "g")
    assert matrix.summary["matrix"]["animals"] == 900
