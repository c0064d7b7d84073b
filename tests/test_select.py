"""gpkit select for animals, from files to files."""

import re

import numpy as np
import pandas as pd
import pytest
from herds import ROOT, write_bed

import gpkit
from gpkit.formats.plink import read_bed

HENS = ROOT / "sample_data" / "hens"
ANIMALS, PEDIGREE, GENO = f"{HENS}.animals.tsv", f"{HENS}.pedigree.tsv", f"{HENS}.bed"
TABLE = pd.read_csv(ANIMALS, sep="\t").merge(pd.read_csv(PEDIGREE, sep="\t")).set_index("id")
YOUNG = TABLE[TABLE.generation == 5]


@pytest.fixture
def values():
    table = TABLE.reset_index().rename(columns={"line": "population"})
    columns = {"id_vars": ["id", "population"], "var_name": "trait", "value_name": "gebv"}
    long = table.melt(value_vars=["true_eggs", "true_egg_weight"], **columns)
    return long.assign(trait=long.trait.str.removeprefix("true_"))


@pytest.fixture
def select(tmp_path, values):
    def run(values=values, animals=None, **options):
        values.to_csv(tmp_path / "run.gebv.tsv", sep="\t", index=False)
        (TABLE if animals is None else animals).to_csv(tmp_path / "animals.csv")
        usual = {"index": "eggs=1,egg_weight=-2", "candidates": "generation=5", "out": tmp_path / "plan"}
        return gpkit.select(tmp_path / "run.gebv.tsv", animals=tmp_path / "animals.csv", **usual | options)

    return run


def test_index_base_and_ranks(select):
    ranking = select(base_group="generation>=1,generation<3", index={"eggs": 1, "EGG_weight": -2}).table(
        "ranking"
    )
    index = TABLE.true_eggs - 2 * TABLE.true_egg_weight
    index -= TABLE.line.map(index[TABLE.generation.isin([1, 2])].groupby(TABLE.line).mean())
    assert set(ranking.id) == set(YOUNG.index)
    assert ranking["index"].to_numpy() == pytest.approx(index[ranking.id].to_numpy(), abs=1e-5)
    ranks = index[YOUNG.index].groupby([YOUNG.line, YOUNG.sex]).rank(ascending=False)
    assert ranking["rank"].tolist() == ranks[ranking.id].tolist()


@pytest.mark.parametrize("family", [["sire"], ["sire", "dam"]])
def test_truncation_with_a_limit_on_families(select, family):
    ranking = select(males=2, females=5, max_per_family=2, family=family, pedigree=PEDIGREE).table("ranking")
    best = YOUNG.assign(index=YOUNG.true_eggs - 2 * YOUNG.true_egg_weight).sort_values(
        "index", ascending=False
    )
    best = best.groupby(["line", "sex", *family]).head(2)
    expected = [best[best.sex == sex].groupby("line").head(n).index for sex, n in (("M", 2), ("F", 5))]
    assert set(ranking.id[ranking.selected == "yes"]) == set(np.concatenate(expected))


def relationship(kind, folder, ids):
    options = {"pedigree": PEDIGREE} if kind == "pedigree" else {"geno": GENO, "pedigree": PEDIGREE}
    gpkit.build_grm(**options, kind=kind, animals=ANIMALS, population="line", format="npy", out=folder / "k")
    names = [line.split()[-1] for line in (folder / "k.npy.id").read_text().splitlines()]
    return pd.DataFrame(np.load(folder / "k.npy"), names, names).loc[ids, ids]


@pytest.mark.parametrize("kind", ["pedigree", "single-step"])
def test_a_plan_holds_its_limits(select, tmp_path, kind):
    limits = {"matings": 30, "max_per_sire": 6, "max_per_dam": 2, "max_per_family": 3}
    result = select(pedigree=PEDIGREE, geno=GENO, relationship=kind, inbreeding_rate=0.02, **limits)
    k, parents, matings = (
        relationship(kind, tmp_path, YOUNG.index),
        *map(result.table, ("contributions", "matings")),
    )
    used = pd.concat([matings.groupby(role).matings.sum() for role in ("sire", "dam")])
    assert used.to_dict() == dict(zip(parents.id, parents.matings, strict=True))
    assert (parents.matings <= parents.sex.map({"M": 6, "F": 2})).all()
    assert YOUNG.loc[parents.id].groupby(["sire", "dam", "sex"]).size().max() <= 3
    assert (YOUNG.line[matings.sire].to_numpy() == YOUNG.line[matings.dam].to_numpy()).all()
    assert set(YOUNG.sex[matings.sire]) == {"M"} and set(YOUNG.sex[matings.dam]) == {"F"}
    expected = [k.loc[pair] / 2 for pair in zip(matings.sire, matings.dam, strict=True)]
    assert matings.inbreeding.to_numpy() == pytest.approx(expected, abs=1e-7)
    for plan in result.summary["selection"]["populations"]:
        line = YOUNG[YOUNG.line == plan["population"]]
        within, m = (
            k.loc[line.index, line.index].to_numpy(),
            line.sex.map({"M": 1 / 30, "F": 1 / 120}).to_numpy(),
        )
        c = used.reindex(line.index, fill_value=0).to_numpy() / 60
        rise = c @ within @ c / 2 + m @ m * (m @ np.diag(within) - m @ within @ m) / 4 - m @ within @ m / 2
        assert c.sum() == pytest.approx(1)
        assert plan["rate"] == pytest.approx(rise / (1 - m @ within @ m / 2))
        assert plan["rate"] <= 0.02 + 1e-8 and plan["gain"] <= plan["optimum_gain"] + 1e-6
        assert plan["offspring_inbreeding"] < plan["random_inbreeding"]
    curve = result.table("curve").query("method == 'optimal'")
    assert (curve.groupby("population").gain.diff().dropna() > -1e-6).all()


