"""VCF as text. The ALT allele is counted: from DS where a marker has it, else from GT."""

from pathlib import Path

import numpy as np

from gpkit.data.collecting import collected, in_blocks
from gpkit.data.genotypes import Genotypes
from gpkit.formats import text_loops
from gpkit.formats.dosage_cells import SLACK, DosageCells
from gpkit.formats.genotypes import Reading
from gpkit.formats.lines import decoded, first_line, line_error, lines_of, shown, width_error
from gpkit.formats.marker_rows import MarkerRows
from gpkit.formats.text_loops import HAPLOID
from gpkit.numerics.arrays import Array, Bytes, Floats
from gpkit.numerics.packed import MISSING

FIXED_COLUMNS = 9
NOT_A_CALL = "is not a call of one or two of the marker's alleles. Polyploid calls cannot be used"
NO_GENOTYPES = "has neither GT nor DS"


def read_vcf(path: Path, reading: Reading) -> Genotypes:
    lines = lines_of(path)
    number, top = first_line(path, lines, b"##")
    header = top.rstrip().split(b"\t")
    if header[0] != b"#CHROM" or len(header) <= FIXED_COLUMNS:
        raise line_error(
            path, number, "a VCF needs a line from #CHROM to FORMAT and the animals, between tabs"
        )
    ids = decoded(path, header[FIXED_COLUMNS:], reading.encoding)
    markers, cells = MarkerRows(path, reading.encoding), DosageCells(path, len(ids), b"\t")
    vcf_calls = text_loops.loop_for(path, text_loops.vcf_calls)
    vcf_dosages = text_loops.loop_for(path, text_loops.vcf_dosages)

    def row(number: int, line: bytes) -> Array:
        if len(fixed := line.rstrip().split(b"\t", FIXED_COLUMNS)) <= FIXED_COLUMNS:
            raise width_error(path, number, len(fixed), len(header), "columns")
        chromosome, position, name, ref, alt, _, _, _, keys, text = fixed
        markers.add(number, chromosome, name, position, alt, ref)

        def owner(cell: int) -> str:
            label = chromosome + b":" + position if name == b"." else name
            return f"marker {shown(label)} of {ids[min(cell, len(ids) - 1)]}"

        fields = keys.split(b":")
        if b"," in alt:
            return np.full(len(ids), MISSING, np.uint8)
        field = fields.index(b"DS") if b"DS" in fields else -1
        if field > 0 and fields[0] == b"GT" and alt != b".":
            plain = np.empty(len(ids), np.float32)
            if vcf_dosages(text + text_loops.PADDING, field, plain):
                return plain
        dosages = cells.read(number, text, owner, field) if field >= 0 else None
        if fields[0] == b"GT":
            found = vcf_calls(text, int(alt != b"."), calls := np.empty(len(ids), np.uint8))
            if found < 0:
                cell = text.split(b"\t")[-1 - found]
                raise line_error(path, number, f"'{shown(cell)}' at {owner(-1 - found)} {NOT_A_CALL}")
            if found != len(ids):
                raise width_error(path, number, found, len(ids), "genotypes")
        elif dosages is not None:
            calls = np.full(len(ids), MISSING, np.uint8)
        else:
            raise line_error(path, number, f"its FORMAT {NO_GENOTYPES}, or GT is not the first")
        return combined(calls, dosages)

    return markers.genotypes(ids, collected(str(path), in_blocks(row(*own) for own in lines)))


def combined(calls: Bytes, dosages: Floats | None) -> Array:
    """Dosages, else calls. One allele counts as two of its kind, as in PLINK."""
    counts = calls & (HAPLOID - 1)
    if dosages is None:
        return counts
    # Programs differ: a haploid's dosage runs to 1 in most, but to 2 in some.
    haploid = (calls >= HAPLOID) & (dosages != MISSING)
    if haploid.any() and dosages[haploid].max() <= 1 + SLACK:
        dosages = np.where(haploid, np.minimum(2 * dosages, 2), dosages)
    return np.where(dosages == MISSING, counts, dosages)
