"""gpkit on shapes that it was not tuned to, and through each interface. Prints Markdown tables."""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import GPKIT, WORK, confine, gpkit, once, side_by_side, simulated
from records import trait_records


def wide():
    """500 x 2 million: a panel of 50,000, forty times over."""
    data = simulated("narrow", 500, 50_000)
    if not (WORK / "wide.bim").exists():
        packed = (WORK / f"{data}.bed").read_bytes()
        (WORK / "wide.bed").write_bytes(packed[:3] + packed[3:] * 40)
        for suffix in ("fam", "records.tsv"):
            (WORK / f"wide.{suffix}").write_bytes((WORK / f"{data}.{suffix}").read_bytes())
        (WORK / "wide.bim").write_text(
            "".join(f"1\tm{own}\t0\t{own + 1}\tA\tG\n" for own in range(2_000_000))
        )
    return "wide"


def dosages():
    """A VCF with DS, of 2,000 x 20,000."""
    data, path = simulated("imputed", 2000, 20_000), WORK / "imputed.vcf"
    if not path.exists():
        ids, rng = (WORK / f"{data}.fam").read_text().split()[1::6], np.random.default_rng(1)
        packed = np.fromfile(WORK / f"{data}.bed", np.uint8)[3:].reshape(-1, len(ids) // 4)
        cells = np.array(
            [f"{['0/0', '0/1', '1/1'][round(own / 100)]}:{own / 100:g}" for own in range(201)], object
        )
        with path.open("w") as file:
            file.write("##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t")
            file.write("\t".join(ids) + "\n")
            for number, row in enumerate(packed, 1):
                counts = np.array([200, 0, 100, 0])[(row[:, None] >> np.array([0, 2, 4, 6]) & 3).ravel()]
                noisy = np.clip(counts + rng.integers(-20, 21, len(ids)), 0, 200)
                file.write(f"1\t{number}\tm{number}\tG\tA\t.\t.\t.\tGT:DS\t" + "\t".join(cells[noisy]) + "\n")
    return data


def inbred():
    if not (path := WORK / "inbred.records.tsv").exists():
        once(f"{shlex.quote(GPKIT)} simulate --design trial --animals 3000 --markers 20000 --out inbred")
        plots = pd.read_csv(WORK / "inbred.pheno.tsv", sep="\t").query("id.str.startswith('L')")
        plots["yield"] -= plots.groupby("site")["yield"].transform("mean")
        plots.groupby("id")["yield"].mean().to_csv(path, sep="\t")
    return "inbred"


def groups():
    data = simulated("herds", 8000, 20_000)
    table = pd.read_csv(WORK / f"{data}.records.tsv", sep="\t")
    table.assign(group=np.random.default_rng(1).permutation(len(table)) % 2000).to_csv(
        WORK / "groups.csv", index=False
    )
    return f"--bfile {data} --pheno groups.csv --trait eggs --fixed group"


def plain(data, ours="", theirs=""):
    """Our arguments and JanusX's."""
    records = f"{data}.records.tsv"
    return f"--bfile {data} --pheno {records} {ours}", f"-bfile {data} -p {records} {theirs}"


def many_traits():
    data = simulated("traits", 2500, 20_000)
    records, traits = trait_records(data, 30), ",".join(f"t{own + 1}" for own in range(30))
    return f"--bfile {data} --pheno {records} --trait {traits}", f"-bfile {data} -p {records}"


SHAPES = {
    "200 x 10,000": lambda: plain(simulated("tiny", 200, 10_000)),
    "500 x 2 million": lambda: plain(wide()),
    "40,000 x 3,000": lambda: plain(simulated("tall", 40_000, 3000)),
    "20% missing, 4,000 x 30,000": lambda: plain(
        simulated("sparse", 4000, 30_000, "--missing-rate 0.2"), "--no-qc", "-geno 1"
    ),
    "dosages, VCF of 2,000 x 20,000": lambda: (
        f"--geno {dosages()}.vcf --pheno imputed.records.tsv",
        "-vcf imputed.vcf -p imputed.records.tsv",
    ),
    "inbred lines, 3,000 x 20,000": lambda: plain(inbred()),
    "30 traits, 2,500 x 20,000": many_traits,
    "2,000 groups, 8,000 x 20,000": lambda: (groups(), None),
}


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def beside(shape, ours, theirs):
    own, *peer = side_by_side([ours, *filter(None, [theirs])], 1)
    row(shape, own, *((peer[0], f"{peer[0].seconds / own.seconds:.1f}") if peer else ("", "")))


def shapes(options):
    row("fit", "gpkit", "JanusX", "ratio"), row(*["---"] * 4)
    janusx = f"{options.janusx} gs -BLUP -maf 0 -o jx"
    for shape, arguments in SHAPES.items():
        if options.only in shape:
            ours, theirs = arguments()
            beside(shape, gpkit(f"fit {ours} --out out/shape"), theirs and f"{janusx} {theirs}")
    ours, theirs = plain(simulated("usual", 5000, 40_000))
    command = f"{shlex.quote(GPKIT)} fit {ours} --out out/shape"
    if options.only in (shape := "one thread, 5,000 x 40,000"):
        beside(shape, f"taskset -c 0 {command}", f"taskset -c 0 {janusx} {theirs} -t 1")
    if options.only in (shape := "the first run, 5,000 x 40,000"):
        with tempfile.TemporaryDirectory() as folder:
            beside(shape, f"env NUMBA_CACHE_DIR={folder} {command}", f"{janusx} {theirs}")


def interfaces(options):
    data = simulated("barn", 1200, 10_000, "--ungenotyped 3000 --candidates 90")
    files = {"geno": f"{data}.bed"}
    records = files | {"pheno": f"{data}.pheno.tsv", "trait": "eggs", "population": "line"}
    family = {"pedigree": f"{data}.pedigree.tsv"}
    chosen = {"animals": f"{data}.animals.tsv", "candidates": "generation=5", "inbreeding_rate": 0.01}
    jobs = {
        "qc": records | family,
        "build-grm": files,
        "fit": records | family | {"model": "ssgblup"},
        "predict": {"model": "out/fit.model", "geno": f"{data}.candidates.bed"} | family,
        "validate": records | {"model": "gblup,rbf", "holdout": "generation=5"},
        "select": {"tables": "out/fit"} | chosen | family,
        "compare": {"old": "out/fit", "new": "out/fit"},
        "report": {"prefix": "out/fit"},
    }
    row("command", "shell", "config file", "Python"), row(*["---"] * 4)
    for name, own in jobs.items():
        own = own | {"out": f"out/{name}"}
        (WORK / "job.yaml").write_text("".join(f"{key}: {value}\n" for key, value in own.items()))
        arguments = {
            "predict": ["model"],
            "select": ["tables"],
            "compare": ["old", "new"],
            "report": ["prefix"],
        }
        flags = (
            f"{value}" if key in arguments.get(name, ()) else f"--{key.replace('_', '-')} {value}"
            for key, value in own.items()
        )
        call = f"import gpkit; gpkit.{name.replace('-', '_')}(**{own!r})"
        commands = [f"{shlex.quote(GPKIT)} {name} {rest}" for rest in (" ".join(flags), "--config job.yaml")]
        once(commands[0])
        timings = side_by_side([*commands, shlex.join([sys.executable, "-c", call])], 3)
        row(name, *(f"{own.seconds:.2f} s" for own in timings))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--janusx", required=True, type=lambda path: shlex.quote(str(Path(path).absolute())))
    parser.add_argument("--only", default="", help="a part of one shape's name, or 'interfaces'")
    options = parser.parse_args()
    confine()
    shapes(options)
    if options.only in "interfaces":
        print()
        interfaces(options)
