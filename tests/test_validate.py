import re

import numpy as np
import pandas as pd
import pytest
import reference
from herds import make_herd, write_bed
from numpy.testing import assert_allclose

import gpkit
from gpkit.data.dates import day_numbers

SCHEMES = {
    "kfold": {"kfold": 3, "repeats": 2},
    "groups": {"kfold": 3, "group": "pen"},
    "folds": {"folds": "hatch"},
    "holdout": {"holdout": "year=2003"},
    "combinations": {"holdout": "born>=2003-01-01", "training": "combinations"},
    "loo": {"loo": True},
}


@pytest.fixture
def flock(tmp_path):
    herd = make_herd(tmp_path, 150, 80, seed=2)
    herd.table["year"] = 2001 + herd.table.index % 4
    herd.table["born"] = [f"{13 + row % 9}/03/{year}" for row, year in enumerate(herd.table.year)]
    return herd


def validate(herd, frame=None, **options):
    return gpkit.validate(**herd.options(frame, **{"out": "check", "bootstrap": 200} | options))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_held_out_record_never_reaches_its_prediction(flock, scheme):
    options = SCHEMES[scheme] | {
        "population": "line",
        "trait": "y,z",
        "covariate": "age",
        "model": "gblup,rbf",
    }
    if scheme == "loo":
        stored = gpkit.fit(**flock.options(population="line", trait="y,z", covariate="age", model="rbf"))
        options |= {"variances": stored.files[".variances.tsv"]}
    elif scheme == "combinations":
        options |= {"model": "gblup,mtgblup"}
    before = validate(flock, **options).table("predictions")
    flock.table.loc[2, ["y", "z"]] += 9
    after = validate(flock, **options).table("predictions")
    own = before.id == "a2"
    assert own.any()
    assert_allclose(after.predicted[own], before.predicted[own], atol=1e-6)
    assert (after.observed[own] > before.observed[own] + 8).all()


@pytest.mark.parametrize(
    "options",
    [
        {"fixed": "hatch", "random": "pen", "weights": "weight"},
        {"model": "mtgblup", "trait": "y,z"},
        {"model": "mtgblup", "population": "line"},
        {"model": "poly", "polygenic": "family"},
        {"random": "id"},
    ],
)
def test_leave_one_out_equals_fitting_without_the_animal(flock, options):
    frame = flock.table
    if options.get("random") == "id":
        frame = pd.concat([frame, frame[::2].assign(y=frame.y[::2] + np.sin(np.arange(75)))])
    options = options | {"pedigree": flock.pedigree()}
    stored = gpkit.fit(**flock.options(frame, **options)).files[".variances.tsv"]
    predictions = validate(flock, frame, loo=True, **options).table("predictions")
    for animal in ("a0", "a7"):
        without = frame.assign(**{trait: frame[trait].mask(frame.id == animal) for trait in "yz"})
        refit = gpkit.fit(**flock.options(without, out="refit", variances=stored, **options)).table("gebv")
        assert_allclose(
            predictions[predictions.id == animal].predicted, refit[refit.id == animal].gebv, atol=1e-4
        )


