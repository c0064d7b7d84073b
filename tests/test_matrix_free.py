"""The matrix-free solver against the dense definitions, and against the exact solver's tables."""

import json

import numpy as np
import pandas as pd
import pytest
import reference
from flocks import make_flock
from herds import make_herd, write_bed
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpkit
from gpkit.numerics import vector_products
from gpkit.numerics.coded import Coded
from gpkit.numerics.conjugate import conjugate_gradients, log_forms
from gpkit.numerics.dosages import Dosages
from gpkit.numerics.packed import MISSING, Calls
from gpkit.numerics.vector_products import Shard, Sharded
from gpkit.runtime import budget
from gpkit.solvers.matrix_free import fitting, likelihood, preconditioner, solver, workspace


@pytest.fixture(scope="module")
def herd(tmp_path_factory):
    return make_herd(tmp_path_factory.mktemp("herd"), animals=500, markers=300)


def both(options, command=gpkit.fit, solvers=("exact", "matrix-free")):
    return [command(**options | {"solver": name, "out": f"{options['out']}-{name}"}) for name in solvers]


def assert_same_values(exact, free, name="gebv", reliability=0.02):
    ours, theirs = free.table(name), exact.table(name)
    assert list(ours.id) == list(theirs.id)
    assert_allclose(ours.gebv, theirs.gebv, atol=2e-4 * theirs.gebv.std())
    assert (ours.reliability - theirs.reliability).abs().mean() < reliability


