"""A model does not use a parent that the genotypes exclude, and qc corrects the pedigree."""

import numpy as np
import pandas as pd
import pytest
from flocks import make_flock
from herds import read_pedigree, write_bed
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from test_qc import make_flock as make_families

import gpkit


def single_step(families, folder, genotyped=slice(None), errors=0.005, **options):
    rng, counts = np.random.default_rng(5), families.counts.copy()
    wrong = rng.random(counts.shape) < errors
    counts[wrong] = (counts[wrong] + rng.integers(1, 3, wrong.sum())) % 3
    families.table.to_csv(table := folder / "flock.csv")
    geno = write_bed(folder / "flock", counts[genotyped], families.table.index[genotyped])
    return gpkit.build_grm(kind="single-step", geno=geno, pedigree=table, out=folder / "h", **options)


def excluded(result):
    rows = result.table("qc")
    return [(row.id, row.value) for row in rows.itertuples() if "excluded by the genotypes" in row.reason]


@pytest.mark.parametrize("model", ["pblup", "ssgblup"])
def test_a_fit_takes_an_excluded_sire_as_unknown(tmp_path, caplog, model):
    flock = make_flock(tmp_path, each=14, markers=600)
    write_bed(tmp_path / "herd", flock.counts, flock.ids)

    def fit(sire, **options):
        flock.table.loc[90, "sire"] = sire
        return gpkit.fit(**flock.options(model=model, **options))

    expected = flock.in_order(fit("0").table("gebv")).gebv
    assert "genotypes exclude" not in caplog.text
    result = fit("a15")
    assert_allclose(flock.in_order(result.table("gebv")).gebv, expected, atol=1e-5)
    assert excluded(result) == [("a90", "a15")]
    assert "a15 as the sire of a90" in caplog.text
    with pytest.raises(gpkit.InputError, match=r"a15 as the sire of a90.*--parent-conflicts unknown"):
        fit("a15", parent_conflicts="stop")
    kept = fit("a15", parent_conflicts="keep")
    assert excluded(kept) == [("a90", "a15")]
    assert np.abs(flock.in_order(kept.table("gebv")).gebv - expected).max() > 1e-4


def test_every_use_of_the_pedigree_tests_the_parents(tmp_path):
    flock = make_flock(tmp_path, each=14, markers=600)
    write_bed(tmp_path / "herd", flock.counts, flock.ids)
    flock.table.loc[90, "sire"] = "a15"
    assert excluded(gpkit.validate(**flock.options(kfold=2, bootstrap=100, out="v"))) == [("a90", "a15")]
    options = {"geno": flock.geno, "pedigree": flock.pedigree(), "animals": flock.pheno(), "no_sexes": True}
    run = gpkit.fit(**flock.options(model="gblup", polygenic="pedigree"))
    assert excluded(run) == [("a90", "a15")]
    plan = gpkit.select(run, candidates="born=3", inbreeding_rate=0.1, out=tmp_path / "plan", **options)
    assert excluded(plan) == [("a90", "a15")]


@pytest.mark.parametrize("selfings", [0, 1, 6])
@pytest.mark.parametrize("with_parents", [False, True])
@pytest.mark.parametrize("markers", [100, 1000])
def test_shuffled_ids_stop_single_step_and_true_ones_do_not(tmp_path, selfings, with_parents, markers):
    families = make_families(markers, selfings)
    genotyped = np.flatnonzero(with_parents | (families.table.sire != "0"))
    assert excluded(single_step(families, tmp_path, genotyped)) == []
    families.counts[genotyped] = np.random.default_rng(0).permutation(families.counts[genotyped])
    with pytest.raises(gpkit.InputError, match=r"contradict .* as a whole.*--parent-conflicts keep"):
        single_step(families, tmp_path, genotyped)
    assert single_step(families, tmp_path, genotyped, parent_conflicts="keep").summary["agreement"]


def test_ids_that_are_shuffled_within_lines_stop_it_too(tmp_path):
    families = make_families()
    for line in (slice(0, 76), slice(76, None)):
        families.counts[line] = np.random.default_rng(0).permutation(families.counts[line])
    with pytest.raises(gpkit.InputError, match="as a whole"):
        single_step(families, tmp_path)


def test_poor_calls_exclude_only_strangers(tmp_path, caplog):
    families = make_families(3000)
    families.table.loc["A0", "sire"] = "Bs1"
    assert excluded(single_step(families, tmp_path, errors=0.06)) == [("A0", "Bs1")]
    assert "calls may be poor" in caplog.text


def test_animals_sequenced_at_a_low_depth_keep_their_true_parents(tmp_path):
    families, rng = make_families(3000), np.random.default_rng(1)
    families.table.loc["A0", "sire"] = "As1"
    depth = rng.gamma(4, 1.5, len(families.counts)) + 1
    reads = rng.poisson(depth[:, None], families.counts.shape).clip(1)
    counted = rng.binomial(reads, families.counts / 2)
    families.counts[:] = 1 + (counted == reads) - (counted == 0)
    assert excluded(single_step(families, tmp_path, errors=0)) == [("A0", "As1")]


def test_a_numbered_sex_chromosome_excludes_no_sire(tmp_path):
    families = make_families()
    families.counts[families.row("A0"), -100:] = 2 - families.counts[families.row("As0"), -100:]
    assert excluded(single_step(families, tmp_path)) == []


def test_neither_parent_of_an_inbred_line_is_trusted_if_their_cross_fails(tmp_path):
    families = make_families(selfings=6)
    families.table.loc["A0", "sire"] = "As1"
    assert excluded(single_step(families, tmp_path)) == [("A0", "As1"), ("A0", "Ad0")]


