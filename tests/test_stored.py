"""Files that users have stored open in every later release, with the values that they gave then."""

import pandas as pd
import pytest
from herds import ROOT
from numpy.testing import assert_allclose

import gpkit

STORED = ROOT / "tests" / "stored"
MODELS = sorted(STORED.glob("*/*.model"))


@pytest.mark.parametrize("model", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_gives_its_values(tmp_path, model):
    tables = {name: model.with_name(f"{name}.csv") for name in ("animals", "pedigree")}
    found = gpkit.predict(model, geno=model.with_name("herd.bed"), **tables, out=tmp_path / "new").table(
        "gebv"
    )
    expected = pd.read_csv(model.with_suffix(".tsv"), sep="\t")
    columns = list(expected.columns)
    assert_allclose(found[columns], expected, atol=1e-5)


def test_stored_variances_and_matrices_give_their_values(tmp_path):
    folder = STORED / "format1"
    stored = {"grm": folder / "g", "variances": folder / "variances.tsv", "pheno": folder / "animals.csv"}
    found = gpkit.fit(**stored, trait="y", out=tmp_path / "run").table("gebv")
    assert_allclose(found[["gebv", "reliability"]], pd.read_csv(folder / "gblup.tsv", sep="\t"), atol=1e-4)
