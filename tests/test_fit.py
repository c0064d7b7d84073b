"""Every solver against the dense definitions."""

import numpy as np
import pandas as pd
import pytest
import reference
from herds import make_herd, write_bed
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpkit
from gpkit.inference import task
from gpkit.prediction import predictor


def check(herd, frame=None, fixed=(), covariate=(), random=(), close=2e-5, **options):
    """Fit y, compare every output with the reference, and return the fit's summary."""
    result = gpkit.fit(**herd.options(frame, fixed=fixed, covariate=covariate, random=random, **options))
    frame = (herd.table if frame is None else frame).dropna(subset="y")
    group = herd.table.line.to_numpy() if "population" in options else None
    k = reference.relationship(herd.counts, group, options.get("kind", "vanraden"))
    animal, y = herd.places(frame), frame.y.to_numpy()
    x = reference.design(frame, [*(["line"] if group is not None else []), *fixed], covariate)
    residual = 1 / frame.weight.to_numpy() if "weights" in options else np.ones(len(y))
    factors = [reference.dummies(frame[name]) for name in random]
    components = [k[np.ix_(animal, animal)], *(z @ z.T for z in factors), np.diag(residual)]
    best = reference.reml(y, x, components)
    v = np.tensordot(best, components, 1)

    (fit,), variances = result.summary["fits"], result.table("variances")
    assert fit["minus2logl"] == pytest.approx(reference.minus2logl(y, x, v), abs=10 * close)
    assert fit["aic"] == pytest.approx(fit["minus2logl"] + 2 * (best > 0).sum())
    assert_allclose(variances.estimate, best, atol=5 * close * best.sum())
    free = [own for own, variance in zip(components, best, strict=True) if variance]
    assert_allclose(variances.se[best > 0], reference.standard_errors(y, x, v, free), rtol=50 * close)
    distinct = np.unique(animal)
    genetic = best[0] * reference.scale(
        k[np.ix_(distinct, distinct)], None if group is None else group[distinct]
    )
    assert fit["h2"] == pytest.approx(
        genetic / (genetic + best[1:-1].sum() + best[-1] * residual.mean()), abs=5 * close
    )
    if best[0]:
        gebv, reliability = reference.blup(y, x, v, best[0] * k[:, animal], best[0] * k.diagonal())
        assert_allclose(result.table("gebv").gebv, gebv, atol=10 * close * y.std())
        assert_allclose(result.table("gebv").reliability, reliability, atol=10 * close)
    effects = result.table("fixed").dropna(subset="se")
    assert_allclose(
        [effects.estimate, effects.se], reference.fixed_effects(y, x, v), rtol=1e-3, atol=50 * close
    )
    return fit


def repeated_records(herd, times=4):
    rng = np.random.default_rng(3)
    frame = pd.concat([herd.table] * times, ignore_index=True)
    return frame.assign(y=(frame.y + rng.normal(0, 1, len(frame))).round(4))


MODELS = {
    "plain": {},
    "effects": {"fixed": ["hatch"], "covariate": ["age"], "weights": "weight"},
    "random": {"fixed": ["hatch"], "random": ["pen"], "weights": "weight"},
    "populations": {"population": "line", "fixed": ["hatch"]},
    "standardized": {"kind": "standardized", "population": "line"},
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("space", "animals", "markers"), [("record", 90, 160), ("marker", 260, 40)])
def test_each_space(tmp_path, either_kernel, model, space, animals, markers):
    assert check(make_herd(tmp_path, animals, markers), **MODELS[model])["solver"].startswith(space)


def test_repeated_records_are_solved_for_each_animal(herd):
    fit = check(herd, repeated_records(herd), random=["id"], fixed=["hatch"], weights="weight")
    assert fit["solver"].startswith("individual")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("animals", "markers"), [(300, 400), (400, 90)])
def test_the_way_of_large_problems(tmp_path, monkeypatch, model, animals, markers):
    """The Lanczos start and single precision, which stop within 0.002 standard errors."""
    monkeypatch.setattr(task, "SMALL", 0)
    assert (
        "Cholesky"
        in check(make_herd(tmp_path, animals, markers), close=2e-4, solver="cholesky", **MODELS[model])[
            "solver"
        ]
    )


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(40, 120), st.integers(15, 150), st.sampled_from(list(MODELS)))
def test_random_herds(tmp_path, seed, animals, markers, model):
    check(make_herd(tmp_path, animals, markers, seed=seed), close=1e-4, **MODELS[model])


def test_traits_that_share_work_equal_traits_fitted_alone(herd):
    frame = herd.table.assign(w=herd.table.z.where(herd.table.index % 3 > 0))
    together = gpkit.fit(**herd.options(frame, trait="y,w,z", fixed="hatch")).table("gebv")
    for trait in "ywz":
        alone = gpkit.fit(**herd.options(frame, trait=trait, fixed="hatch")).table("gebv")
        columns = ["gebv", "reliability", "records"]
        assert_allclose(together[together.trait == trait][columns], alone[columns], atol=1e-5)


def test_units_and_row_order_change_nothing(herd):
    first = gpkit.fit(**herd.options(covariate="age")).table("gebv")
    frame = herd.table.assign(y=herd.table.y * 1e-7 + 1e-3, age=herd.table.age * 1e6 + 1e10)
    second = gpkit.fit(**herd.options(frame.sample(frac=1, random_state=1), covariate="age")).table("gebv")
    assert_allclose(second.gebv * 1e7, first.gebv, atol=1e-5)
    assert_allclose(second.reliability, first.reliability, atol=1e-5)


