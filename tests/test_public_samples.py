"""Files that other people's programs wrote. They are not part of the project, and are skipped if absent."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from genotype_files import counts_of, read, run
from herds import ROOT, read_pedigree
from numpy.testing import assert_allclose, assert_array_equal

import gpkit

SAMPLES = Path(os.environ.get("GPKIT_FORMAT_SAMPLES", ROOT.parent / "shared" / "data" / "formats"))
pytestmark = pytest.mark.skipif(not SAMPLES.exists(), reason="needs GPKIT_FORMAT_SAMPLES")
SHEEP = "plink1.9 --sheep --file"
READ_BY_PLINK = [
    ("plink_bed_and_ped/sample.bed", "plink2 --bfile {stem}"),
    ("plink_bed_and_ped/sample.ped", "plink1.9 --file {stem}"),
    ("plink_ped_sheep/Kijas2016_Sheep_subset.ped", SHEEP + " {stem}"),
    ("plink_raw/test.ped", SHEEP + " {stem}"),
    ("plink_raw/test.raw", SHEEP + " {stem}"),
    ("pgen/chr21_phase3_start.pgen", "plink2 --pfile {stem} vzs --max-alleles 2"),
    *((f"vcf_ds/set1{ending}", "plink2 --vcf {path} dosage=DS") for ending in ("a.vcf", "a.vcf.gz", "b.vcf")),
]


@pytest.mark.parametrize(("name", "command"), READ_BY_PLINK)
def test_as_plink_reads_them(tmp_path, name, command):
    path = SAMPLES / name
    export = "--export A-transpose" if "plink2" in command else "--recode A-transpose"
    run(tmp_path, f"{command.format(path=path, stem=path.with_suffix(''))} {export} --out x")
    theirs, ours = pd.read_csv(tmp_path / "x.traw", sep="\t", dtype=str), read(path)
    assert all(map(str.endswith, theirs.columns[6:], ours.ids))
    assert theirs.SNP.tolist() == ours.markers.name.tolist()
    counts = theirs.iloc[:, 6:].to_numpy(float).T
    counted, other = theirs.COUNTED.to_numpy(), theirs.ALT.to_numpy()
    same = np.where(counted == "0", other != ours.markers.allele, counted == ours.markers.allele)
    assert_allclose(counts_of(ours), np.where(same, counts, 2 - counts), atol=1e-3)


def test_hapmap_equals_its_numeric_export():
    letters, numbers = (
        read(SAMPLES / f"hapmap/mdp_{ending}.txt.gz") for ending in ("genotype_test.hmp", "numeric")
    )
    assert_array_equal(letters.ids, numbers.ids)
    assert len(letters.multiallelic) == 1
    numbers = numbers.select_markers(np.flatnonzero(numbers.markers.name != letters.multiallelic[0]))
    assert_array_equal(letters.markers.name, numbers.markers.name)
    # The export fills gaps, counts either allele, and gives 0 or 2 to some heterozygotes.
    ours, theirs = counts_of(letters), counts_of(numbers)
    agreeing = [
        ((ours == coding) | np.isnan(ours) | (ours == 1)).all(axis=0) for coding in (theirs, 2 - theirs)
    ]
    assert (ours[(theirs == 1) & ~np.isnan(ours)] == 1).all()
    assert np.any(agreeing, axis=0).all()


def test_finalreport():
    genotypes = read(SAMPLES / "finalreport_smarter/finalreport.txt")
    assert genotypes.ids.tolist() == ["1", "2"]
    assert_array_equal(counts_of(genotypes), [[2, 0], [1, np.nan]])


def test_blupf90(tmp_path):
    path = SAMPLES / "blupf90/snp6.txt"
    digits = [[*map(int, line.split()[1])] for line in path.read_text().splitlines()]
    assert_array_equal(counts_of(read(path)), digits)
    assert len(read_pedigree(SAMPLES / "blupf90/rawpedigree6.txt")) == 15
    assert len(read_pedigree(SAMPLES / "blupf90/simpedupg.txt")) == 4641
    files = {"geno": path, "pheno": path.with_name("rawdata6.txt"), "out": tmp_path / "run"}
    result = gpkit.fit(**files, pedigree=path.with_name("rawpedigree6.txt"), model="ssgblup", trait="V3")
    assert result.summary["fits"][0]["records"] == len(files["pheno"].read_text().splitlines())
