"""Numbers, dates, workbooks and pedigrees as people save them, and the limits of size."""

import gzip
import zipfile
from contextlib import suppress
from datetime import date

import openpyxl
import pytest
from herds import read_pedigree, write_bed
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpkit
from gpkit.data.dates import day_numbers, years_of_days
from gpkit.data.records import AnimalTable
from gpkit.formats import rows
from gpkit.formats.config import read_config
from gpkit.formats.delimited import read_names, read_table
from gpkit.formats.text import read_text


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for row in cells:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize(
    "text",
    [
        'id,y\n007,"1,423.37"\nb,-987\n',
        "id;y\n007;1.423,37\nb;-987\n",
        "id\ty\n007\t1\u202f423,37\nb\t\u2212987\n",
        "id;y\n007;1'423.37\nb;-987\n",
        'sep=;\nid;y\n="007";1423,37\nb;-987\n',
        "id|y\n007|1423.37\nb|-987\n",
        ",,\n,id,y\n,007,1423.37\n,b,-987\n",
        "# May\nid,y\n007,1423.37\n# moved, then sold, in June\nb,-987\nWeighed by the night shift\n",
        "id,y\n007,1423.37\nid,y\nb,-987\nTotal,436.37\n",
        '"z" "y"\n"007" 0 1423.37\n"b" 0 -987\n',
        "#FID IID y\n0 007 1423.37\n0 b -987\n",
    ],
)
def test_every_form_gives_the_same_records(saved, text):
    records = AnimalTable.of(read_table(saved(text), ["y"], missing=["NA"]), None)
    assert records.ids.tolist() == ["007", "b"]
    assert records.table.numbers("y").tolist() == [1423.37, -987]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id\ty\na\t1,234\nb\t1.5\n", "one decimal mark"),
        ("id\ty\tz\na\t1.234\t1,5\nb\t987\t2\n", "fraction or thousands"),
        ("id;y;z\na;1,234;1.5\nb;987;2\n", "fraction or thousands"),
        ("id\ty\na\t1,234.5\nb\t1,5\n", "'1,5' is not a number"),
        ("id\ty\na\t12,34.5\n", "is not a number"),
        ("id,y\na,1,5\nb,2\nc,3\n", "line 2: 3 cells"),
        ("id,y\na,1\nb,2\nc", "line 4: 1 cells"),
        ("a1 1 0.5\na2 1 0.7\n", "Add a row of column names"),
    ],
)
def test_an_ambiguity_is_named(saved, text, message):
    with pytest.raises(gpkit.InputError, match=message):
        read_table(saved(text), ["y"]).numbers("y")


def test_a_bull_may_be_called_total(saved):
    assert AnimalTable.of(read_table(saved("id,y\na,1\nb,2\nTotal,7\n")), None).ids[-1] == "Total"


@pytest.mark.parametrize("family", ["0", "{}"])
def test_plink_records_without_a_header(herd, saved, family):
    expected = gpkit.fit(**herd.options()).table("gebv").gebv
    lines = [
        f"{family.format(row.id)} {row.id} {row.y}\n" for row in herd.table.fillna(-9)[::-1].itertuples()
    ]
    result = gpkit.fit(**herd.options(pheno=saved("".join(lines)), trait="pheno1"))
    assert_array_equal(result.table("gebv").gebv, expected)


def test_an_iid_in_two_families_is_refused_even_for_repeated_records(herd, saved):
    with pytest.raises(gpkit.InputError, match="line 3: the IID a1 is in the families f and g"):
        gpkit.fit(**herd.options(pheno=saved("FID IID y\nf a1 1\ng a1 2\n"), random="IID"))


def test_ids_that_are_equal_as_numbers_are_two_animals(herd):
    expected = gpkit.fit(**herd.options()).table("gebv").gebv
    frame = herd.table.assign(id=["007", "7", "7.0", "1E5", "100000", "a#b", *herd.ids[6:]])
    write_bed(herd.folder / "herd", herd.counts, frame.id)
    assert_allclose(gpkit.fit(**herd.options(frame[::-1])).table("gebv").gebv, expected, atol=1e-6)