def test_aliased_columns_are_named_and_change_nothing(herd):
    frame = herd.table.assign(batch=herd.table.hatch * 10, level=herd.table.hatch * 2.5)
    plain = gpkit.fit(**herd.options(frame, fixed="hatch")).table("gebv")
    result = gpkit.fit(**herd.options(frame, fixed="hatch,batch", covariate="level"))
    assert result.summary["fits"][0]["aliased"] == ["batch 20", "batch 30", "level"]
    assert_allclose(result.table("gebv").gebv, plain.gebv, atol=1e-6)


def test_interactions_equal_their_columns(herd):
    table = herd.table
    frame = table.assign(cell=table.line + table.hatch.astype(str), one=table.age * (table.line == "L1"))
    frame["two"] = frame.age - frame.one
    first = gpkit.fit(**herd.options(frame, fixed="line:hatch", covariate="line:age")).table("gebv")
    second = gpkit.fit(**herd.options(frame, fixed="cell", covariate="one,two")).table("gebv")
    assert_allclose(first.gebv, second.gebv, atol=1e-6)


@pytest.mark.parametrize(("noise", "h2"), [(True, 0), (False, 1)])
def test_a_zero_variance_is_a_boundary(herd, noise, h2):
    values, vectors = np.linalg.eigh(reference.relationship(herd.counts))
    result = gpkit.fit(**herd.options(herd.table.assign(y=vectors[:, 1] if noise else vectors @ values)))
    (fit,) = result.summary["fits"]
    assert (fit["status"], fit["h2"]) == ("boundary", h2)
    assert result.table("gebv").reliability.between(0, 1).all()


def test_stored_variances_repeat_the_fit(herd):
    first = gpkit.fit(**herd.options(random="pen"))
    second = gpkit.fit(**herd.options(out="again", random="pen", variances=first.files[".variances.tsv"]))
    assert not second.summary["fits"][0]["reml"]
    assert_allclose(second.table("gebv").gebv, first.table("gebv").gebv, atol=1e-6)


def test_stored_variances_are_converted_to_another_relationship(herd):
    first = gpkit.fit(**herd.options())
    second = gpkit.fit(
        **herd.options(out="again", kind="standardized", variances=first.files[".variances.tsv"])
    )
    among = [
        result.table("variances").estimate[0]
        * reference.scale(reference.relationship(herd.counts, kind=kind))
        for result, kind in ((first, "vanraden"), (second, "standardized"))
    ]
    assert among[0] == pytest.approx(among[1])


def test_ridge_effects_solve_the_ridge_equations(herd):
    result = gpkit.fit(**herd.options(model="ridge"))
    recorded = herd.table.y.notna()
    w = reference.filled(herd.counts, np.zeros(len(herd.ids)))[recorded]
    w -= w.mean(axis=0)
    penalty = result.summary["fits"][0]["penalty"]
    effects = np.linalg.solve(w.T @ w + penalty * np.eye(w.shape[1]), w.T @ herd.table.y[recorded])
    assert_allclose(result.table("effects").effect, effects, atol=1e-7)


def test_correlation_with_the_truth(herd):
    result = gpkit.fit(**herd.options(truth="true", no_groups=True))
    gebv, recorded = result.table("gebv").gebv, herd.table.y.notna()
    expected = [gebv[own].corr(herd.table.true[own]) for own in (recorded, ~recorded)]
    assert_allclose(list(result.summary["fits"][0]["truth_correlation"].values()), expected, atol=1e-6)


def test_clones_get_one_value_and_a_flag(herd):
    herd.counts[-1] = herd.counts[0]
    write_bed(herd.folder / "herd", herd.counts, herd.ids)
    result = gpkit.fit(**herd.options())
    assert result.table("gebv").gebv.iloc[-1] == pytest.approx(result.table("gebv").gebv[0], abs=1e-7)
    assert result.table("qc").query("action == 'flagged'").id.tolist() == [herd.ids[-1]]


def test_quality_control_goes_in_order_and_is_reported(tmp_path):
    herd = make_herd(tmp_path, missing=0)
    counts = herd.counts
    counts[5, :40] = counts[:20, 50] = counts[:, 51] = np.nan
    counts[:, 52:54] = 0
    counts[7, 53] = 1
    write_bed(tmp_path / "herd", counts, herd.ids)
    result = gpkit.fit(**herd.options(no_qc=False))
    removed = result.table("qc").query("kind != 'record'").set_index("id").reason.to_dict()
    assert removed == {
        **dict.fromkeys(["a5", "m50", "m51"], "low call rate"),
        "m52": "one allele",
        "m53": "low minor allele frequency",
    }
    assert result.table("gebv").set_index("id").gebv.isna().to_dict() == {
        own: own == "a5" for own in herd.ids
    }


@pytest.mark.parametrize("population", [None, "line"])
def test_snp_blup_by_tables_equals_its_dense_products(tmp_path, monkeypatch, population):
    herd = make_herd(tmp_path, 300, 70)
    options = herd.options(solver="markers", trait="y,z", population=population)
    expected = gpkit.fit(**options).table("gebv")
    monkeypatch.setattr(predictor, "TABLE_ANIMALS", 50)
    monkeypatch.setattr(predictor, "COMPILED_CALLS", 0)
    monkeypatch.setattr(predictor, "BASIS_ROWS", 24)
    monkeypatch.setattr(predictor, "apply", None)
    fitted = gpkit.fit(**options)
    new = gpkit.predict(fitted, geno=herd.geno, animals=herd.pheno(), no_qc=True, out=tmp_path / "new")
    for result in (fitted, new):
        for column in ("gebv", "reliability", "se"):
            assert_allclose(result.table("gebv")[column], expected[column], atol=1e-5)
