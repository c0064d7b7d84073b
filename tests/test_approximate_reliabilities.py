"""The large solvers' reliabilities against the exact ones."""

import importlib.util
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpkit
from gpkit.solvers.propagation import beliefs, clusters, reliabilities

spec = importlib.util.spec_from_file_location(
    "approximation", Path(__file__).parents[1] / "benchmarks/approximation.py"
)
designs = importlib.util.module_from_spec(spec)
spec.loader.exec_module(designs)


def test_a_litter_effect_lowers_the_reliabilities(tmp_path):
    """Five sires have four dams each, with a litter of eight."""
    rows = [(f"A{n}", f"S{n // 32}", f"D{n // 8}", f"L{n // 8}", n * 7 % 5 + n // 8 % 3) for n in range(160)]
    table = pd.DataFrame(rows, columns=["id", "sire", "dam", "litter", "y"])
    table.to_csv(tmp_path / "pigs.csv", index=False)
    (tmp_path / "variances.txt").write_text("term estimate\ngenetic 1\nlitter 0.5\nresidual 2\n")
    files = dict.fromkeys(("pheno", "pedigree"), tmp_path / "pigs.csv") | {
        "variances": tmp_path / "variances.txt"
    }
    result = gpkit.fit(
        **files, model="pblup", trait="y", random="litter", solver="iteration", out=tmp_path / "run"
    )
    found = result.table("gebv").set_index("id").reliability
    assert_allclose(found[["S0", "D0", "A0"]], [0.388, 0.201, 0.323], atol=0.02)


@pytest.mark.parametrize("name", ["maternal", "three traits with gaps", "repeated, small groups"])
def test_clusters_that_form_no_loop_are_exact(tmp_path, monkeypatch, name):
    """Each sire has its own cluster and batch, and each pair of sires in a row shares one dam."""
    monkeypatch.setattr(clusters, "ROUNDS", 0)
    monkeypatch.setattr(beliefs, "BATCH_EQUATIONS", 1)
    monkeypatch.setattr(reliabilities, "SWEEPS", 8)
    design = designs.DESIGNS[name]
    rows = [(f"A{n}", f"S{n // 12}", f"D{(n + 3) // 6}", n // 3, n // 12) for n in range(60)]
    table = pd.DataFrame(rows, columns=["id", "sire", "dam", "litter", "group"])
    table.to_csv(tmp_path / "pedigree.csv", index=False)
    table = pd.concat([table] * design.records, ignore_index=True)
    for step, trait in enumerate(designs.TRAITS[: design.traits], 1):
        table[trait] = pd.Series(table.index**2 % 11).where(table.index % step == 0)
    table.to_csv(tmp_path / "pheno.csv", index=False, na_rep="NA")
    designs.variances_of(design).to_csv(tmp_path / "variances.csv", index=False)
    options = {name: tmp_path / f"{name}.csv" for name in ("pheno", "pedigree", "variances")}
    formula = f"{' + '.join(designs.TRAITS[: design.traits])} ~ {design.terms.replace('K(', 'pedigree(')}"
    options |= {"formula": formula, "out": tmp_path / "run"}
    # Each group lies within a cluster, so that the clusters see all that the means cost.
    monkeypatch.setattr(
        reliabilities, "drift_of", lambda *given, real=reliabilities.drift_of: 0 * real(*given)
    )
    assert_allclose(
        *(designs.reliabilities(options, solver) for solver in ("iteration", "equations")), atol=2e-4
    )


@pytest.mark.parametrize(
    ("name", "relationship", "solver"),
    [
        ("closed line", "pedigree", "iteration"),
        ("groups within sires", "pedigree", "iteration"),
        ("crossed pens", "pedigree", "iteration"),
        ("maternal", "single_step", "iteration"),
        ("large litters", "single_step", "iteration"),
        ("three traits with gaps", "single_step", "matrix-free"),
        ("large litters", "genomic", "matrix-free"),
        ("maternal", "genomic", "matrix-free"),
        ("repeated, small groups", "genomic", "matrix-free"),
        ("few markers", "single_step", "iteration"),
    ],
)
def test_each_class_of_animal_is_within_two_hundredths(tmp_path, name, relationship, solver):
    design = designs.DESIGNS[name]
    if relationship != "pedigree":
        design = replace(design, generations=3, markers=min(design.markers, 1500))
    options, classes = designs.prepared(design, tmp_path, relationship)
    exact = designs.reliabilities(options, "exact" if relationship == "genomic" else "equations")
    table = designs.misses(designs.reliabilities(options, solver), exact, classes)
    assert len(table) >= 4
    assert table["size"].max() < 0.02
