"""gpkit beside its peers, whole process, on two threads. Prints a Markdown table."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path

from harness import THREADS, confine, gpkit, simulated, timed, unit

WHEAT = Path(__file__).resolve().parents[2] / "shared" / "data" / "wheat"


def large():
    return simulated("large", 10_000, 50_000, "--candidates 500")


def medium():
    return simulated("medium", 3750, 46_000)


def row(job, ours, peer, theirs):
    print(f"| {job} | {ours} | {peer} | {theirs} | {theirs.seconds / ours.seconds:.2f} |", flush=True)


def grm(options):
    gaps = simulated("gaps", 10_000, 50_000, "--missing-rate 0.01")
    for data, job in ((large(), "build-grm, 10,000 x 50,000"), (gaps, "the same, 1% missing")):
        ours = gpkit(f"build-grm --bfile {data} --out out/grm", options.repeats)
        row(
            job,
            ours,
            "JanusX",
            timed(f"{options.janusx} grm -bfile {data} -maf 0 -o jx", options.peer_repeats),
        )
        if shutil.which("plink2"):
            command = (
                f"plink2 --bfile {data} --chr-set 30 --threads {THREADS} --make-rel cov bin4 --out out/plink"
            )
            row(job, ours, "PLINK 2", timed(command, 1))
        else:
            print("plink2 is not on the PATH.", file=sys.stderr)


def fit(options):
    jobs = {medium(): "fit, 3,750 x 46,000, 3,000 records", large(): "fit, 10,000 x 50,000, 8,000 records"}
    for data, job in jobs.items():
        ours = gpkit(f"fit --bfile {data} --pheno {data}.records.tsv --out out/{data}", options.repeats)
        command = f"{options.janusx} gs -bfile {data} -p {data}.records.tsv -BLUP -maf 0 -o jx"
        repeats = options.repeats if data == medium() else options.peer_repeats
        row(job, ours, "JanusX", timed(command, repeats))
    predicted = gpkit(
        "predict out/large.model --bfile large.candidates --out out/candidates", options.repeats
    )
    row("predict 500 from that model", predicted, "its fit", ours)


def small(options):
    if (options.wheat / "geno.bed").exists():
        job, folder = "fit, wheat (599 x 1,279)", shlex.quote(str(options.wheat.resolve()))
        data = f"--geno {folder}/geno.bed --pheno {folder}/pheno.csv --trait env1"
    else:
        job, name = "fit, simulated 599 x 1,279", simulated("small", 599, 1279)
        data = f"--bfile {name} --pheno {name}.pheno.tsv --trait eggs"
    imports = timed(f'{shlex.quote(sys.executable)} -c "import numpy, pandas, scipy.linalg"', 9)
    row(job, gpkit(f"fit {data} --out out/small", 9), "importing numpy, pandas, scipy.linalg", imports)


GROUPS = {group.__name__: group for group in (grm, fit, small)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"among {', '.join(GROUPS)}; by default all")
    parser.add_argument("--janusx", required=True, type=lambda path: shlex.quote(str(Path(path).absolute())))
    parser.add_argument("--wheat", type=Path, default=WHEAT, help="a folder with geno.bed and pheno.csv")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-repeats", type=int, default=1)
    options = parser.parse_args()
    confine()
    timed(f"{options.janusx} gs -bfile {medium()} -p medium.records.tsv -BLUP -maf 0 -o jx", 1)  # warms it up
    options.unit = unit()
    print(f"One unit is {options.unit:.2f} s.\n")
    print("| job | gpkit | beside | which takes | ratio |\n|---|---|---|---|---|")
    for name in options.groups or GROUPS:
        GROUPS[name](options)
