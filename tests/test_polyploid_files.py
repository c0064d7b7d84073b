"""Each way of writing a polyploid's genotypes gives its doses, or a refusal that names the cause."""

import shutil
import subprocess

import numpy as np
import pytest
from clones import make_clones
from genotype_files import either_loop as either_loop
from genotype_files import read
from numpy.testing import assert_allclose, assert_array_equal

import gpkit
from gpkit import InputError

VCF = "##fileformat=VCFv4.2\n##contig=<ID=1>\n" + "".join(
    f'##FORMAT=<ID={key},Number=1,Type={kind},Description="">\n'
    for key, kind in (("GT", "String"), ("DS", "Float"))
)


def doses_of(genotypes):
    """The copies of A, or of the allele that a file without letters counts."""
    doses = genotypes.calls.doses().T
    return np.where(genotypes.markers.allele == "G", genotypes.calls.ploidy - doses, doses)


@pytest.fixture(params=["vcf", "bcf"])
def variants(request, tmp_path):
    """Reads the rows of a VCF of x, y and z, as text or through a BCF."""

    def written(*rows, **reading):
        header = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT x y z"
        lines = (f"1 {place} m{place} G A . . . {row}" for place, row in enumerate(rows, 1))
        (path := tmp_path / "g.vcf").write_text(VCF + "\n".join([header, *lines, ""]).replace(" ", "\t"))
        if request.param == "bcf":
            if not shutil.which("bcftools"):
                pytest.skip("needs bcftools")
            subprocess.run(["bcftools", "view", "-Ob", "-o", tmp_path / "g.bcf", path], check=True)
        return read(path.with_suffix(f".{request.param}"), **reading)

    return written


@pytest.mark.parametrize("ploidy", [3, 4, 6, 8])
def test_each_spelling_gives_the_doses(tmp_path, ploidy, either_loop):
    clones = make_clones(tmp_path, ploidy + ploidy % 2, count=26, markers=30, founders=6)
    clones.ploidy, clones.doses = ploidy, np.minimum(clones.doses, ploidy)
    rng = np.random.default_rng(0)
    spellings = [
        "{:g}".format,
        "{:.2f}".format,
        clones.letters,
        lambda dose: clones.letters(dose, "/", no_call="./."),
        lambda dose: clones.letters(dose, alleles="AB", no_call="NC"),
        lambda dose: "".join(rng.permutation(list(clones.letters(dose, no_call="N" * ploidy)))),
        lambda dose: clones.letters(dose, "/", "10", "/".join("." * ploidy)),
    ]
    for spell in spellings:
        for turned in (False, True):
            path = clones.geno(spell=spell, turned=turned)
            genotypes = read(path, ploidy=ploidy, rows="markers" if turned else "animals")
            assert_array_equal(genotypes.ids, clones.ids)
            assert_array_equal(doses_of(genotypes), clones.doses)
    for keys, given in (("GT", None), ("GT:DS", None), ("DS", ploidy)):
        assert_array_equal(doses_of(read(clones.vcf(keys=keys), ploidy=given)), clones.doses)


def test_a_vcf_states_its_ploidy(variants):
    genotypes = variants(
        "GT ./. . ./././.", "GT 0/0/./1 1|1|0|1 0/0/0/0", "GT:DS 1/1/1/1:3.6 0/0/0/1:. ./.:2.5"
    )
    assert genotypes.calls.ploidy == 4
    assert_allclose(doses_of(genotypes).T, [[np.nan] * 3, [np.nan, 3, 0], [3.6, 1, 2.5]], rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["GT 0/0/0/1 0/1 0/0/1/1"], "marker m1 of y is not a call of 4 .* only one ploidy"),
        (["GT 0/0/0/1 1 0/0/1/1"], "marker m1 of y is not a call of 4"),
        (["GT 0/0/0/1 0/0/0/2 0/0/1/1"], "marker m1 of y is not a call of 4"),
        (
            ["GT 0/1 0/1 0/0", "GT 0/1 0/1/1/1 0/0"],
            "marker m2 of y is not a call of one or two .* one ploidy",
        ),
        (["GT:DS 0/0/0/1:1 1/1/1/1:4.5 0/0/0/0:0"], "marker m1 of y is not a dosage from 0 to 4"),
        (["DS 1 3.2 0"], "marker m1 of y is not a dosage from 0 to 2.*--ploidy"),
        (["GT:DS 0/0/0/1:3 1/1/1/1:0 0/0/0/0:4"], "has 1 ALT alleles by GT and 3 by DS"),
        (["GT " + " ".join(["0/" * 9 + "1"] * 3)], "highest ploidy is 8"),
    ],
)
def test_unusable_vcf_calls_are_named(variants, rows, message):
    with pytest.raises(InputError, match=message):
        variants(*rows)


@pytest.mark.parametrize(
    ("cells", "ploidy", "message"),
    [
        ("3,4", None, "'3' at marker m1 of y .* --ploidy 4"),
        ("6,1", None, "--ploidy 6"),
        ("4,5", 4, "'5' at marker m2 of y is not a dosage from 0 to 4. That is above the ploidy"),
        ("4,9", 4, "--missing=9"),
        ("4,-1", 4, "--missing=-1"),
        ("-2,1", 4, "count them from 0"),
    ],
)
def test_a_dose_out_of_range_is_named(tmp_path, cells, ploidy, message):
    (tmp_path / "g.csv").write_text(f"id,m1,m2\nx,0,2\ny,{cells}\n")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "g.csv", ploidy=ploidy)