def test_the_genomic_rate_of_a_line_does_not_depend_on_other_lines(select, values, tmp_path):
    """Else a line would seem to have the heterozygosity of all lines together."""
    options = {"geno": GENO, "no_sexes": True, "inbreeding_rate": 0.02, "no_qc": True}
    together = select(**options).table("contributions").query("population == 'W1'")
    genotypes = read_bed(HENS.with_suffix(".bed"))
    white = np.array([animal.startswith("W1") for animal in genotypes.ids])
    counts = genotypes.calls.unpack().T[white].astype(float)
    geno = write_bed(tmp_path / "white", np.where(counts == 3, np.nan, counts), genotypes.ids[white])
    alone = select(values[values.population == "W1"], **options | {"geno": geno}).table("contributions")
    assert alone.id.tolist() == together.id.tolist()
    assert alone.contribution.to_numpy() == pytest.approx(together.contribution.to_numpy(), abs=1e-5)


def test_candidates_that_cannot_be_used_are_listed(select, values, tmp_path):
    animals = TABLE.astype({"generation": object})
    animals.loc["B1_5F01", "sex"], animals.loc["B1_5F02", "generation"] = None, None
    values = values[(values.id != "B1_5F03") & ((values.id != "B1_5F04") | (values.trait == "eggs"))]
    TABLE.drop("W1_5F01").query("generation < 6")[["sire", "dam"]].to_csv(tmp_path / "pedigree.csv")
    result = select(values, animals, pedigree=tmp_path / "pedigree.csv", inbreeding_rate=0.02)
    expected = {"B1_5F01": "no sex", "B1_5F03": "no value of eggs", "B1_5F04": "no value of egg_weight"}
    expected["W1_5F01"] = "not in the pedigree"
    assert result.table("ranking").set_index("id").note.dropna().to_dict() == expected
    removed = result.table("qc").query("action == 'removed'").set_index("id").reason.to_dict()
    assert removed == expected | {"B1_5F02": "no generation for --candidates"}
    assert not set(removed) & set(result.table("contributions").id)
    assert all(animal in result.files[".report.html"].read_text() for animal in expected)


def test_lists_of_candidates(select, tmp_path):
    (tmp_path / "keep").write_text("id\nB1_5F01\nB1_5F02\nB1_4M01\nstranger\n")
    (tmp_path / "dead").write_text("B1_5F02\n")
    ranking = select(candidates=None, keep=tmp_path / "keep", remove=tmp_path / "dead").table("ranking")
    assert ranking.id.tolist() == ["B1_4M01", "B1_5F01", "stranger"]
    assert ranking.note[2] == "no value of eggs"


def test_a_species_words_for_the_sexes_under_another_name(select):
    expected = select(top=2).table("ranking").query("selected == 'yes'").id.tolist()
    animals = TABLE.assign(sex=TABLE.sex.map({"M": "Ram", "F": "Ewe"})).rename(columns={"sex": "Gender"})
    assert select(animals=animals, top=2).table("ranking").query("selected == 'yes'").id.tolist() == expected
    animals.loc[expected[0], "Gender"] = "Wether"
    ranking = select(animals=animals, top=2).table("ranking").set_index("id")
    assert ranking.loc[expected[0], ["selected", "note"]].tolist() == ["no", "castrated"]


@pytest.mark.parametrize(
    ("coding", "message"),
    [({"M": 2, "F": 1}, "most sires are female"), ({"M": 1, "F": 0}, "'0' is an unknown sex")],
)
def test_sexes_in_another_coding_stop_the_run(select, coding, message):
    with pytest.raises(gpkit.InputError, match=message):
        select(animals=TABLE.assign(sex=TABLE.sex.map(coding)), top=2, pedigree=PEDIGREE)


