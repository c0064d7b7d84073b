"""One contract for all kernels, and the further genetic terms."""

import numpy as np
import pandas as pd
import pytest
import reference
from herds import make_herd, write_bed
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import gpkit
from gpkit.inference import task
from gpkit.model.named import KERNELS
from gpkit.relationships import geometry

VALUES = ["gebv", "reliability"]
SETTINGS = {
    "rrpca": {"pca": 0.8},
    "rbf": {"theta": 14},
    "rbf-pca": {"theta": 14, "pca": 0.9},
    "poly": {"degree": 3, "coef0": 2},
    "poly-pca": {"coef0": 0},
    "laplacian": {"theta": 150},
    "spatial-linear": {"theta": 0.01},
    "quadratic": {"theta": 0.001},
    "power": {"theta": 0.95},
    "exponential": {"theta": 30},
    "gaussian": {"theta": 9},
    "spherical": {"theta": 60},
}
WITH_THETA = ["rbf", "rbf-pca", "laplacian", "power", "exponential", "spherical"]


def recorded(herd):
    frame = herd.table.dropna(subset="y")
    return frame, herd.places(frame), frame.y.to_numpy()


def best_likelihood(herd, k, factors=()):
    frame, animal, y = recorded(herd)
    x, components = reference.design(frame, factors), [k[np.ix_(animal, animal)], np.eye(len(y))]
    v = np.tensordot(variances := reference.reml(y, x, components), components, 1)
    return (
        reference.minus2logl(y, x, v),
        variances,
        reference.blup(y, x, v, variances[0] * k[:, animal], variances[0] * k.diagonal() + 1e-300),
    )


@pytest.mark.parametrize("population", [None, "line"])
@pytest.mark.parametrize("model", KERNELS)
def test_contract(herd, either_kernel, model, population):
    """build-grm gives the formula, fit gives its REML and BLUP, and predict gives what fit gave."""
    shared = SETTINGS[model] | {"population": population, "animals": herd.pheno()}
    k = reference.kernel(herd.counts, model, population and herd.table.line, **SETTINGS[model])
    built = gpkit.build_grm(
        geno=herd.geno, no_qc=True, kind=model, format="npy", out=herd.folder / "k", **shared
    )
    assert_allclose(np.load(built.files[".npy"]), k, atol=1e-5 * k.max())

    fit = gpkit.fit(**herd.options(model=model, **shared))
    minus2logl, _, values = best_likelihood(herd, k, [population] if population else [])
    assert fit.summary["fits"][0]["minus2logl"] == pytest.approx(minus2logl, abs=1e-3)
    assert_allclose(fit.table("gebv")[VALUES].T, values, atol=5e-4)

    geno = write_bed(herd.folder / "new", herd.counts[60:], herd.ids[60:])
    predicted = gpkit.predict(fit, geno=geno, animals=herd.pheno(), no_qc=True, out=herd.folder / "new")
    assert_allclose(predicted.table("gebv")[VALUES], fit.table("gebv")[VALUES][60:], atol=3e-5)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"model": "quadratic"}, {"model": "ridge"}),
        ({"model": "power"}, {"model": "exponential"}),
        ({"model": "power", "theta": np.exp(-1 / 20)}, {"model": "exponential", "theta": 20}),
        ({"model": "rrpca", "pca": 1}, {"model": "gblup"}),
    ],
)
@pytest.mark.parametrize("markers", [160, 30])
def test_two_names_for_one_model(tmp_path, first, second, markers):
    herd = make_herd(tmp_path, markers=markers)
    results = [
        gpkit.fit(**herd.options(out=own["model"], population="line", **own)) for own in (first, second)
    ]
    assert_allclose(*(own.summary["fits"][0]["aic"] for own in results), atol=1e-4)
    assert_allclose(*(own.table("gebv")[VALUES] for own in results), atol=1e-4)
    if ".effects.tsv" in results[1].files:
        assert_allclose(*(own.table("effects").effect for own in results), atol=1e-6)


def test_components_in_single_precision_and_their_marker_effects(herd, monkeypatch):
    exact = gpkit.fit(**herd.options(model="rrpca")).table("gebv")
    monkeypatch.setattr(geometry, "SINGLE_EIGEN", 0)
    result = gpkit.fit(**herd.options(model="rrpca"))
    assert_allclose(result.table("gebv")[VALUES], exact[VALUES], atol=1e-4)
    sums = reference.filled(herd.counts, np.zeros(90)) @ result.table("effects").effect
    assert_allclose(sums + result.summary["fits"][0]["score_constant"], exact.gebv, atol=1e-4)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("model", WITH_THETA)
def test_theta_is_at_the_optimum(tmp_path, monkeypatch, model, large):
    herd = make_herd(tmp_path, 150, 25)
    k = reference.kernel(herd.counts, "rbf", theta=4)
    truth = np.random.default_rng(2).multivariate_normal(np.zeros(150), k + 0.15 * np.eye(150))
    herd.table["y"] = truth + 0 * herd.table.y
    monkeypatch.setattr(task, "SMALL", 0 if large else task.SMALL)
    (fit,) = gpkit.fit(**herd.options(model=model)).summary["fits"]

    def profile(log_range):
        theta = np.exp(-np.exp(-log_range)) if model == "power" else np.exp(log_range)
        return best_likelihood(herd, reference.kernel(herd.counts, model, theta=theta))[0]

    found = np.log(-1 / np.log(fit["theta"]) if model == "power" else fit["theta"])
    best = minimize_scalar(profile, bounds=(found - 1, found + 1), options={"xatol": 0.003})
    assert fit["minus2logl"] == pytest.approx(best.fun, abs=0.02 if large else 1e-3)
    assert fit["aic"] - fit["minus2logl"] == pytest.approx(
        2 + 2 * np.count_nonzero(list(fit["variances"].values()))
    )


