"""Pedigree files as breeders have them are read rightly, or refused with the flag that settles the doubt."""

import shlex

import numpy as np
import pandas as pd
import pytest
from flocks import make_flock
from herds import read_pedigree, write_bed
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpkit
from gpkit.formats.pedigrees import read_pedigree_rows

FAMILY = {"s1": ["", ""], "d1": ["", ""], "c1": ["s1", "d1"], "c2": ["c1", ""]}
COLUMNS = {"a": ["s1", "d1", "c1", "c2"], "s": ["0", "0", "s1", "c1"], "d": ["0", "0", "d1", "0"]}
COLUMNS |= {"b": ["Smith", "Jones", "Smith", "Smith"], "n": list("1234"), "x": ["Ada", "Bo", "Cy", "Di"]}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="pedigree.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


def table(header, layout, separator=","):
    """`layout` has a letter for each column: animal, sire, dam, breeder, row number, or another name."""
    rows = map(separator.join, zip(*map(COLUMNS.get, layout), strict=True))
    return "\n".join([header, *rows]).lstrip("\n") + "\n"


def parents(path):
    pedigree = read_pedigree(path)
    return dict(zip(pedigree.ids, pedigree.parents_of(pedigree.ids).tolist(), strict=True))


def matrix(path, **options):
    files = gpkit.build_grm(
        kind="pedigree", pedigree=path, format="npy", out=path.parent / "a", **options
    ).files
    ids = [line.split("\t")[-1] for line in files[".npy.id"].read_text().splitlines() if line[0] != "#"]
    return pd.DataFrame(np.load(files[".npy"]), ids, ids).sort_index().sort_index(axis=1)


@pytest.mark.parametrize(
    "text",
    [
        "id,sire,dam\nc1,s1,d1\nc2,c1,0\n",
        "Herd book,,,\nDam ID,Sex,Animal ID,Sire ID\nNA,male,c2,c1\nd1,female,c1,s1\n",
        "c2 c1 .\nc1 s1 d1\n",
        "c1 s1 d1 x\nc2 c1 000 male\n",
        "f c1 s1 d1 1 -9\nf c2 c1 0 2 -9\n",
        ",tag,father,mother\n0,c1,s1,d1\n1,c2,c1,\n",
        " c1  s1  d1\n c2  c1  -2\n",
        "s1 8 9 3\nd1 8 9 3\nc1 s1 d1 1\nc2 c1 9 2\n",
        "s1 8 9 1000\nd1 8 9 1000\nc1 s1 d1 2000\nc2 c1 9 1333\n",
        "c1 s1 d1 2019\nc2 c1 0 2021\n",
    ],
)
def test_every_form_gives_the_same_pedigree(saved, text):
    assert parents(saved(text)) == FAMILY


@pytest.mark.parametrize(
    ("header", "layout", "separator"),
    [
        ("pig sire sow", "asd", " "),
        ("pig,sow,boar", "ads", ","),
        ("lamb,ewe,ram", "ads", ","),
        ("calf,cow,bull", "ads", ","),
        ("cow,dam,sire", "ads", ","),
        ("bull,sire,dam", "asd", ","),
        ("foal,mare,stallion", "ads", ","),
        ("chick,hen,cock", "ads", ","),
        ("line,female,male", "ads", ","),
        ("tree,seed parent,pollen parent", "ads", ","),
        ("progeny name,female parent accession,male parent accession,type", "adsb", ","),
        ("Ind,Par1,Par2", "asd", ","),
        ("Tier;Mutter;Vater", "ads", ";"),
        ("Animal;Mère;Père", "ads", ";"),
        ("Animal ID\tDam ID\tSire ID", "ads", "\t"),
        ("Animal ID  Dam ID  Sire ID", "ads", " "),
        ("Calf no.\tDam reg. no.\tSire reg. no.", "ads", "\t"),
        ("breeder,ear mark,sire,dam", "basd", ","),
        ("Züchter,Ohrmarke,Vater,Mutter", "basd", ","),
        ("No,Ohrmarke,sire,dam", "nasd", ","),
        ("id,animal,sire,dam", "nasd", ","),
        ("id,name,sire,dam", "nasd", ","),
        ("name,id,sire,dam", "xasd", ","),
        ("id,sire name,sire id,dam id", "axsd", ","),
        ("id,sire,dam,line id", "asdb", ","),
        ("id,sire breed,sire,dam", "absd", ","),
        ('"",mother,father,isDH', "adsb", ","),
        ('"",name,sire,dam', "axsd", ","),
        (",herd book no,sire,dam", "nasd", ","),
        ("id,fid,mid", "asd", ","),
        ("id,sire_herdbook,dam_id", "asd", ","),
        ("id,sire,birth_dam", "asd", ","),
        ("Lamb,Sire,Foster Dam,Genetic Dam", "asxd", ","),
        ("Lamb,Sire,Dam,Genetic Dam", "asdd", ","),
        ("Pig,Boar,Nurse Sow,Birth Sow", "asxd", ","),
        ("sire dam", "asd", " "),
        ("V1,V2,V3", "asd", ","),
        ('"","V1","V2","V3"', "nasd", ","),
        ("0,1,2", "asd", ","),
    ],
)
def test_headers_that_leave_no_doubt(saved, header, layout, separator):
    assert parents(saved(table(header, layout, separator))) == FAMILY