def test_zero_is_a_score_and_an_empty_cell_is_none(herd):
    scores = (herd.table.y.rank() // 25).astype("Int64")
    table = gpkit.fit(**herd.options(herd.table.assign(y=scores))).table("gebv")
    assert_array_equal(table.records, scores.notna())
    assert table.gebv.notna().all()


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-21", "2024/3/21", "20240321", "21.03.2024", "21/03/24", "3/21/2024", "21-Mar-24"),
        *("21MAR2024", "Thursday, March 21st, 2024", "2024-03-21T08:30:00", "2024-Mar-21"),
    ],
)
def test_dates(cell):
    assert day_numbers([cell], "born") == [date(2024, 3, 21).toordinal()]


@pytest.mark.parametrize("cell", ["01/02/2024", "01/02/2024 08:30:00.5"])
def test_day_and_month_are_not_guessed(cell):
    with pytest.raises(gpkit.InputError, match="day or the month"):
        day_numbers([cell], "born")


def test_a_workbook_reads_as_it_looks(tmp_path):
    cells = [["Weights"], [], ["ID", "born", "pen", "y"], [7, date(2024, 3, 1), "p1", 0.1 + 0.2]]
    cells += [[12345, None, None, 1.234], [276000912345678, None, 3, None], ["NA", None, 3, "#DIV/0!"]]
    book = workbook(path := tmp_path / "book.xlsx", May=cells)
    book["May"]["A4"].number_format, book["May"]["A5"].number_format = "000", '"NL"0-000'
    book["May"].merge_cells("C4:C5")
    book.save(path)
    table = read_table(path, ["y"])
    assert table.cells.tolist() == [
        ["007", "2024-03-01", "p1", "0.3"],
        ["NL12-345", "", "p1", "1.234"],
        ["276000912345678", "", "3", ""],
        ["NA", "", "3", "#DIV/0!"],
    ]
    with pytest.raises(gpkit.InputError, match="line 7, column y"):
        table.numbers("y")


def test_sheets_are_chosen_by_name_or_by_their_columns(herd):
    expected = gpkit.fit(**herd.options()).table("gebv").gebv
    records = [["id", "y"], *herd.table[["id", "y"]].dropna().to_numpy().tolist()]
    workbook(path := herd.folder / "book.xlsx", Old=[["id", "z"], ["a1", 1]], New=records)
    for name in (path, f"{path}#new"):
        assert_array_equal(gpkit.fit(**herd.options(pheno=name)).table("gebv").gebv, expected)
    with pytest.raises(gpkit.InputError, match=r"Name one, as in .*book\.xlsx#Old"):
        read_table(path)
    with pytest.raises(gpkit.InputError, match="no sheet 'May'"):
        gpkit.fit(**herd.options(pheno=f"{path}#May"))


PEDIGREES = {
    "header": "id,sire,dam\nc1,s1,d1\nc2,c1,0\n",
    "other order": "Herd book,,,\nDam ID,Sex,Animal ID,Sire ID\nNA,male,c2,c1\nd1,female,c1,s1\n",
    "no header": "c2 c1 .\nc1 s1 d1\n",
    "a sex column": "c1 s1 d1 x\nc2 c1 000 male\n",
    "foreign header": "Tier;Vater;Mutter\nc1;s1;d1\nc2;c1;\n",
    "fam": "f c1 s1 d1 1 -9\nf c2 c1 0 2 -9\n",
    "row numbers": ",tag,father,mother\n0,c1,s1,d1\n1,c2,c1,\n",
    "groups": " c1  s1  d1\n c2  c1  -2\n",
    "numbered groups": "s1 8 9 3\nd1 8 9 3\nc1 s1 d1 1\nc2 c1 9 2\n",
}


MARKS = st.lists(st.sampled_from([*'\n\r\t ,;|"#=-.0\0', "sep=", "id", "dam", "\ufeff"]), max_size=5).map(
    "".join
)
EDITS = st.lists(st.tuples(st.integers(0, 60), MARKS, st.integers(0, 25)), min_size=1, max_size=3)


@settings(max_examples=300)
@given(
    st.sampled_from([*PEDIGREES.values(), 'sep=;\nid;y\n="7";1.423,37\n', '"y"\n"a" 1\n', "0 a 1\n0 b 2\n"]),
    EDITS,
)
def test_damaged_tables_are_read_or_refused(saved, text, edits):
    for place, noise, lost in edits:
        text = text[:place] + noise + text[place + lost :]
    for read in (read_pedigree, read_names):
        with suppress(gpkit.InputError):
            read(saved(text), "utf-8")
    with suppress(gpkit.InputError):
        table = AnimalTable.of(read_table(saved(text), (), "utf-8"), None).table
        day_numbers(table.labels(table.names[-1]).tolist(), "a column")
        table.numbers(table.names[-1])