def corrected(result):
    rows = result.table("corrected.pedigree").dropna(subset="correction")
    return {row.id: (row.sire, row.dam) for row in rows.itertuples()}


def checked(folder, text, **options):
    (folder / "pedigree.csv").write_text(text)
    return gpkit.qc(pedigree=folder / "pedigree.csv", out=folder / "qc", **options)


@pytest.mark.parametrize(
    ("names", "female", "male", "births"),
    [
        ("sex,born", "F", "M", ("2020", "2024", "2022")),
        ("Gender,Birth Date", "female", "male", ("2020-01-05", "2022-03-02", "2022-03-01")),
        ("SEX,DOB", "2", "1", ("25/01/2020", "01/04/2022", "04/03/2022")),
        ("sex,yob", "ewe", "ram", ("2020.0", "2024.0", "20220301")),
    ],
)
def test_qc_uses_the_pedigrees_sexes_and_births(tmp_path, names, female, male, births):
    rows = f"H1,0,0,{female},{births[0]}\nH2,0,0,{female},{births[1]}\nC1,H1,H2,{male},{births[2]}\n"
    result = checked(tmp_path, f"id,sire,dam,{names}\n{rows}")
    assert result.table("qc")[["id", "reason", "value"]].to_numpy().tolist() == [
        ["C1", "its sire has the other sex", "H1"],
        ["C1", "its dam was born after it", "H2"],
    ]
    assert corrected(result) == {"C1": ("0", "0")}
    assert result.table("corrected.pedigree").iloc[:, 4].tolist() == list(births)
    assert "Corrections to the pedigree" in result.files[".report.html"].read_text()


def test_births_are_joined_across_tables_and_a_year_holds_any_day(tmp_path):
    (tmp_path / "young.csv").write_text("id,birth_date\nc1,2019-12-31\nc2,2020-01-01\n")
    result = checked(
        tmp_path, "id,sire,dam,born\ns,0,0,2020\nc1,s,0,\nc2,s,0,\n", animals=tmp_path / "young.csv"
    )
    assert corrected(result) == {"c1": ("0", "0")}


@pytest.mark.parametrize("births", [("03/04/2020", "02/05/2020"), ("12", "9")])
def test_births_in_doubt_are_not_used(tmp_path, births):
    result = checked(tmp_path, f"id,sire,dam,born\ns,0,0,{births[0]}\nc,s,0,{births[1]}\n")
    assert corrected(result) == {} and "column born" in result.summary["not_checked"][0]


def test_sexes_in_another_coding_change_no_parent(tmp_path):
    rows = "".join(f"s{n},0,0,2\nd{n},0,0,1\nc{n},s{n},d{n},1\n" for n in range(6))
    result = checked(tmp_path, "id,sire,dam,sex\n" + rows)
    assert corrected(result) == {} and "most sires are female" in result.summary["problems"][0]


def test_the_corrected_pedigree_has_no_fault_left(tmp_path):
    rows = ["s,-1,-2,M", "d,0,0,F", "swapped,d,s,", "x,y,d,", "y,x,0,", "me,me,d,", "two,s,d,", "two,x,0,"]
    rows += ['pen,"s,x",d,', "u1,9999,d,", "u2,9999,d,"]
    result = checked(tmp_path, "\n".join(["animal,father,mother,sex", *rows]))
    without_sire = dict.fromkeys(("x", "me", "two", "pen", "u1", "u2"), ("0", "d"))
    assert corrected(result) == {"swapped": ("s", "d"), "y": ("0", "0")} | without_sire
    again = gpkit.qc(pedigree=result.files[".corrected.pedigree.tsv"], out=tmp_path / "again")
    assert again.summary["problems"] == [] and corrected(again) == {}
    assert again.table("corrected.pedigree").iloc[0, :4].tolist() == ["s", "-1", "-2", "M"]


@given(st.lists(st.tuples(st.integers(1, 7), st.integers(0, 7), st.integers(0, 7)), min_size=1, max_size=12))
def test_any_corrected_pedigree_is_read_and_has_no_new_parent(tmp_path, rows):
    text = pd.DataFrame(rows, columns=["id", "sire", "dam"]).to_csv(index=False)
    pedigree = read_pedigree(checked(tmp_path, text).files[".corrected.pedigree.tsv"])
    assert set(pedigree.ids) >= {str(row[0]) for row in rows}
    for animal, pair in zip(pedigree.ids, pedigree.parents_of(pedigree.ids), strict=True):
        for role, parent in enumerate(pair, 1):
            assert parent in {"", *(str(row[role]) for row in rows if str(row[0]) == animal)}


def test_qc_puts_in_the_true_sire_and_a_fit_takes_the_result(tmp_path):
    families = make_families()
    families.table.loc["A0", "sire"] = "As1"
    families.counts[families.row("B3")] = families.counts[families.row("B4")]  # not a fault of its pedigree
    families.table["born"] = np.where(families.table.index == "As2", 2030, 2020)  # but his offspring fit
    result = families.qc(tmp_path)
    assert corrected(result) == {"A0": ("As0", "Ad0"), "B3": ("0", "0")}
    options = {"geno": tmp_path / "flock.bed", "pheno": tmp_path / "flock.csv", "population": "line"}
    pedigree = result.files[".corrected.pedigree.tsv"]
    run = gpkit.fit(model="ssgblup", trait="y", pedigree=pedigree, out=tmp_path / "run", **options)
    assert run.summary["parentage"] == {"tested": 254, "excluded": 0}