@pytest.mark.parametrize(
    ("header", "layout", "columns"),
    [
        ("Eläin,Emä,Isä", "ads", "Eläin,Isä,Emä"),
        ("id,f,m", "ads", "id,M,F"),
        ("id,f,m", "ads", "1,3,2"),
        ("id,isä,dam", "asd", "id,isä,dam"),
        ("Ohrmarke,sire no,sire code,dam", "axsd", "Ohrmarke,sire code,dam"),
        ("id,Ohrmarke,sire,dam", "nasd", "Ohrmarke,sire,dam"),
        (",code,f,m", "nads", "2,4,3"),
        (",f,m", "ads", "row_names,m,f"),
        ("id,sire,dam,genetic dam", "asxd", "id,sire,genetic dam"),
        ("id,sire,birth dam,genetic dam", "asxd", "id,sire,genetic dam"),
        ("id,sire,donor,ewe", "asdx", "id,sire,donor"),
        ("id,bock herdbook,dam", "asd", "id,bock herdbook,dam"),
        ("", "basd", "V2,V3,V4"),
        ("", "nasd", "2,3,4"),
    ],
)
def test_columns_in_doubt_need_the_flag(saved, header, layout, columns):
    expected = matrix(saved(table("id,sire,dam", "asd")))
    path = saved(table(header, layout))
    with pytest.raises(gpkit.InputError, match="--pedigree-columns"):
        matrix(path)
    pd.testing.assert_frame_equal(matrix(path, pedigree_columns=columns), expected)


@given(st.permutations(["Breeder", "Row", "Lamb ID", "Ram", "Ewe"]), st.sampled_from(",;\t"))
def test_the_order_of_named_columns_does_not_matter(saved, names, separator):
    letter = {"Breeder": "b", "Row": "n", "Lamb ID": "a", "Ram": "s", "Ewe": "d"}
    assert parents(saved(table(separator.join(names), map(letter.get, names), separator))) == FAMILY


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("id,sire", "needs three"),
        ("id,sire,sire", "twice"),
        ("id,sire,ewe", "no column 'ewe'"),
        ("1,2,7", "no column '7'"),
    ],
)
def test_columns_that_cannot_be_meant(saved, columns, message):
    with pytest.raises(gpkit.InputError, match=message):
        matrix(saved(table("id,sire,dam", "asd")), pedigree_columns=columns)


def test_a_header_is_never_taken_for_animals(saved):
    trees = "Alder,0,0\nBirch,0,0\nCedar,Alder,Birch\n"
    for header in ("", "Ind,Par1,Par2\n"):
        assert set(parents(saved(header + trees))) == {"Alder", "Birch", "Cedar"}
    with pytest.raises(
        gpkit.InputError, match=r"line 1: Puu, Emo, Isä may be names of columns, or individuals"
    ):
        parents(saved("Puu,Emo,Isä\n" + trees))


def test_a_first_animal_without_relatives_is_no_header(saved):
    assert len(parents(saved("c1 s1 d1\nc2 s2 d2\n"))) == 6
    assert len(matrix(saved("Ada Bob Cleo\nDan Ed Flo\n"), pedigree_columns="V1,V2,V3")) == 6