def test_a_holdout_equals_a_fit_to_the_earlier_records_and_has_lr_statistics(flock):
    result, table = (
        validate(flock, holdout="year=2003", fixed="hatch", truth="true", no_groups=True),
        flock.table,
    )
    partial = gpkit.fit(**flock.options(table.assign(y=table.y.where(table.year < 2003)), fixed="hatch"))
    frame, stored = table.assign(y=table.y.where(table.year <= 2003)), partial.files[".variances.tsv"]
    whole = gpkit.fit(**flock.options(frame, out="whole", fixed="hatch", variances=stored)).table("gebv")
    everything = gpkit.fit(**flock.options(out="all", fixed="hatch"))
    held = (table.year == 2003) & table.y.notna()
    p, w, effects = partial.table("gebv").gebv[held], whole.gebv[held], everything.table("fixed").estimate
    observed = (table.y - effects[0] - effects[table.hatch].to_numpy())[held]
    among = partial.table("variances").estimate[0] * reference.scale(
        reference.relationship(flock.counts)[np.ix_(held, held)]
    )
    expected = {
        "n": held.sum(),
        "correlation": p.corr(observed),
        "accuracy": p.corr(observed) / np.sqrt(everything.summary["fits"][0]["h2"]),
        "slope": p.cov(observed) / p.var(),
        "truth_correlation": p.corr(table.true[held]),
        "lr_bias": p.mean() - w.mean(),
        "lr_dispersion": p.cov(w) / p.var(),
        "lr_ratio": p.corr(w),
        "lr_accuracy": np.sqrt(p.cov(w, ddof=0) / among),
    }
    assert_allclose(
        result.table("metrics").iloc[0][list(expected)].astype(float), list(expected.values()), atol=1e-5
    )


def test_metrics_are_means_over_cells_and_the_bootstrap_is_paired(flock):
    result = validate(
        flock, kfold=2, population="line", model="gblup,ridge,poly", bootstrap=4000, no_groups=True
    )
    predictions, means = (
        result.table("predictions"),
        result.table("metrics").query("fold == 'mean' and population == 'all'"),
    )
    cells = [
        own.pivot(index=["id", "observed"], columns="model", values="predicted").reset_index()
        for _, own in predictions.groupby(["population", "fold"])
    ]
    assert_allclose(
        means.correlation,
        [np.mean([own[model].corr(own.observed) for own in cells]) for model in means.model],
        atol=1e-6,
    )
    rng, slopes, gaps = np.random.default_rng(0), 0, 0
    for cell in cells:
        y, first, second = (
            own - own.mean(axis=1, keepdims=True)
            for own in cell[["observed", "gblup", "poly"]]
            .to_numpy()
            .T[:, rng.integers(len(cell), size=(4000, len(cell)))]
        )
        slopes = slopes + (y * first).sum(axis=1) / (first**2).sum(axis=1) / 4
        r = [
            (y * own).sum(axis=1) / np.linalg.norm(y, axis=1) / np.linalg.norm(own, axis=1)
            for own in (first, second)
        ]
        gaps = gaps + (r[0] - r[1]) / 4
    assert means.slope_se.iloc[0] == pytest.approx(slopes.std(), rel=0.06)
    pairs = result.table("comparison").query("population == 'all'").set_index(["model1", "model2"])
    assert_allclose(
        pairs.loc["gblup", "poly"][["lower", "upper"]].astype(float),
        gaps.mean() + np.sqrt(2) * (np.percentile(gaps, [2.5, 97.5]) - gaps.mean()),  # folds share records
        atol=0.2 * gaps.std(),
    )
    assert not pairs.differs["gblup", "ridge"]
    judgement = "more than noise" if pairs.differs["gblup", "poly"] else "within noise"
    assert re.search(f"poly did best.*{judgement}", result.summary["validation"]["verdicts"]["y"])


def test_criteria_use_the_trace_of_the_smoother(flock):
    frame, row = flock.table.dropna(subset="y"), validate(flock, fixed="hatch").table("criteria").iloc[0]
    y, x, n = frame.y.to_numpy(), reference.design(frame, ["hatch"]), len(frame)
    components = [reference.relationship(flock.counts)[:n, :n], np.eye(n)]
    best = reference.reml(y, x, components)
    rest = best[1] * reference.projection(x, np.tensordot(best, components, 1))
    squares, df = np.square(rest @ y).sum(), n - np.trace(rest)
    expected = [
        df,
        n * squares / (n - df) ** 2,
        np.log(squares / n) + 1 + 2 * (df + 1) / (n - df - 2),
        best[1],
    ]
    assert_allclose(
        row[["effective_df", "gcv", "aicc", "residual_variance"]].astype(float), expected, rtol=1e-4
    )