@given(st.integers(1, 70), st.integers(1, 130), st.integers(1, 35), st.booleans(), st.integers(0, 99))
def test_products_equal_the_dense_ones(animals, markers, width, valued, seed):
    rng = np.random.default_rng(seed)
    counts, group = rng.integers(4, size=(markers, animals)), rng.integers(3, size=animals)
    fill, centre = rng.random((2, 3, markers))
    values = rng.normal(size=(markers, 3)) if valued else np.tile([0.0, 1, 2], (markers, 1))
    w = (
        np.where(counts == MISSING, fill[group].T, np.take_along_axis(values, counts % 3, 1)).T
        - centre[group]
    )
    chosen = rng.permutation(animals)[: animals // 2 + 1]
    coded = Coded(Calls.from_counts(counts), group, fill, centre, values if valued else None)
    vectors = rng.normal(size=(len(chosen), width))
    expected = w[chosen] @ w[chosen].T @ vectors
    for by_tables in (True, False):
        found = Shard(coded, chosen, by_tables).square_times(vectors)
        assert_allclose(found, expected, atol=(1e-12 if width <= 8 else 1e-5) * np.abs(expected).max())
        sums = coded.select(chosen).dense() @ vectors
        assert_allclose(Shard(coded, chosen, by_tables).sums(vectors), sums, atol=1e-5 * np.abs(sums).max())
        values = Shard(coded, chosen, by_tables).values(sums)
        assert_allclose(values, expected, atol=1e-5 * np.abs(expected).max())


def test_products_with_a_large_sketch(monkeypatch):
    monkeypatch.setattr(workspace, "THIN_ENTRIES", 0)
    rng = np.random.default_rng(0)
    features, vectors = rng.normal(size=(601, 37)).astype(np.float32), rng.normal(size=(601, 5))
    sketch = workspace.Sketch(np.arange(601), features, np.ones(601))
    assert_allclose(sketch.sums(vectors), features.T @ vectors, atol=1e-4)
    assert_allclose(sketch.values(vectors[:37]), features @ vectors[:37], atol=1e-4)


def test_products_of_dosages_and_of_several_chunks(monkeypatch):
    monkeypatch.setattr(vector_products, "SUMMED_MARKERS", 48)
    rng = np.random.default_rng(0)
    dosages, centre = rng.uniform(0, 2, (200, 30)).astype(np.float32), np.ones((1, 200))
    vectors, group = rng.normal(size=(30, 3)), np.zeros(30, int)
    found = Sharded(Coded(Dosages(dosages, 30), group, centre, centre), np.arange(30)).times(vectors)
    assert_allclose(found, (dosages - 1.0).T @ ((dosages - 1.0) @ vectors), atol=1e-4)
    counts = np.rint(dosages).astype(int)
    found = Shard(Coded(Calls.from_counts(counts), group, centre, centre), np.arange(30), True).square_times(
        vectors
    )
    assert_allclose(found, (counts - 1).T @ (counts - 1) @ vectors, atol=1e-10)


@pytest.mark.parametrize("width", [1, 5, 20])
def test_products_are_the_same_on_any_number_of_threads(monkeypatch, width):
    """The tiles of the animals cut through the groups, and the markers fill several chunks."""
    monkeypatch.setattr(vector_products, "LEAST_TILE", 1)
    rng = np.random.default_rng(0)
    counts, group, centre = rng.integers(3, size=(4100, 50)), rng.integers(3, size=50), rng.random((3, 4100))
    shard = Shard(Coded(Calls.from_counts(counts), group, centre, centre), np.arange(50), True)
    vectors, w, found = rng.normal(size=(50, width)), counts.T - centre[group], []
    for threads in (1, 7):
        with budget.limited_to(threads, None):
            found.append(shard.square_times(vectors))
    assert (found[0] == found[1]).all()
    assert_allclose(found[0], w @ w.T @ vectors, atol=1e-5 * np.abs(found[0]).max())


def test_the_start_by_moments_is_near_the_estimates(herd, monkeypatch):
    starts = []

    def recording(projection, start, *further):
        found = likelihood.estimated(projection, start, *further)
        starts.append((start - found.outcome.estimates) / np.sqrt(found.outcome.covariance.diagonal()))
        return found

    monkeypatch.setattr(fitting, "estimated", recording)
    monkeypatch.setattr(fitting, "first_guess", lambda model: np.array([0.05, 0.2]))
    gpkit.fit(**herd.options(solver="matrix-free"))
    assert np.abs(starts).max() < 1.5


def test_conjugate_gradients_give_the_quadrature_of_the_logarithm():
    rng, steps = np.random.default_rng(0), []
    values, scale, z = rng.uniform(1, 30, (40, 1)), rng.uniform(0.5, 2, (40, 1)), rng.normal(size=(40, 2))
    conjugate_gradients(lambda own: values * own, z, lambda own: own / scale, 1e-6, steps)
    assert_allclose(
        [log_forms(steps, 0), log_forms(steps, 1)], (z**2 / scale * np.log(values / scale)).sum(axis=0)
    )


def test_values_and_effects_equal_the_definitions(herd, either_kernel):
    result = gpkit.fit(**herd.options(fixed="hatch", covariate="age", random="pen", solver="matrix-free"))
    frame, k = herd.table.dropna(), reference.relationship(herd.counts)
    own, (fit,) = herd.places(frame), result.summary["fits"]
    x, pens, v = reference.design(frame, ["hatch"], ["age"]), reference.dummies(frame.pen), fit["variances"]
    covariance = (
        v["genetic"] * k[np.ix_(own, own)] + v["pen"] * pens @ pens.T + v["residual"] * np.eye(len(own))
    )
    y = frame.y.to_numpy()
    gebv, reliability = reference.blup(
        y, x, covariance, v["genetic"] * k[:, own], v["genetic"] * k.diagonal()
    )
    table = result.table("gebv")
    assert_allclose(table.gebv, gebv, atol=2e-4)
    assert np.abs(table.reliability - reliability).mean() < 0.02
    assert set(table.reliability_method) == {"approximate"}
    estimates, errors = reference.fixed_effects(y, x, covariance)
    fixed = result.table("fixed").dropna(subset="se")
    assert_allclose(fixed.estimate, estimates, atol=1e-3)
    assert_allclose(fixed.se, errors, rtol=1e-3)
    error = fit["matrix_free"]["minus2logl_monte_carlo_error"]
    assert abs(fit["minus2logl"] - reference.minus2logl(y, x, covariance)) < 4 * error < 4


CASES = {
    "plain": {},
    "factors": {"fixed": "hatch", "random": "pen", "weights": "weight", "population": "line"},
    "standardized": {"kind": "standardized", "model": "ridge"},
    "known errors": {"error_variance": "weight", "polygenic": "none"},
    "joint": {"trait": "y,z", "joint": True, "fixed": "line"},
    "by line": {"model": "mtgblup", "population": "line"},
}


def assert_agreement(options, name="gebv"):
    """The variances differ by their Monte Carlo error, so the values are compared at the same ones."""
    exact, free = both(options)
    ours, theirs = free.table("variances"), exact.table("variances")
    assert ((ours.estimate - theirs.estimate).abs() < 0.25 * theirs.se).all()
    assert_allclose(ours.se, theirs.se, rtol=0.25)
    at_given = gpkit.fit(**options, solver="matrix-free", variances=exact.files[".variances.tsv"])
    assert_same_values(exact, at_given, name)
    assert_allclose(at_given.table("effects").effect, exact.table("effects").effect, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_reml_and_given_variances_agree_with_the_exact_solver(herd, case):
    assert_agreement(herd.options(out=case, **CASES[case]), "levels" if case == "by line" else "gebv")


def test_the_monte_carlo_error_is_the_spread_over_seeds(herd):
    fits = [
        gpkit.fit(**herd.options(solver="matrix-free", seed=seed)).summary["fits"][0] for seed in range(12)
    ]
    exact = gpkit.fit(**herd.options()).summary["fits"][0]
    reported = np.mean([own["matrix_free"]["h2_monte_carlo_error"]["y"] for own in fits])
    found = np.sqrt(np.mean([(own["h2"] - exact["h2"]) ** 2 for own in fits]))
    assert 0.5 < found / reported < 2 and found < 0.005


def test_repeated_records_and_many_groups(herd):
    rng = np.random.default_rng(1)
    frame = pd.concat([herd.table.dropna()] * 3).sample(frac=0.8, random_state=1)
    frame = frame.assign(y=frame.y + rng.normal(0, 1, len(frame)), day=rng.integers(450, size=len(frame)))
    options = herd.options(frame, out="repeated", random="id", fixed="day")
    exact = gpkit.fit(**options | {"out": herd.folder / "first"})
    assert_same_values(*both(options | {"variances": exact.files[".variances.tsv"]}), reliability=0.03)


def test_a_crossed_factor_may_be_left_out_of_the_preconditioner(herd, monkeypatch):
    monkeypatch.setattr(preconditioner, "MOST_CROSSED", 0)
    rng = np.random.default_rng(0)
    litter = rng.integers(200, size=len(herd.table))
    frame = herd.table.assign(litter=litter, y=herd.table.y + rng.normal(0, 0.7, 200)[litter])
    assert_agreement(herd.options(frame, out="crossed", fixed="hatch", random="litter"))


def test_a_breakdown_of_the_iteration_is_not_a_solution():
    for broken in (np.negative, lambda vectors: vectors * np.nan):
        with pytest.raises(np.linalg.LinAlgError):
            conjugate_gradients(lambda vectors: vectors, np.ones((3, 1)), broken, 1e-5)


def test_a_trait_of_noise_ends_on_the_boundary(herd):
    k = reference.relationship(herd.counts)
    noise = np.linalg.solve(k + np.eye(len(k)), np.random.default_rng(0).normal(size=len(k)))
    result = gpkit.fit(**herd.options(herd.table.assign(y=noise), solver="matrix-free"))
    assert result.summary["fits"][0]["status"] == "boundary"
    assert not result.table("gebv")[["gebv", "reliability"]].to_numpy().any()


def test_a_trait_without_noise(herd):
    exact, free = (own.table("gebv") for own in both(herd.options(trait="true", out="pure")))
    assert_allclose(free.gebv, exact.gebv, atol=0.01 * exact.gebv.std())
    assert (free.reliability - exact.reliability).abs().mean() < 0.02


def test_two_traits_that_are_one_genetically(herd):
    noise = np.random.default_rng(3).normal(0, 1.5, (2, len(herd.table)))
    frame = herd.table.assign(y=herd.table.true + noise[0], z=herd.table.true + noise[1])
    assert_agreement(herd.options(frame, trait="y,z", joint=True, out="one"))


def test_candidates_of_a_herd_in_which_all_have_records(herd, monkeypatch):
    monkeypatch.setattr(solver, "CORE_SIZES", (60,))
    frame = herd.table[:400].dropna(subset="y")
    (keep := herd.folder / "recorded.txt").write_text("\n".join(frame.id))
    exact, free = (
        gpkit.predict(own.files[".model"], geno=herd.geno, out=herd.folder / "young").table("gebv")[400:]
        for own in both(herd.options(frame, keep=keep, out="all"))
    )
    assert abs((free.reliability - exact.reliability).mean()) < 0.02


def test_dosages(herd):
    blur = np.random.default_rng(0).uniform(0, 0.3, herd.counts.shape)
    table = pd.DataFrame(herd.counts * (1 - blur) + blur, pd.Index(herd.ids, name="id")).add_prefix("m")
    table.round(3).to_csv(herd.folder / "dosages.csv", na_rep="NA")
    options = herd.options(geno=herd.folder / "dosages.csv", out="dosages")
    assert_same_values(*both(options | {"variances": gpkit.fit(**options).files[".variances.tsv"]}))


def test_a_line_without_records_gets_no_borrowed_reliability(herd):
    frame = herd.table[herd.table.line == "L1"]
    exact, free = (own.table("gebv") for own in both(herd.options(frame, out="one")))
    other = (herd.table.line == "L2").to_numpy()
    assert abs((free.reliability - exact.reliability)[other].mean()) < 0.02


@pytest.mark.parametrize("case", ["plain", "joint", "by line"])
def test_predict_gives_candidates_what_the_fit_gave_them(herd, case):
    fitted = gpkit.fit(**herd.options(solver="matrix-free", **CASES[case]))
    found = gpkit.predict(
        fitted.files[".model"], geno=herd.geno, animals=herd.pheno(), out=herd.folder / "new"
    )
    ours, theirs = found.table("gebv"), fitted.table("gebv")
    assert_allclose(ours.gebv, theirs.gebv, atol=1e-5)
    assert_allclose(ours.reliability[ours.records == 0], theirs.reliability[ours.records == 0], atol=1e-4)
    assert set(ours.reliability_method) == {"approximate"}


def test_validation(herd):
    exact, free = both(herd.options(out="check", kfold=3, bootstrap=100, fixed="line"), gpkit.validate)
    ours, theirs = free.table("predictions"), exact.table("predictions")
    assert_allclose(ours.predicted, theirs.predicted, atol=0.03 * theirs.predicted.std())
    assert free.summary["plan"][0]["solver"] == "matrix-free"


def test_validation_across_lines_at_given_variances(herd):
    options = herd.options(out="lines", model="mtgblup", population="line")
    options |= {"variances": gpkit.fit(**options).files[".variances.tsv"], "bootstrap": 100}
    runs = both(options | {"holdout": "hatch=3", "training": "combinations"}, gpkit.validate)
    theirs, ours = (own.table("predictions").predicted for own in runs)
    assert_allclose(ours, theirs, atol=2e-4 * theirs.std())


@pytest.mark.parametrize(
    "further", [{}, {"population": "line", "by_population": True}, {"trait": "y,z", "joint": True}]
)
def test_single_step(tmp_path, further):
    flock = make_flock(tmp_path, each=90, crossing=not further)
    options = flock.options(model="ssgblup", pedigree=flock.pedigree(), fixed="hatch", **further)
    variances = gpkit.fit(**options).files[".variances.tsv"]
    # Both of these approximate the pedigree's reliabilities.
    exact, free = both(options | {"variances": variances}, solvers=("iteration", "matrix-free"))
    assert_same_values(exact, free)
    pd.testing.assert_frame_equal(*(pd.DataFrame(own.summary["agreement"]) for own in (exact, free)))
    given = {"geno": flock.geno, "animals": flock.pheno(), "no_qc": True, "out": tmp_path / "new"}
    ours, theirs = (gpkit.predict(own.files[".model"], **given).table("gebv") for own in (free, exact))
    assert_allclose(ours.gebv, theirs.gebv, atol=1e-3 * theirs.gebv.std())
    assert -0.15 < (ours.reliability - theirs.reliability).mean() < 0  # their own records are left out


@pytest.mark.parametrize(
    "case", ["few genotyped", "genotyped without records", "closed lines", "unknown parents", "two traits"]
)
def test_single_step_reml_agrees_within_its_stated_error(tmp_path, case):
    flock = make_flock(tmp_path, *((20, 16) if case == "closed lines" else (80, 4)))
    frame, further = flock.table.copy(), {}
    if case == "few genotyped":
        write_bed(tmp_path / "herd", flock.counts[flock.genotyped[::20]], flock.ids[flock.genotyped[::20]])
    elif case == "genotyped without records":
        frame.loc[flock.genotyped, "y"] = np.nan
    elif case == "unknown parents":
        further = {"unknown_parents": "born"}
    elif case == "two traits":
        further = {"trait": "y,z", "joint": True}
    exact, free = both(flock.options(frame, fixed="hatch", random="pen", **further))
    ours, theirs = free.table("variances"), exact.table("variances")
    assert ((ours.estimate - theirs.estimate).abs() <= 0.3 * theirs.se)[~theirs.boundary].all()
    ours, theirs = (run.table("parameters").query("parameter == 'h2'") for run in (free, exact))
    errors = np.array(list(free.summary["fits"][0]["matrix_free"]["h2_monte_carlo_error"].values()))
    assert ((ours.estimate - theirs.estimate).abs() < 3 * errors).all() and (errors < 0.15 * theirs.se).all()
    assert free.table("gebv").gebv.corr(exact.table("gebv").gebv) > 0.999


@pytest.fixture
def tight(tmp_path):
    """A budget that G does not fit in."""
    herd = make_herd(tmp_path, animals=3500, markers=2000, missing=0)
    return herd, herd.options(memory="340M", trait="y")


def test_the_planner_follows_the_memory(tight, command):
    herd, options = tight
    plans = [
        gpkit.fit(**options | {"memory": own, "dry_run": True}).summary["plan"] for own in ("8G", "340M")
    ]
    chosen = [[own["solver"] for own in plan if own["chosen"]] for plan in plans]
    assert chosen == [["exact"], ["matrix-free"]]
    with pytest.raises(gpkit.InputError, match="may use 260 MB"):
        gpkit.fit(**options | {"memory": "260M", "dry_run": True})
    assert not list(herd.folder.glob("*run*"))
    done = command(
        "fit", "--geno", herd.geno, "--pheno", options["pheno"], "--trait=y", "--memory=340M", "--out=a"
    )
    assert "the matrix-free solver" in done.stderr
    summary = json.loads((herd.folder / "a.summary.json").read_text())
    assert summary["fits"][0]["matrix_free"]["core_animals"] < 1400  # which more memory would allow


def test_single_step_reml_is_planned_without_matrices_where_they_do_not_fit(tight):
    herd, options = tight
    options |= {"model": "ssgblup", "pedigree": herd.pedigree(), "memory": "400M", "dry_run": True}
    assert [row["solver"] for row in gpkit.fit(**options).summary["plan"] if row["chosen"]] == ["matrix-free"]


@pytest.mark.parametrize(
    ("further", "message"),
    [
        ({"model": "rbf"}, "serves only one genomic"),
        ({"dominance": True}, "serves only one genomic"),
        ({"polygenic": "pedigree", "pedigree": True}, "serves only one genomic"),
        ({"solver": "exact"}, r"needs about \d+ MB of memory, and this run may use 340 MB"),
        ({"memory": "260M"}, r"or \d+ MB for the matrix-free solver"),
    ],
)
def test_what_cannot_run_is_refused_with_the_options(tight, further, message):
    herd, options = tight
    further = further | ({"pedigree": herd.pedigree()} if "pedigree" in further else {})
    with pytest.raises(gpkit.InputError, match=f"{message}.*Raise --memory"):
        gpkit.fit(**options | further)


def test_a_dry_run_leaves_earlier_results_alone(herd, command):
    result = gpkit.validate(**herd.options(out="kept", bootstrap=100))
    before = {path: path.read_bytes() for path in result.files.values()}
    flags = "--geno", herd.geno, "--pheno", herd.pheno(), "--trait=y", "--out", result.prefix
    done = command("validate", *flags, "--model=gblup,rbf", "--loo", "--dry-run", "--quiet")
    assert done.returncode == 0 and done.stderr.count("chosen") == 2 and "too large" not in done.stderr
    assert {path: path.read_bytes() for path in before} == before