def test_the_order_of_rows_and_the_spelling_of_sexes_do_not_matter(select, values):
    values = values.assign(gebv=values.gebv.round())  # with many ties
    options = {"pedigree": PEDIGREE, "inbreeding_rate": 0.02, "matings": 20}
    first = select(values, **options).table("matings")
    animals = TABLE.assign(sex=TABLE.sex.map({"M": "1.0", "F": "Female"})).sample(frac=1, random_state=1)
    assert select(values.sample(frac=1, random_state=2), animals, **options).table("matings").equals(first)


def test_truncation_with_matings(select):
    result = select(pedigree=PEDIGREE, males=4, females=10, matings=10)
    males = result.table("contributions").query("sex == 'M' and population == 'B1'")
    assert males.matings.tolist() == [3, 3, 2, 2] and males["index"].is_monotonic_decreasing


RELATED = {"pedigree": PEDIGREE, "inbreeding_rate": 0.02}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"males": 16}, "--males 16 cannot be met in B1: there are 15 males"),
        ({"top": 12, "max_per_family": 1, "family": "sire"}, r"--top 12 .* males within --max-per-family 1"),
        (
            RELATED | {"matings": 61},
            "--matings 61 cannot be met in B1: 60 females at --max-per-dam 1 give 60",
        ),
        (RELATED | {"matings": 40, "max_per_sire": 2}, "15 males at --max-per-sire 2 give 30"),
        (RELATED | {"matings": 3}, "--inbreeding-rate 0.02 cannot be met in B1: the lowest rate"),
        (RELATED | {"matings": 3, "max_per_dam": 3}, "lowest rate found for --matings 3"),
        (RELATED | {"matings": 30, "max_inbreeding": 0}, r"--max-inbreeding 0 cannot .* such as \w+ x \w+"),
        (RELATED | {"candidates": "generation=5,sex=F"}, "No males in B1 can be parents"),
        ({"geno": GENO, "inbreeding_rate": 0.02}, "No males in B1 can be parents"),
        ({"inbreeding_rate": 0.02}, "Give --geno, --pedigree or both"),
        (RELATED | {"top": 3}, "not both"),
        ({"matings": 3}, "needs parents"),
        ({"max_per_dam": 3}, "goes with --matings"),
        ({"index": None}, "Give their weights"),
        ({"index": "egs=1"}, "Did you mean 'eggs'"),
        ({"index": "eggs=nan"}, "one number for eggs"),
        ({"index": "eggs=0,5"}, "so write eggs=0.5"),
        ({"candidates": "generation=9"}, "leaves no individual. The individuals' generation has 0, 1"),
        ({"base_group": "line=B1"}, "--base-group has no individual with values in B2"),
        ({"population": "sex"}, "whose values do not compare"),
        ({"sex": "line"}, "line 2, column line: 'B1' is not a sex"),
        ({"animals": TABLE.drop(columns="sex"), **RELATED}, "or --no-sexes"),
    ],
)
def test_what_cannot_be_done_is_named(select, tmp_path, options, message):
    with pytest.raises(gpkit.InputError, match=message):
        select(**options)
    assert not list(tmp_path.glob("plan*"))


def test_the_lowest_rate_that_is_named_can_be_met(select):
    options = {"pedigree": PEDIGREE, "candidates": "generation=1,line=B1"}
    with pytest.raises(gpkit.InputError, match="lowest rate") as error:
        select(**options, inbreeding_rate=0)
    lowest = float(str(error.value).split(" is ")[1].split(". ")[0])
    (plan,) = select(**options, inbreeding_rate=lowest).summary["selection"]["populations"]
    assert plan["rate"] == pytest.approx(lowest, abs=1e-7)


def test_a_large_population_is_refused_without_a_search(select, monkeypatch):
    monkeypatch.setattr("gpkit.workflows.selecting.mating_plans.MANY_CANDIDATES", 10)
    with pytest.raises(gpkit.InputError, match=r"no rate under 0\.000\d+ is possible"):
        select(geno=GENO, no_sexes=True, candidates="generation>0", inbreeding_rate=0)


def test_several_tables(values, tmp_path):
    paths = [tmp_path / f"{name}.tsv" for name in ("eggs", "egg_weight", "other")]
    for path, table in zip(paths, (values[:1311], values[1311:], values.assign(gebv=1.0)), strict=True):
        table.to_csv(path, sep="\t", index=False)
    ranking = gpkit.select(*paths[:2], index="eggs,egg_weight", out=tmp_path / "plan").table("ranking")
    assert ranking["index"].to_numpy() == pytest.approx((TABLE.true_eggs + TABLE.true_egg_weight)[ranking.id])
    with pytest.raises(gpkit.InputError, match="has a second value"):
        gpkit.select(*paths, index="eggs", out=tmp_path / "plan")