def test_numbers_in_row_names_are_the_ids_if_nothing_else_can_be(saved):
    text = '"","mother","father","isDH"\n"1",0,0,0\n"2",0,0,0\n"3",1,2,0\n'
    assert parents(saved(text)) == {"1": ["", ""], "2": ["", ""], "3": ["2", "1"]}
    with pytest.raises(gpkit.InputError, match="row_names or mark may hold the individual"):
        parents(saved('"","mark","mother","father"\n"1",11,0,0\n"2",12,0,0\n"3",13,1,2\n'))
    with pytest.raises(gpkit.InputError, match="row_names or name may hold the individual"):
        parents(saved('"","name","mother","father"\n"1",Ada,0,0\n"2",Bo,0,0\n"3",Cy,1,2\n'))
    assert parents(saved('"","id","sire","dam"\n"1",46,1,2\n"2",47,1,2\n'))["47"] == ["1", "2"]


@pytest.mark.parametrize(
    "text", ["id,dam\nc,d\n", "animal,mother,sex\nc,d,F\n", "id,sire,dam\nc,,d\n", "lamb,ewe\nc,d\n"]
)
def test_only_dams(saved, text):
    assert parents(saved(text))["c"] == ["", "d"]


def test_a_parent_without_a_column(saved):
    assert matrix(saved("c1 d1\nc2 d1\n"), pedigree_columns="V1,none,V2").c1.c2 == 0.25


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b 0\nb c 0\nc a 0\n", "loop.*a -> c -> b -> a"),
        ("id,sire,dam\na,a,0\n", "line 2: a is its own parent"),
        ("a b 0\na c 0\n", "two sets of parents"),
        ("a1 b1\nc1 d1\n", "needs three columns"),
        ("bull,sire,mgs\na,b,c\n", "no name shows which column holds the dam"),
        ("breeder,sire,dam\nSmith,a,b\nSmith,c,d\n", "no name shows which column holds the individual"),
    ],
)
def test_pedigrees_that_are_refused(saved, text, message):
    with pytest.raises(gpkit.InputError, match=message):
        read_pedigree(saved(text))


def test_groups_of_unknown_parents_keep_their_codes(saved):
    listed = read_pedigree_rows(saved("3 1 -2\n1 -1 -2\n2 0 0\n"))
    groups = listed.groups_of(np.array([*"1234"], object))
    assert groups.tolist() == [["-1", "-2"], ["", ""], ["", "-2"], ["", ""]]


