"""gpkit beside its peers, whole process, on two threads. Prints a Markdown table."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path

from harness import THREADS, confine, gpkit, once, side_by_side, simulated, unit

WHEAT = Path(__file__).resolve().parents[2] / "shared" / "data" / "wheat"


def large():
    return simulated("large", 10_000, 50_000, "--candidates 500")


def medium():
    return simulated("medium", 3750, 46_000)


def compare(job, arguments, peers, repeats):
    ours, *others = side_by_side([gpkit(arguments), *peers.values()], repeats)
    for peer, theirs in zip(peers, others, strict=True):
        print(f"| {job} | {ours} | {peer} | {theirs} | {theirs.seconds / ours.seconds:.2f} |", flush=True)


def janusx_fit(options, data):
    return f"{options.janusx} gs -bfile {data} -p {data}.records.tsv -BLUP -maf 0 -o jx"


def records(data):
    return f"--bfile {data} --pheno {data}.records.tsv"


def grm(options):
    gaps = simulated("gaps", 10_000, 50_000, "--missing-rate 0.01")
    for data, job in ((large(), "build-grm, 10,000 x 50,000"), (gaps, "the same, 1% missing")):
        peers = {"JanusX": f"{options.janusx} grm -bfile {data} -maf 0 -o jx"}
        if shutil.which("plink2"):
            flags = f"--chr-set 30 --nonfounders --threads {THREADS} --make-rel cov bin4"
            peers["PLINK 2"] = f"plink2 --bfile {data} {flags} --out out/plink"
        compare(job, f"build-grm --bfile {data} --out out/grm", peers, options.repeats)


def fit(options):
    arguments = f"fit {records(medium())} --out out/medium"
    compare("fit, 3,750 x 46,000, 3,000 records", arguments, {"JanusX": janusx_fit(options, medium())}, 9)
    arguments, peers = f"fit {records(large())} --out out/large", {"JanusX": janusx_fit(options, large())}
    compare("fit, 10,000 x 50,000, 8,000 records", arguments, peers, options.repeats)
    predict = "predict out/large.model --bfile large.candidates --out out/candidates"
    compare("predict 500 from that model", predict, {"its fit": gpkit(arguments)}, 3)


def small(options):
    if (options.wheat / "geno.bed").exists():
        job, folder = "fit, wheat (599 x 1,279)", shlex.quote(str(options.wheat.resolve()))
        data = f"--geno {folder}/geno.bed --pheno {folder}/pheno.csv --trait env1"
    else:
        job, name = "fit, simulated 599 x 1,279", simulated("small", 599, 1279)
        data = f"--bfile {name} --pheno {name}.pheno.tsv --trait eggs"
    imports = f'{shlex.quote(sys.executable)} -c "import numpy, pandas, scipy.linalg"'
    compare(job, f"fit {data} --out out/small", {"importing numpy, pandas, scipy.linalg": imports}, 9)


GROUPS = {group.__name__: group for group in (grm, fit, small)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"among {', '.join(GROUPS)}; by default all")
    parser.add_argument("--janusx", required=True, type=lambda path: shlex.quote(str(Path(path).absolute())))
    parser.add_argument("--wheat", type=Path, default=WHEAT, help="a folder with geno.bed and pheno.csv")
    parser.add_argument("--repeats", type=int, default=1, help="of the jobs on which a peer takes minutes")
    options = parser.parse_args()
    confine()
    once(janusx_fit(options, medium()))  # warms it up
    options.unit = unit()
    print(f"One unit is {options.unit:.2f} s.\n")
    print("| job | gpkit | beside | which takes | ratio |\n|---|---|---|---|---|")
    for name in options.groups or GROUPS:
        GROUPS[name](options)
