"""Fits that end near their last Cholesky factor, and the thin products of their starts."""

import numpy as np
import pytest
import reference
from herds import make_herd
from numpy.testing import assert_allclose

import gpkit
from gpkit.inference import lanczos, task
from gpkit.numerics import thin_products
from gpkit.solvers import cholesky, nearby


@pytest.mark.parametrize(("height", "width", "vectors"), [(1, 1, 1), (8, 5, 16), (77, 130, 3), (131, 64, 20)])
def test_thin_products(height, width, vectors):
    rng = np.random.default_rng(height)
    matrix = rng.normal(size=(height, width)).astype(np.float32)
    right, left = rng.normal(size=(width, vectors)), rng.normal(size=(height, vectors))
    assert_allclose(thin_products.times(matrix, right), matrix @ right, atol=1e-4)
    assert_allclose(thin_products.transposed_times(matrix, left), matrix.T @ left, atol=1e-4)
    square = matrix @ matrix.T / width
    assert_allclose(thin_products.symmetric_times(np.tril(square), left), square @ left, atol=1e-4)


@pytest.fixture
def factors(monkeypatch):
    """The variances of each factorisation. Small fits take the way of large ones."""
    found, factored = [], cholesky.factored
    monkeypatch.setattr(task, "SMALL", 0)
    monkeypatch.setattr(nearby, "ROWS_PER_PROBE", 0)
    monkeypatch.setattr(cholesky, "factored", lambda *given: found.append(given[1]) or factored(*given))
    return found


def start_off_by(monkeypatch, options, factors, shift):
    """Put the first factor at this shift from the optimum."""
    with monkeypatch.context() as exact:
        exact.setattr(cholesky, "may_shift", lambda *_: False)
        gpkit.fit(**options)
    ratio, best = factors[-1][0] / factors[-1][1] * (1 + shift), lanczos.Curve.best
    monkeypatch.setattr(
        lanczos.Curve, "best", lambda curve, grid: ratio if grid is lanczos.LOG_RATIOS else best(curve, grid)
    )
    factors.clear()


@pytest.mark.parametrize("shift", [-0.028, 0.028])
@pytest.mark.parametrize(("noise", "weighted"), [(0, False), (4, True)])
def test_a_fit_at_the_largest_shift(tmp_path, monkeypatch, factors, shift, noise, weighted):
    herd = make_herd(tmp_path, 500, 800)
    herd.table["y"] += noise * np.random.default_rng(1).normal(size=500)
    options = herd.options(solver="cholesky", fixed="hatch", weights="weight" if weighted else None)
    start_off_by(monkeypatch, options, factors, shift)
    result = gpkit.fit(**options)
    assert len(factors) == 1

    frame = herd.table.dropna(subset="y")
    g, animal, y = reference.relationship(herd.counts), herd.places(frame), frame.y.to_numpy()
    x = reference.design(frame, ["hatch"])
    components = [g[np.ix_(animal, animal)], np.diag(1 / frame.weight ** (1 if weighted else 0))]
    variances = result.table("variances").estimate.to_numpy()
    assert_allclose(variances, reference.reml(y, x, components), rtol=1e-3)
    v = np.tensordot(variances, components, 1)
    assert result.summary["fits"][0]["minus2logl"] == pytest.approx(reference.minus2logl(y, x, v), abs=5e-3)
    values, reliabilities = reference.blup(y, x, v, variances[0] * g[:, animal], variances[0] * g.diagonal())
    found = result.table("gebv")
    assert_allclose(found.gebv, values, atol=1e-4 * values.std())
    assert_allclose(found.reliability, reliabilities, atol=5e-4)
    assert np.sqrt(np.square(found.reliability - reliabilities).mean()) < 1.5 * nearby.RELIABILITY_ERROR
    again = gpkit.predict(result.files[".model"], geno=herd.geno, no_qc=True, out=tmp_path / "again")
    assert_allclose(again.table("gebv").reliability, reliabilities, atol=1e-3)


def test_a_fit_too_far_from_its_factor_makes_another(tmp_path, monkeypatch, factors):
    options = make_herd(tmp_path, 500, 800).options(solver="cholesky")
    start_off_by(monkeypatch, options, factors, 0.1)
    gpkit.fit(**options)
    assert len(factors) == 2


def test_each_fold_has_one_factor(tmp_path, monkeypatch, factors):
    options = make_herd(tmp_path, 600, 800).options(solver="cholesky", kfold=3, bootstrap=100)
    shifted = gpkit.validate(**options).table("predictions").predicted
    assert len(factors) <= 5  # The fit to all records may need two.
    monkeypatch.setattr(cholesky, "may_shift", lambda *_: False)
    exact = gpkit.validate(**options).table("predictions").predicted
    assert_allclose(shifted, exact, atol=1e-4 * exact.std())