def herd_book(sire="0", dam="0", founders=True, name="A{}".format):
    """Six generations of 12 males and 12 females. Without `founders`, two later sires alone have the code."""
    rows = [(name(100 + place), *((sire, dam) if founders else "00")) for place in range(24)]
    for place in range(24, 144):
        before = 100 + 24 * (place // 24 - 1)
        father = sire if place % 24 < 2 and not founders else name(before + place % 12)
        rows.append((name(100 + place), father, name(before + 12 + place * 5 % 12)))
    return "id,sire,dam\n" + "".join(",".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "codes",
    [
        *(
            {"sire": code, "dam": code}
            for code in ("9999", "UUUUUU", "XXXX", "onbekend", "A0", "Z17", "tidak diketahui", "99999.0")
        ),
        {"sire": "ukjent far", "dam": "ukjent mor"},
        {"sire": "S0", "dam": "D0"},
        {"sire": "9998", "dam": "9999"},
        {"sire": "9999", "dam": "9999", "name": str},
        *(
            {"sire": code, "founders": False}
            for code in ("999999", "NLD000000000", "??", "Unknown Sire", "inconnu", "n.n.", "herd bull", "X")
        ),
    ],
    ids=lambda codes: codes["sire"],
)
def test_a_code_for_unknown_parents_stops_the_run(saved, codes):
    expected = matrix(saved(herd_book(**codes | {"sire": "0", "dam": "0"})))
    path, named = saved(herd_book(**codes)), [codes["sire"], codes.get("dam", codes["sire"])]
    with pytest.raises(gpkit.InputError, match=r"line \d+: .* unknown parents.*--no-parent.*--real-parent"):
        matrix(path)
    for settled in ({"no_parent": named}, {"missing": named}):
        pd.testing.assert_frame_equal(matrix(path, **settled), expected)
    assert set(matrix(path, real_parent=named).index) == {*expected.index, *named}


@given(st.from_regex(r"[A-Z][a-z]{2,6}[0-9]{0,3}", fullmatch=True))
def test_a_code_of_any_spelling_makes_no_sibs_of_the_founders(saved, code):
    try:
        assert matrix(saved(herd_book(code, code))).A100.A101 == 0
    except gpkit.InputError as error:
        assert f"--no-parent {code}" in str(error)


def rewritten(header, layout, **book):
    """The herd book with other columns. `layout` makes a row's cells from its animal, sire and dam."""
    rows = [",".join(layout(*row.split(","))) for row in herd_book(**book).splitlines()[1:]]
    return "\n".join([header, *rows]).lstrip("\n") + "\n"


def prefixed(cell, prefix="UK"):
    return cell if cell == "0" else prefix + cell


@pytest.mark.parametrize(
    ("header", "layout"),
    [
        ("id,boar,sow,sire_line,dam_line", lambda a, s, d: (a, s, d, "Duroc", "Landrace")),
        ("lamb,sire line,dam line,ram,ewe", lambda a, s, d: (a, "Texel", "Mule", s, d)),
        ("id,boar,sow,far", lambda a, s, d: (a, s, d, a[-1])),
        ("id,male,female,mat", lambda a, s, d: (a, s, d, a[-1])),
        ("ID,Sire,Sire No,Dam,Dam No", lambda a, s, d: (a, prefixed(s, "Bo "), s, prefixed(d, "Di "), d)),
        ("", lambda a, s, d: (a, s, d, "MF"[int(a[-1]) % 2], d)),
    ],
)
def test_of_two_columns_for_a_parent_the_one_with_the_ids_is_read(saved, header, layout):
    assert parents(saved(rewritten(header, layout), "other.txt")) == parents(saved(herd_book()))


@pytest.mark.parametrize("name", ["A{}".format, str])
@pytest.mark.parametrize(
    ("layout", "columns"),
    [
        (lambda a, s, d: (a, "MF"[int(a[-1]) % 2], s, d), "1,3,4"),
        (lambda a, s, d: (a, f"201{a[-1]}", s, d), "1,3,4"),
        (lambda a, s, d: (a, s, "12"[int(a[-1]) % 2], d), "1,2,4"),
    ],
)
def test_a_sex_or_a_year_before_the_parents_is_no_parent(saved, layout, columns, name):
    expected, path = matrix(saved(herd_book(name=name))), saved(rewritten("", layout, name=name))
    with pytest.raises(gpkit.InputError, match=r"column [23] seems to hold no parents.*--pedigree-columns"):
        matrix(path)
    pd.testing.assert_frame_equal(matrix(path, pedigree_columns=columns), expected)


@pytest.mark.parametrize(
    "layout",
    [
        lambda a, s, d: (a, prefixed(s), prefixed(d)),
        lambda a, s, d: (a, prefixed(s) if a > "219" else s, d),
        lambda a, s, d: (prefixed(a), s, d),
    ],
)
def test_parents_that_differ_from_their_rows_by_a_prefix(saved, layout):
    expected, path = matrix(saved(herd_book(name=str))), saved(rewritten("id,sire,dam", layout, name=str))
    with pytest.raises(gpkit.InputError, match=r"only by a prefix.*--near-ids same"):
        matrix(path)
    assert_allclose(matrix(path, near_ids="same"), expected)
    assert len(matrix(path, near_ids="different")) > len(expected)


def test_sires_dams_and_offspring_may_each_be_numbered_alike(saved, caplog):
    rows = "".join(f"{100 + n},S{100 + n % 5},D{100 + n % 20}\n" for n in range(60))
    assert matrix(saved("id,sire,dam\n" + rows)).loc["100", "120"] == 0.5
    assert "25 of the 25 parents have no row" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("144 animals listed,,\nPrinted 02/01/2027,,\n", "line 146: '144 animals listed' seems to be a note"),
        ("id,dam,sire\nB1,A112,A100\n", "line 146: id, dam, sire is another header"),
        ("Animal,Father,Mother\nB1,A100,A112\n", "line 146: .* is another header"),
        ('B1,"""",A112\n', 'line 146: " is a ditto mark'),
        ("B 1,A100 or A101,A112\n", "line 146: .* several parents"),
        ("B/1,A100/A101,A112\n", "line 146: .* several parents"),
    ],
)
def test_rows_and_cells_that_are_no_animal(saved, rows, message):
    with pytest.raises(gpkit.InputError, match=message):
        matrix(saved(herd_book() + rows))


@pytest.mark.parametrize("code", ["Not given", "AI", "#NV", "<NA>", "farmer's bull"])
def test_a_word_among_numbers_stops_with_advice_that_can_be_typed(saved, code):
    path = saved(herd_book() + f"B1,{code},A112\nB2,{code},A140\n")
    with pytest.raises(gpkit.InputError) as stop:
        matrix(path)
    (typed,) = shlex.split(str(stop.value).partition("--no-parent")[2].partition(". If")[0], comments=True)
    assert matrix(path, no_parent=typed).B1.A112 == 0.5 and typed == code


