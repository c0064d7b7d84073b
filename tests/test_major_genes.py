"""A marker as a fixed effect counts in the breeding values."""

import numpy as np
import pytest
import reference
from flocks import make_flock
from herds import make_herd, write_bed
from numpy.testing import assert_allclose

import gpkit

VALUES = ["gebv", "reliability"]


@pytest.fixture
def herd(tmp_path):
    herd = make_herd(tmp_path, animals=150, missing=0)
    table, gene = herd.table, herd.counts[:, 7]
    herd.table = table.assign(y=table.y + 4 * gene, true=table.true + 4 * gene, test=2 - gene)
    return herd


def dense_values(result, frame, counts, k, recorded):
    """The values at the fit's variances, and the rest's error variances and variances."""
    genetic, residual = result.table("variances").estimate
    y, x = frame.y.to_numpy()[recorded], np.column_stack([np.ones(len(k)), counts])[recorded]
    v = genetic * k[np.ix_(recorded, recorded)] + residual * np.eye(len(y))
    rest, explained = reference.blup(y, x, v, genetic * k[:, recorded], 1)
    (_, effect), (_, error) = reference.fixed_effects(y, x, v)
    variance = genetic * k.diagonal()
    pev = variance - explained + (counts * error) ** 2
    return rest + effect * counts, 1 - pev / (variance + np.var(effect * counts))


@pytest.mark.parametrize("solver", ["eigen", "cholesky"])
def test_the_effect_counts_in_the_values_and_their_reliabilities(herd, solver):
    result = gpkit.fit(**herd.options(covariate="m7", solver=solver))
    counts, recorded = herd.counts[:, 7] - herd.counts[:, 7].mean(), np.flatnonzero(herd.table.y.notna())
    expected = dense_values(result, herd.table, counts, reference.relationship(herd.counts), recorded)
    assert_allclose(result.table("gebv")[VALUES].T, expected, atol=1e-5)
    assert "marker(m7)" in result.summary["fits"][0]["formula"]
    assert result.summary["fits"][0]["h2"] == pytest.approx(
        gpkit.fit(**herd.options()).summary["fits"][0]["h2"], abs=0.1
    )


@pytest.mark.parametrize(
    "further",
    [
        {},
        {"population": "line"},
        {"kind": "standardized"},
        {"solver": "matrix-free"},
        {"environment": "hatch"},
    ],
    ids=str,
)
def test_predict_and_the_marker_effects_give_the_same_values(herd, further):
    result = gpkit.fit(**herd.options(covariate="m7", **further))
    new = gpkit.predict(result, geno=herd.geno, animals=herd.pheno(), out=herd.folder / "new").table("gebv")
    young = herd.table.y.isna()
    assert_allclose(new[young][VALUES], result.table("gebv")[young][VALUES], atol=2e-5)
    if "population" not in further:
        scores = herd.counts @ result.table("effects").query("trait == 'y'").effect
        assert_allclose(scores - scores.mean(), new.gebv, atol=1e-4)
    assert new.gebv[young].corr(herd.table.true[young]) > 0.8


def test_a_column_of_the_other_alleles_counts_is_recognised(herd):
    by_name = gpkit.fit(**herd.options(formula="y ~ marker(m7) + (1 | genomic(id))")).table("gebv")
    assert_allclose(gpkit.fit(**herd.options(covariate="test")).table("gebv")[VALUES], by_name[VALUES])


@pytest.mark.parametrize("column", ["carrier", "parity"])
def test_other_small_numbers_stay_corrections(herd, column):
    frame = herd.table.assign(carrier=1 * (herd.counts[:, 7] > 0), parity=herd.table.hatch - 1)
    assert (
        f"linear({column})"
        in gpkit.fit(**herd.options(frame, covariate=column)).summary["fits"][0]["formula"]
    )


def test_an_empty_column_with_a_markers_name_is_explained(herd):
    with pytest.raises(gpkit.InputError, match="m7"):
        gpkit.fit(**herd.options(herd.table.assign(m7=np.nan), covariate="m7"))