@pytest.mark.parametrize("large", [False, True])
def test_a_kernel_that_would_leave_no_residual_is_widened(tmp_path, monkeypatch, large):
    herd = make_herd(tmp_path, 150, 25)
    k = reference.kernel(herd.counts, "rbf", theta=4)
    truth = np.random.default_rng(2).multivariate_normal(np.zeros(150), k + 0.03 * np.eye(150))
    herd.table["y"] = truth + 0 * herd.table.y
    monkeypatch.setattr(task, "SMALL", 0 if large else task.SMALL)
    result = gpkit.fit(**herd.options(model="rbf"))
    (fit,) = result.summary["fits"]
    best = minimize_scalar(
        lambda theta: best_likelihood(herd, reference.kernel(herd.counts, "rbf", theta=theta))[0],
        bounds=(2, 9),
    )
    assert fit["theta"] > best.x
    assert 1.5 < fit["minus2logl"] - best.fun < 2.02
    assert result.table("gebv").reliability.max() < 0.99


def test_flat_likelihoods_end_at_a_named_limit(tmp_path):
    herd = make_herd(tmp_path, markers=20)
    g = reference.relationship(herd.counts)
    unrelated = np.linalg.eigh(reference.kernel(herd.counts, "poly"))[1][:, 1]
    frame = herd.table.assign(y=unrelated, z=g[0] + unrelated)
    result = gpkit.fit(**herd.options(frame, trait="y,z", model="gaussian"))
    for fit in result.summary["fits"]:
        assert fit["status"] == "boundary"
        assert "where the kernel is ridge" in fit["boundaries"][-1]
    assert np.isfinite(result.table("gebv")[VALUES]).all(axis=None)


def test_each_trait_keeps_its_theta_in_the_model_and_the_variances(herd):
    first = gpkit.fit(**herd.options(trait="y,z", model="exponential"))
    again = gpkit.fit(
        **herd.options(trait="y,z", model="exponential", out="b", variances=first.files[".variances.tsv"])
    )
    predicted = gpkit.predict(first, geno=herd.geno, no_qc=True, out=herd.folder / "new")
    for other in (again, predicted):
        assert_allclose(other.table("gebv")[VALUES], first.table("gebv")[VALUES], atol=3e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"theta": 3}, "--theta has no effect"),
        ({"model": "power", "theta": 3}, "below 1"),
        ({"polygenic": "independent"}, "cannot be separated"),
        ({"polygenic": "family"}, "--pedigree"),
    ],
)
def test_refusals(herd, options, message):
    with pytest.raises(gpkit.InputError, match=message):
        gpkit.fit(**herd.options(**options))


@pytest.mark.parametrize("model", ["gblup", "independent"])
def test_family_parts_reach_animals_without_records(tmp_path, model):
    herd = make_herd(tmp_path, 150)
    table = herd.table
    table["y"] += 2 * np.sin(pd.factorize(table.sire)[0] * 2) + 2 * np.cos(pd.factorize(table.dam)[0] * 2)
    result = gpkit.fit(**herd.options(model=model, polygenic="family", pedigree=herd.pedigree()))
    frame, animal, y = recorded(herd)
    same = [
        np.equal.outer(own.to_numpy(), own.to_numpy()) * 1.0
        for own in (table.sire, table.dam, table.sire + table.dam)
    ]
    matrices = [reference.relationship(herd.counts)] * (model == "gblup") + same
    components, x = [*(k[np.ix_(animal, animal)] for k in matrices), np.eye(len(y))], reference.design(frame)
    best = reference.reml(y, x, components)
    assert_allclose(result.table("variances").estimate, best, atol=1e-3)
    total = np.tensordot(best[:-1], matrices, 1)
    expected = reference.blup(y, x, np.tensordot(best, components, 1), total[:, animal], total.diagonal())
    assert_allclose(result.table("gebv")[VALUES].T, expected, atol=1e-3)
    predicted = gpkit.predict(result, geno=herd.geno, pedigree=herd.pedigree(), out=tmp_path / "new")
    assert_allclose(predicted.table("gebv")[VALUES], result.table("gebv")[VALUES], atol=2e-5)


def test_known_errors_leave_an_independent_part_that_is_not_inherited(herd):
    result = gpkit.fit(**herd.options(error_variance="weight"))
    (frame, animal, y), g = recorded(herd), reference.relationship(herd.counts)
    components, x, known = (
        [g[np.ix_(animal, animal)], np.eye(len(y))],
        reference.design(frame),
        np.diag(frame.weight),
    )
    best = reference.reml(y, x, components, known)
    v = known + np.tensordot(best, components, 1)
    assert_allclose(result.table("variances").estimate, best, atol=1e-4)
    assert result.summary["fits"][0]["minus2logl"] == pytest.approx(reference.minus2logl(y, x, v), abs=1e-5)
    for column, k in (("gebv", best[0] * g), ("total", best[0] * g + best[1] * np.eye(90))):
        assert_allclose(result.table("gebv")[column], reference.blup(y, x, v, k[:, animal], 1)[0], atol=1e-4)


def test_the_baseline_without_markers(herd):
    result = gpkit.fit(**herd.options(model="independent"))
    assert result.table("variances").estimate.tolist() == [pytest.approx(herd.table.y.var())]
    assert not result.table("gebv")[VALUES].any(axis=None)
    assert not gpkit.predict(result, geno=herd.geno, out=herd.folder / "new").table("gebv").gebv.any()