def test_the_founders_of_a_cross_need_no_row(saved):
    rows = [f"F1_{n},P1,P2" for n in range(30)] + [f"F2_{n},F1_{n % 12},F1_{12 + n % 15}" for n in range(60)]
    assert matrix(saved("\n".join(["id,sire,dam", *rows]))).F2_0.F2_0 == 1.25


def test_zeros_of_any_width_are_unknown(saved):
    assert matrix(saved(herd_book("000000000", "000000000"))).A100.A101 == 0


@pytest.mark.parametrize("sire", ["Goldwyn", "HOL123456", "70111", "4444", "111"])
def test_a_real_sire_of_5000_offspring_needs_no_row(saved, sire):
    calves = "".join(f"{10_000 + calf},{sire},{4445 + calf}\n" for calf in range(5000))
    for path in (saved("id,sire,dam\n" + calves), saved(herd_book() + calves, "joined.txt")):
        result = gpkit.qc(pedigree=path, out=path.parent / "qc")
        assert result.summary["problems"] == []
        assert (result.table("corrected.pedigree").sire == sire).sum() == 5000


@pytest.mark.parametrize(
    ("rows", "pair", "expected"),
    [
        ([f"F2_{n},F1,F1" for n in range(50)] + [f"F3_{n},F2_{n},F2_{n}" for n in range(50)], "F2_1 F2_2", 1),
        ([f"S{n},P{n % 3},P{n % 3}" for n in range(9)] + ["H1,S0,S1", "H2,S3,S5"], "S0 S3", 1),
        ([f"X{a}{b},P{a},P{b}" for a in range(4) for b in range(4)], "X01 X10", 0.5),
        (["B0,Avalon,Cadenza"] + [f"B{n + 1},Avalon,B{n}" for n in range(5)], "B1 Avalon", 0.75),
        (["L1,Attila/Pastor,Opata 85", "L2,Attila/Pastor,Opata 85"], "L1 L2", 0.5),
        (
            ["UK 12/1,UK 10/4,UK 10/5", "UK 12/2,UK 10/4,UK 10/6", "c1,UK 10/4,0", "c2,UK 10/4,0"],
            "c1 c2",
            0.25,
        ),
    ],
    ids=["selfing", "selfing and crossing", "diallel", "backcrosses", "names of lines", "marks in IDs"],
)
def test_plants_and_odd_names_raise_no_alarm(saved, rows, pair, expected):
    assert matrix(saved("\n".join(["id,sire,dam", *rows]))).loc[tuple(pair.split())] == expected


def test_a_parent_with_a_record_is_real(saved, tmp_path):
    records = saved("id,y\nXXX,3\na1,5\na2,4\n", "records.csv")
    variances = saved("term,estimate\ngenetic,1\nresidual,1\n", "variances.csv")
    options = {"model": "pblup", "pheno": records, "variances": variances, "out": tmp_path / "run"}
    result = gpkit.fit(pedigree=saved("id,sire,dam\na1,XXX,0\na2,XXX,0\n"), **options)
    assert set(result.table("gebv").id) == {"XXX", "a1", "a2"}


@pytest.mark.parametrize(
    "cell", ["M1,M2,M3", "M1;M2", "M1/M2", "M1|M2", "M1 + M2", "M1 or M2", "M1 M2", "M8, M9", "M8/M9"]
)
def test_a_cell_with_several_parents_stops_the_run(saved, cell):
    path = saved(f"id\tdam\tsire\nM1\t0\t0\nM2\t0\t0\nM3\t0\t0\nX\tF1\t{cell}\nY\tF2\t{cell}\n")
    with pytest.raises(gpkit.InputError, match=r"line 5: .* several parents.*--several-parents unknown"):
        matrix(path)
    related = matrix(path, several_parents="unknown")
    assert related.X.Y == 0 and cell not in related


def test_parents_that_pandas_wrote_as_floats(saved):
    path = saved("id,sire,dam\n1,,\n2,,\n3,1.0,2.0\n4,1.0,\n")
    with pytest.raises(gpkit.InputError, match="--near-ids"):
        matrix(path)
    assert matrix(path, near_ids="same").loc["1"].tolist() == [1, 0, 0.5, 0.5]