def test_validation_credits_the_gene(herd):
    def correlation(**options):
        metrics = gpkit.validate(**herd.options(bootstrap=100, truth="true", **options)).table("metrics")
        return metrics.query("fold == 'mean'")[["correlation", "truth_correlation"]].iloc[0]

    assert (correlation(covariate="test") > correlation() + np.array([0, 0.05])).all()
    with pytest.raises(gpkit.InputError, match="--loo has no closed form with a marker"):
        correlation(covariate="test", loo=True)


def test_single_step_carries_the_count_to_relatives(tmp_path):
    flock = make_flock(tmp_path)
    result, genotyped = gpkit.fit(**flock.options(covariate="m3")), flock.genotyped
    a, known = flock.relationship("pblup"), flock.counts[genotyped, 3]
    counts = a[:, genotyped] @ np.linalg.solve(a[np.ix_(genotyped, genotyped)], known - known.mean())
    recorded = np.flatnonzero(flock.table.y.notna())
    expected = dense_values(result, flock.table, counts, flock.relationship("ssgblup"), recorded)[0]
    assert_allclose(flock.in_order(result.table("gebv")).gebv, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariate": "agee"}, "'agee' is no column of .*, and no marker.*age"),
        ({"formula": "y ~ hatch:marker(m7) + (1 | genomic(id))"}, "takes no interaction"),
    ],
)
def test_mistakes_are_named(herd, options, message):
    with pytest.raises(gpkit.InputError, match=message):
        gpkit.fit(**herd.options(**options))


def test_a_candidate_without_the_genes_call_is_less_reliable(herd):
    result = gpkit.fit(**herd.options(covariate="m7"))
    counts = np.where(np.arange(herd.counts.shape[1]) == 7, np.nan, herd.counts)
    whole, without = (
        gpkit.predict(result, geno=geno, out=herd.folder / geno.stem / "new").table("gebv")[
            herd.table.y.isna()
        ]
        for geno in (herd.geno, write_bed(herd.folder / "lacking", counts, herd.ids))
    )
    gene = result.table("fixed").estimate.iloc[-1] ** 2 * herd.counts[:, 7].var()
    assert (without.se**2 - whole.se**2).mean() == pytest.approx(gene, rel=0.1)


def test_a_gene_test_stands_in_for_missing_calls(herd):
    complete = gpkit.fit(**herd.options(covariate="test")).table("gebv")
    herd.counts[::5, 7] = np.nan
    write_bed(herd.folder / "herd", herd.counts, herd.ids)
    result = gpkit.fit(**herd.options(covariate="test"))
    assert "marker(m7)" in result.summary["fits"][0]["formula"]
    assert result.table("gebv").gebv.corr(complete.gebv) > 0.999


def test_single_step_uses_the_gene_tests_of_ungenotyped_animals(tmp_path):
    flock = make_flock(tmp_path)
    gene = flock.counts[:, 3]
    frame = flock.table.assign(test=2 - gene, y=flock.table.y + 3 * gene)
    result, recorded = gpkit.fit(**flock.options(frame, covariate="test")), np.flatnonzero(frame.y.notna())
    counts = gene - gene[flock.genotyped].mean()
    expected = dense_values(result, frame, counts, flock.relationship("ssgblup"), recorded)[0]
    assert_allclose(flock.in_order(result.table("gebv")).gebv, expected, atol=1e-4)


def test_a_line_that_is_fixed_for_the_gene_gains_no_reliability_from_it(herd):
    fixed = (herd.table.line == "L1").to_numpy()
    herd.counts[fixed, 7] = 0
    write_bed(herd.folder / "herd", herd.counts, herd.ids)
    frame = herd.table.assign(y=herd.table.z + 6 * herd.counts[:, 7])
    result = gpkit.fit(**herd.options(frame, covariate="m7", population="line"))
    table, variance = result.table("gebv"), result.table("variances").estimate[0]
    of_rest = variance * reference.relationship(herd.counts, herd.table.line).diagonal()
    assert_allclose(table.reliability[fixed], (1 - table.se**2 / of_rest)[fixed], atol=1e-4)