@pytest.mark.parametrize(
    ("cell", "ploidy", "message"),
    [
        ("AAAA", None, "give --ploidy 4"),
        ("AAAA", 6, "not a call of 6 alleles"),
        ("AG", 4, "'AG' at marker m1 of y is not a call of 4 alleles.*only one ploidy"),
        ("AAAG.", 4, "'AAAG.' at marker m1 of y"),
        ("AAA-", 4, "'AAA-' at marker m1 of y"),
        ("AAQA", 4, "'AAQA' at marker m1 of y"),
    ],
)
def test_letters_of_another_ploidy_are_named(tmp_path, cell, ploidy, message):
    (tmp_path / "g.csv").write_text(f"id,m1,m2\nx,AAAG,CCTT\ny,{cell},CCCC\n")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "g.csv", ploidy=ploidy)


def test_a_third_allele_leaves_its_marker_out(tmp_path):
    (tmp_path / "g.csv").write_text("id,m1,m2,m3\nx,AACG,AAAC,GGGT\ny,AAGG,AAAG,TTTT\nz,AAAA,AAAA,GGNN\n")
    genotypes = read(tmp_path / "g.csv", ploidy=4)
    assert genotypes.multiallelic == ("m1", "m2")
    assert_array_equal(genotypes.calls.doses(), [[3, 0, np.nan]])


def test_a_code_for_no_record_is_still_a_dose(tmp_path):
    (tmp_path / "g.csv").write_text("id,m1,m2,m3\nx,0,4,9\ny,3,1,2\n")
    doses = read(tmp_path / "g.csv", ploidy=4, missing=("3", "4", "9")).calls.doses()
    assert_array_equal(doses.T, [[0, 4, np.nan], [3, 1, 2]])


def test_a_hapmap_and_a_table_with_a_map(tmp_path):
    facts = "rs# alleles chrom pos strand assembly# center protLSID assayLSID panelLSID QCcode"
    text = (
        f"{facts} x y\ns1 A/G 1 5 + NA NA NA NA NA NA AAAG GGGG\ns2 C/T 2 9 + NA NA NA NA NA NA NNNN CCTT\n"
    )
    (tmp_path / "g.hmp.txt").write_text(text.replace(" ", "\t"))
    (tmp_path / "g.csv").write_text("marker,chrom,position,x,y\ns1,1,5,3,0\ns2,2,9,NA,2\n")
    for name in ("g.hmp.txt", "g.csv"):
        genotypes = read(tmp_path / name, ploidy=4)
        assert_array_equal(genotypes.calls.doses(), [[3, 0], [np.nan, 2]])
        assert genotypes.markers.position.tolist() == [5, 9]


def test_batches_merge_at_one_ploidy(tmp_path, herd):
    clones = make_clones(tmp_path, 6)
    swapped = clones.geno("b.csv", clones.letters, slice(50, None))
    batches = [clones.vcf(rows=slice(50)), swapped]
    whole, merged = (
        gpkit.fit(**clones.fitting(geno=geno)).table("gebv") for geno in (clones.geno(), batches)
    )
    assert_allclose(merged.gebv, whole.gebv, atol=1e-5)
    with pytest.raises(InputError, match=r"has a ploidy of 6, and .*herd.bed one of 2"):
        gpkit.fit(**clones.fitting(geno=[batches[0], herd.geno], ploidy=None))
    with pytest.raises(InputError, match=r"herd.bed has calls of 2 alleles, but --ploidy"):
        gpkit.fit(**clones.fitting(geno=herd.geno))


def test_diploids_in_a_table_of_tetraploids(tmp_path):
    clones = make_clones(tmp_path)
    clones.doses[[5, 6]] //= 2
    with pytest.raises(InputError, match=r"no dose above 2 for c5, c6.*--remove"):
        gpkit.fit(**clones.fitting())
    (tmp_path / "diploids.txt").write_text("c5\nc6\n")
    assert len(gpkit.fit(**clones.fitting(remove=tmp_path / "diploids.txt")).table("gebv")) == 78
    assert len(gpkit.fit(**clones.fitting(trust_coding=True)).table("gebv")) == 80
    clones.doses //= 2
    with pytest.raises(InputError, match="no dose above 2 at all"):
        gpkit.fit(**clones.fitting())


def test_shares_of_the_allele_are_named(tmp_path):
    clones = make_clones(tmp_path)
    clones.doses /= 4
    with pytest.raises(InputError, match=r"shares of the allele\. Multiply them by 4"):
        gpkit.fit(**clones.fitting())


def test_select_tells_a_tables_rows_by_the_ids_of_its_values(tmp_path):
    clones = make_clones(tmp_path)
    fitted = gpkit.fit(**clones.fitting())
    square = (
        clones.cells("{:g}".format).rename_axis("name").rename(columns=lambda name: name.replace("m", "c0"))
    )
    square.to_csv(tmp_path / "unclear.csv")
    options = {"geno": tmp_path / "unclear.csv", "ploidy": 4, "inbreeding_rate": 0.05, "no_sexes": True}
    found = gpkit.select(fitted, **options, out=tmp_path / "found")
    told = gpkit.select(fitted, **options, geno_rows="individuals", out=tmp_path / "told")
    assert found.table("contributions").equals(told.table("contributions"))
