"""What reading .ped, VCF and .pgen costs, beside PLINK's conversion of the same file to .bed."""

import shlex
import shutil
import sys

from harness import THREADS, WORK, gpkit, once, side_by_side, simulated

ANIMALS, MARKERS = 3750, 46_000
PLINK_FLAGS = f"--chr-set 30 --threads {THREADS} --memory 8000"
WRITING = {
    "ped": "plink1.9 --recode",
    "vcf": "plink2 --export vcf id-paste=iid",
    "pgen": "plink2 --make-pgen",
}
CONVERTING = {
    "ped": ("plink1.9 --file {}", "plink2 --pedmap {}"),
    "vcf": ("plink1.9 --vcf {}.vcf --const-fid", "plink2 --vcf {}.vcf"),
    "pgen": ("plink2 --pfile {}",),
}
READING = """
import pathlib, sys
from gpkit.formats.genotypes import Reading, format_of
path = pathlib.Path(sys.argv[1])
format_of(path).read(path, Reading())
"""


def written(data, extension):
    if not (WORK / f"{data}.{extension}").exists():
        once(f"{WRITING[extension]} {PLINK_FLAGS} --bfile {data} --out {data}")
    return f"{data}.{extension}"


def added_to_a_fit(extension, repeats=5):
    data = simulated("medium", ANIMALS, MARKERS)
    fits = [
        gpkit(f"fit --geno {own} --pheno {data}.records.tsv --out out/formats")
        for own in (f"{data}.bed", written(data, extension))
    ]
    peers = [f"{own.format(data)} {PLINK_FLAGS} --make-bed --out out/plink" for own in CONVERTING[extension]]
    from_bed, ours, *theirs = side_by_side([*fits, *peers], repeats)
    best, peer = min(zip(theirs, peers, strict=True), key=lambda pair: pair[0].seconds)
    added = ours.seconds - from_bed.seconds
    print(
        f"| .{extension} in a fit, {ANIMALS:,} x {MARKERS:,} | {added:.2f} s, {ours.gigabytes:.2f} GB "
        f"| {peer.split()[0]} --make-bed | {best} | {best.seconds / max(added, 0.01):.2f} |",
        flush=True,
    )


def ten_times(extension):
    small, large = (
        written(simulated(name, ANIMALS, markers), extension)
        for name, markers in (("medium", MARKERS), ("long", 10 * MARKERS))
    )
    commands = [shlex.join([sys.executable, "-c", READING, own]) for own in (large, small)]
    ours, tenth = side_by_side(commands, 1)
    packed = (WORK / "long.bed").stat().st_size / 2**30
    print(
        f"| reading .{extension}, {ANIMALS:,} x {10 * MARKERS:,} ({packed:.2f} GB packed) | {ours} "
        f"| a tenth of it | {tenth} | {tenth.seconds / ours.seconds:.2f} |",
        flush=True,
    )


def formats(options):
    """Needs 16 GB of disk."""
    if shutil.which("plink1.9") and shutil.which("plink2"):
        for extension in WRITING:
            added_to_a_fit(extension)
            ten_times(extension)
