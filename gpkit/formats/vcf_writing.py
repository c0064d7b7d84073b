"""Writing a compressed VCF whose ALT is the counted allele."""

import gzip
from pathlib import Path

import numpy as np

from gpkit.data.collecting import BLOCK_CALLS
from gpkit.data.genotypes import UNKNOWN_ALLELE, Markers
from gpkit.numerics.arrays import Texts
from gpkit.numerics.packed import MISSING, Calls
from gpkit.runtime.budget import spans

CALLS = ("0/0", "0/1", "1/1", "./.")
STEPS = 100  # A dosage is written in hundredths.
HEADER = (
    "##fileformat=VCFv4.2",
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
    '##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage of the ALT allele">',
)
COLUMNS = ("#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT")


def write_vcf(path: Path, ids: Texts, markers: Markers, calls: Calls, with_dosages: bool = False) -> None:
    """Write unphased diploid calls. `with_dosages` adds DS, and GT is then the nearest call."""
    keys, steps, cells = "GT", 1, [f"\t{call}" for call in CALLS]
    if with_dosages:
        keys, steps = "GT:DS", STEPS
        cells = [f"\t{CALLS[round(step / STEPS)]}:{step / STEPS:.2f}" for step in range(MISSING * STEPS)]
        cells.append("\t./.:.")
    table = np.array(cells, bytes)
    contigs = (f"##contig=<ID={name}>" for name in dict.fromkeys(markers.chromosome))
    ref, alt = (
        np.where(letters == UNKNOWN_ALLELE, ".", letters)
        for letters in (markers.other_allele, markers.allele)
    )
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 1, raw, mtime=0) as file:
        file.write("\n".join([*HEADER, *contigs, "\t".join([*COLUMNS, *ids]), ""]).encode())
        for rows in spans(len(markers), max(BLOCK_CALLS // len(ids), 1)):
            block = table[np.rint(steps * calls.select_markers(rows).unpack().astype(np.float32)).astype(int)]
            columns = (markers.chromosome, markers.position, markers.name, ref, alt)
            for *marker, row in zip(*(column[rows] for column in columns), block, strict=True):
                start = "\t".join(map(str, [*marker, ".", ".", ".", keys]))
                file.write(start.encode() + row.tobytes().replace(b"\0", b"") + b"\n")