def test_the_page(select, values):
    name = "<script>B1</script>"
    result = select(values.replace({"population": {"B1": name}}), **RELATED, matings=20)
    page = result.files[".report.html"].read_text()
    assert "Gain against inbreeding" in page and "&lt;script&gt;B1" in page and name not in page
    assert gpkit.report(result).files[".report.html"].read_text() == page


def test_ancestors_are_not_mated_unasked(select, values, tmp_path):
    with pytest.raises(gpkit.InputError, match="Say which individuals can still be parents"):
        select(**RELATED, matings=20, candidates=None)
    expected = select(**RELATED, matings=20).table("matings")
    YOUNG[[]].to_csv(tmp_path / "alive")
    assert (
        select(**RELATED, matings=20, candidates=None, keep=tmp_path / "alive")
        .table("matings")
        .equals(expected)
    )
    young = values[values.id.isin(YOUNG.index)]
    assert select(young, **RELATED, matings=20, candidates="all").table("matings").equals(expected)


@pytest.mark.parametrize(("index", "unit"), [("eggs", "eggs"), ("eggs=2", "the index")])
def test_the_page_has_every_mating_and_the_unit_of_gain(select, index, unit):
    result = select(pedigree=PEDIGREE, males=4, females=30, matings=30, index=index)
    page, matings = result.files[".report.html"].read_text(), result.table("matings")
    assert len(matings) == 90 and f"units of {unit} at a rate" in page
    assert all(f"<td>{mating.sire}</td><td>{mating.dam}</td>" in page for mating in matings.itertuples())


def test_a_chart_keeps_room_for_its_axis_title_in_print(select):
    page = select(**RELATED).files[".report.html"].read_text()
    room = re.search(r"\.plot { padding: \S+ \S+ (\d+)px", page)
    assert int(room[1]) > max(map(int, re.findall(r'y="100%" dy="(\d+)"', page)))


def test_chicks_from_another_model_are_not_ranked_with_the_hens(tmp_path):
    data = {"geno": GENO, "pheno": f"{HENS}.pheno.tsv", "trait": "eggs"}
    new = gpkit.fit(**data, solver="matrix-free", out=tmp_path / "new")
    assert "3 distinct groups" in gpkit.report(new.prefix).files[".report.html"].read_text()
    old = gpkit.fit(**data, fixed="hatch", out=tmp_path / "old")
    chicks = gpkit.predict(new.files[".model"], geno=f"{HENS}.candidates.bed", out=tmp_path / "chicks")
    ranking = gpkit.select(new.prefix, chicks.prefix, out=tmp_path / "both").table("ranking")
    assert set(ranking.reliability_method) == {"approximate"}
    with pytest.raises(gpkit.InputError, match="different models"):
        gpkit.select(old.prefix, chicks.prefix, out=tmp_path / "mixed")


def test_chicks_genotyped_after_a_single_step_fit_take_their_predictions(tmp_path):
    family = {"pedigree": f"{HENS}.pedigree.tsv", "population": "line"}
    fit = gpkit.fit(
        geno=GENO, pheno=f"{HENS}.pheno.tsv", trait="eggs", model="ssgblup", **family, out=tmp_path / "fit"
    )
    chicks = gpkit.predict(fit, geno=f"{HENS}.candidates.bed", **family, out=tmp_path / "chicks")
    ranking = gpkit.select(chicks, fit, out=tmp_path / "both").table("ranking").set_index("id")
    both = pd.concat([fit.table("gebv"), chicks.table("gebv")]).sort_values("reliability", kind="stable")
    expected = both.groupby("id").last()
    assert (expected.method == "indirect").sum() > 0.8 * len(chicks.table("gebv"))
    assert ranking["index"].to_dict() == pytest.approx(expected.gebv.to_dict())


def test_a_line_is_not_hidden_by_another_population_column(tmp_path):
    data = {"geno": GENO, "pheno": f"{HENS}.pheno.tsv", "trait": "eggs", "out": tmp_path / "fit"}
    assert "distinct groups" in gpkit.fit(**data, population="generation").summary["caution"]
    assert "caution" not in gpkit.fit(**data, population="line").summary


def test_values_that_are_all_zero_choose_nobody(tmp_path):
    (values := tmp_path / "flat.gebv.tsv").write_text("id\ttrait\tgebv\na\ty\t0\nb\ty\t0\n")
    with pytest.raises(gpkit.InputError, match="no individual ranks first"):
        gpkit.select(values, top=1, no_sexes=True, out=tmp_path / "plan")