@pytest.mark.parametrize("codes", ["3 3 1 1 2 1", "1000 1000 2000 2000 1333 2286"])
def test_the_fourth_column_tells_groups_from_animals(saved, codes):
    rows = ["1 7 8", "2 7 8", "3 1 2", "4 1 3", "5 1 8", "6 4 5"]
    path = saved("".join(f"{row} {code}\n" for row, code in zip(rows, codes.split(), strict=True)))
    related = matrix(path)
    assert related.index.tolist() == list("123456")
    assert related.to_numpy().diagonal()[:5].tolist() == [1, 1, 1, 1.25, 1]
    assert read_pedigree_rows(path).groups[[0, 4]].tolist() == [["7", "8"], ["", "8"]]


def renumber(flock, originals, inbreeding):
    """Writes what renumf90 would, with two groups, and returns the animals' numbers."""
    count, folder = len(flock.ids), flock.folder
    number = np.random.default_rng(0).permutation(count) + 1
    unknown = (flock.parents < 0).sum(axis=1)
    columns = [number, *np.where(flock.parents < 0, [count + 1, count + 2], number[flock.parents]).T]
    columns += [4000 // (2 + unknown) if inbreeding else 1 + unknown, 2015 + flock.table.born, 2 - unknown]
    rows = np.column_stack([*columns, np.zeros((count, 3), int), originals])
    np.savetxt(folder / "renadd02.ped", rows, "%s")
    np.savetxt(folder / "snp_XrefID", rows[flock.genotyped][:, [0, 9]], "%s")
    write_bed(folder / "herd", flock.counts[flock.genotyped], originals[flock.genotyped])
    return number.astype(str)


@pytest.mark.parametrize("inbreeding", [False, True])
@pytest.mark.parametrize("numeric", [False, True])
def test_renumf90s_files_give_the_values_of_the_original_ones(tmp_path, inbreeding, numeric):
    flock = make_flock(tmp_path, each=14)
    expected = flock.in_order(gpkit.fit(**flock.options()).table("gebv")).gebv
    originals = np.arange(1, len(flock.ids) + 1).astype(str) if numeric else flock.ids
    numbers = renumber(flock, originals, inbreeding)

    def values(ids, **options):
        options = flock.options(flock.table.assign(id=ids), pedigree=tmp_path / "renadd02.ped", **options)
        return gpkit.fit(**options).table("gebv").set_index("id").gebv[ids]

    for doubtful in [numbers, originals][: 1 + numeric]:
        with pytest.raises(gpkit.InputError, match=r"--pedigree-ids.*--xref"):
            values(doubtful)
    assert_allclose(values(originals, pedigree_ids="original" if numeric else None), expected, atol=1e-5)
    for xref in ("snp_XrefID", "renadd02.ped"):
        assert_allclose(values(numbers, xref=tmp_path / xref), expected, atol=1e-5)


def test_renumf90s_groups_are_fitted_like_negative_numbers(tmp_path):
    flock = make_flock(tmp_path, each=14)
    rows = flock.table[["id", "sire", "dam"]].replace({"sire": {"0": "-2"}, "dam": {"0": "-1"}})
    options = flock.options(model="pblup", geno=None, no_qc=None, unknown_parents="pedigree")
    expected = flock.in_order(gpkit.fit(**options | {"pedigree": flock.pheno(rows, "p.csv")}).table("gebv"))
    renumber(flock, flock.ids, inbreeding=True)
    found = flock.in_order(gpkit.fit(**options | {"pedigree": tmp_path / "renadd02.ped"}).table("gebv"))
    assert_allclose(found.gebv - found.gebv.mean(), expected.gebv - expected.gebv.mean(), atol=1e-4)


def test_files_of_different_renumberings_are_refused(tmp_path):
    flock = make_flock(tmp_path, each=14)
    numbers = renumber(flock, flock.ids, inbreeding=False)
    options = flock.options(flock.table.assign(id=numbers), pedigree=tmp_path / "renadd02.ped")
    lines = (tmp_path / "snp_XrefID").read_text().splitlines()
    for changed, message in (
        (lines[1:], "no number for a0"),
        (["999 a0", *lines[1:]], "one run of renumf90"),
    ):
        (tmp_path / "other").write_text("\n".join(changed))
        with pytest.raises(gpkit.InputError, match=message):
            gpkit.fit(**options, xref=tmp_path / "other")
    rows = (tmp_path / "renadd02.ped").read_text().splitlines()
    (tmp_path / "renadd02.ped").write_text("\n".join(rows[1:]))
    with pytest.raises(gpkit.InputError, match="groups cannot be told from individuals"):
        gpkit.fit(**options)