@given(st.integers(4, 5000), st.booleans())
def test_damaged_workbooks_are_read_or_refused(tmp_path, saved, place, cut):
    workbook(path := tmp_path / "book.xlsx", May=[["id", "y"], ["a", 1]])
    whole = path.read_bytes()
    with suppress(gpkit.InputError):
        read_table(saved(whole[:place] + (b"" if cut else b"\xff" + whole[place + 1 :]), "book.xlsx"))


def test_files_past_the_limits_are_refused(tmp_path, saved, monkeypatch):
    with pytest.raises(gpkit.InputError, match="over 1 MB"):
        read_text(saved(gzip.compress(b"0" * 2**21), "bomb.gz"), most_bytes=2**20)
    with pytest.raises(gpkit.InputError, match="over 1 MB"):
        read_config(saved("#" * 2**21))
    with saved("").open("wb") as sparse:
        sparse.truncate(2**31)
    with pytest.raises(gpkit.InputError, match=r"over 1\.0 GB"):
        read_table(tmp_path / "table.txt")
    monkeypatch.setattr(rows, "MOST_LINES", 9)
    with pytest.raises(gpkit.InputError, match="gpkit reads up to 9"):
        read_table(saved("id,y\n" + "a,1\n" * 9))


def test_workbooks_past_the_limits_are_refused(tmp_path):
    book = workbook(path := tmp_path / "book.xlsx", May=[["id", "y"], ["a", 1]])
    book["May"]["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(gpkit.InputError, match="a stray cell"):
        read_table(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("sheet.xml", "")
        archive.filelist[0].file_size = 2**31 - 1
    with pytest.raises(gpkit.InputError, match=r"over 1\.0 GB"):
        read_table(path)


def test_a_config_cannot_multiply_itself(saved):
    levels = "".join(f"k{level + 1}: &k{level + 1} [{f'*k{level}, ' * 9}]\n" for level in range(30))
    with pytest.raises(gpkit.InputError, match="a key is not a name"):
        read_config(saved(f"k0: &k0 [a]\n{levels}? *k30\n: 1\n"))


@pytest.mark.parametrize(
    "cell", ["15-févr.-19", "15/fev/2019", "15. Februar 2019", "15 de febrero de 2019", "15-FEB-19 08:30"]
)
def test_months_in_other_languages(cell):
    assert day_numbers([cell], "born") == [date(2019, 2, 15).toordinal()]


def test_months_that_start_alike_are_told_apart_or_unread():
    cells = ["1-juin-20", "1-juil.-20", "1-jui-20", "1 marraskuuta 2020"]
    assert day_numbers(cells, "born") == [*(date(2020, month, 1).toordinal() for month in (6, 7)), None, None]


@pytest.mark.parametrize(
    "cells", [["15-lut-19", "3-kwi-20"], ["2020-02-31", *(f"2020-03-{day}" for day in range(10, 30))]]
)
def test_unread_dates_do_not_become_groups(cells):
    with pytest.raises(gpkit.InputError, match=f"'{cells[0]}' is no known date"):
        years_of_days(cells, "born")


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("Les Prés", "Les  Prés"),
        ("La Ferme Haute", "La-Ferme-Haute"),
        ("north field", "north_field"),
        ("Farm 1", "Farm1"),
        ("Farm 1", "farm-01"),
    ],
)
def test_levels_that_differ_in_their_gaps_stop(tmp_path, usual, other):
    (tmp_path / "t.csv").write_text(f"id,herd\na,{usual}\nb,{usual}\nc,{other}\n", encoding="utf-8")
    with pytest.raises(gpkit.InputError, match=f"'{other}' differs from '{usual}'"):
        read_table(tmp_path / "t.csv", ["id"]).labels("herd")


def test_levels_whose_gaps_matter_stay_apart(tmp_path):
    levels = ["1-11", "11-1", "111", "-1", "1", "AB-C", "A-BC", "A-", "A"]
    (tmp_path / "t.csv").write_text("id,herd\n" + "".join(f"a{n},{each}\n" for n, each in enumerate(levels)))
    assert read_table(tmp_path / "t.csv", ["id"]).labels("herd").tolist() == levels


def test_a_percent_sign_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("id;dry\na;30,2%\nb;31,5%\n")
    with pytest.raises(gpkit.InputError, match="percent sign"):
        read_table(tmp_path / "t.csv", ["id"]).numbers("dry")