def test_folds_keep_groups_together_and_ignore_the_order_of_rows(flock):
    first = validate(flock, kfold=4, group="pen").table("predictions")
    assert first.merge(flock.table, on="id").groupby("pen").fold.nunique().max() == 1
    write_bed(flock.folder / "herd", flock.counts[::-1], flock.ids[::-1])
    second = validate(flock, flock.table.sample(frac=1, random_state=0), kfold=4, group="pen").table(
        "predictions"
    )
    pd.testing.assert_frame_equal(first, second, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": "year=1999"}, "selects no individual.*2001, 2002"),
        ({"holdout": "year>=2001"}, "leaves no record to train on"),
        ({"holdout": "year=2001"}, "leaves no record to train on"),
        ({"holdout": "pen>=p3"}, "needs numbers or dates"),
        ({"holdout": "year"}, "COLUMN=VALUE"),
        ({"kfold": 3, "loo": True}, "not both"),
        ({"kfold": 20, "group": "pen"}, "there are 9"),
        ({"population": "line", "training": "L1+L9"}, "no recorded individual is in 'l9'"),
    ],
)
def test_refusals(flock, options, message):
    with pytest.raises(gpkit.InputError, match=message):
        validate(flock, **options)


def test_small_lines_and_constant_predictions_are_explained(flock):
    flock.table.loc[[0, 1, 2, 6], "line"] = "tiny"
    result = validate(
        flock,
        holdout="year=2003",
        population="line",
        training="tiny,all",
        model="gblup,independent",
        no_groups=True,
    )
    notes = result.table("metrics").query("fold == 'holdout'").set_index(["model", "training", "population"])
    assert ((notes.correlation.fillna(0) == 0) == notes.note.notna()).all()
    assert notes.note["gblup", "L1+L2+tiny", "tiny"] == "under 5 individuals"
    assert notes.note["independent", "L1+L2+tiny", "L1"] == "with constant predictions, which count as 0"
    assert "too few" in notes.note["gblup", "tiny", "L1"]


def test_dates():
    spellings = [
        "2024-03-01",
        "2024/3/1 12:30",
        "1.3.2024",
        "1 Mar 2024",
        "March 1, 2024",
        "01-Mar-24",
        "20240301",
    ]
    assert len({*day_numbers(spellings, "")} - {None}) == 1 == len(set(day_numbers(spellings, "")))
    assert (
        np.diff(day_numbers(["3/1/2024", "3/13/2024"], ""))
        == np.diff(day_numbers(["1/3/24", "13/3/24"], ""))
        == 12
    )
    with pytest.raises(gpkit.InputError, match="day or the month"):
        day_numbers(["3/1/2024", "4/1/2024"], "")


def test_a_fixed_factor_that_holds_the_families_is_named(tmp_path):
    herd = make_herd(tmp_path, animals=240)
    for factor, warned in (("sire:dam", True), ("hatch", False)):
        result = gpkit.validate(**herd.options(fixed=factor, no_groups=True, kfold=2, bootstrap=100))
        assert ("flatters" in result.summary["validation"]["verdicts"]["y"]) == warned


def test_groups_may_come_from_the_pedigree(herd):
    frame, options = herd.table.drop(columns="sire"), {"group": "sire", "kfold": 2, "bootstrap": 100}
    folds = gpkit.validate(**herd.options(frame, pedigree=herd.pedigree(), **options)).table("predictions")
    assert (folds.merge(herd.table, on="id").groupby("sire").fold.nunique() == 1).all()


def test_a_holdout_says_that_earlier_records_of_its_individuals_are_lost(flock):
    table = flock.table.dropna(subset="y")
    earlier = table.assign(year=2002, y=table.y + np.random.default_rng(0).normal(size=len(table)))
    options = flock.options(pd.concat([table, earlier]), holdout="year=2003", random="id", bootstrap=100)
    held = (table.year == 2003).sum()
    assert (
        f"so {held} of the {held} lose other records" in gpkit.validate(**options).files[".log"].read_text()
    )
