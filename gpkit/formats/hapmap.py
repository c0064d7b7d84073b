"""HapMap, as TASSEL and GAPIT write it: eleven columns about the marker, then a call for each animal."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from gpkit.data.collecting import collected, in_blocks
from gpkit.data.genotypes import Genotypes
from gpkit.formats.dosage_cells import separator_of, split_cells, unquoted
from gpkit.formats.genotypes import FORMATS, Reading
from gpkit.formats.letters import Letters
from gpkit.formats.lines import decoded, first_line, from_header, line_error, shown, width_error
from gpkit.formats.marker_rows import MarkerRows
from gpkit.numerics.arrays import Bytes

FIXED_COLUMNS = 11
ALLELES = [bytes([letter]) for letter in b"ACGT+-"]
PAIR_OF_CALL = {
    **{
        first + gap + second: first + second
        for first, gap, second in product([*ALLELES, b"N"], (b"", b"/"), [*ALLELES, b"N"])
    },
    **{letter: 2 * letter for letter in ALLELES},
    **{b"R": b"AG", b"Y": b"CT", b"S": b"CG", b"W": b"AT", b"K": b"GT", b"M": b"AC", b"0": b"+-"},
    **dict.fromkeys((b"N", b""), b"NN"),
}


def read_hapmap(path: Path, reading: Reading) -> Genotypes:
    lines = from_header(path, FORMATS["hapmap"].starts)
    number, top = first_line(path, lines, b"##")
    separator = separator_of(top)
    header = [*map(unquoted, split_cells(top.rstrip(separator), separator))]
    if len(header) <= FIXED_COLUMNS or header[1].lower() != b"alleles":
        raise line_error(path, number, "HapMap has rs#, alleles and nine more columns, then the animals")
    ids = decoded(path, header[FIXED_COLUMNS:], reading.encoding)
    markers, letters = MarkerRows(path, reading.encoding), Letters(path, b"N")

    def rows() -> Iterator[Bytes]:
        for marker, (number, line) in enumerate(lines):
            cells = line.replace(b'"', b"").split(separator.strip(b" ") or None)
            if len(cells) < len(header) or any(cells[len(header) :]):
                raise width_error(path, number, len(cells), len(header), "columns")
            name, _, chromosome, position = map(bytes.strip, cells[:4])  # the listed alleles are often wrong
            markers.add(number, chromosome, name, position, b"0", b"0")
            letters.reserve(marker + 1)
            pairs = _pairs(path, number, name, cells[FIXED_COLUMNS : len(header)])
            yield letters.counts(pairs, np.full(len(ids), marker, np.int32))

    calls = collected(str(path), in_blocks(rows()))
    return letters.named(markers.genotypes(ids, calls), reading.encoding, from_array=False)


def _pairs(path: Path, number: int, marker: bytes, calls: list[bytes]) -> Bytes:
    pair = {call: PAIR_OF_CALL.get(call.strip().upper(), b"") for call in set(calls)}
    for call in sorted(call for call in pair if not pair[call]):
        raise line_error(path, number, f"'{shown(call)}' at marker {shown(marker)} is not a HapMap call")
    return np.frombuffer(b"".join(map(pair.__getitem__, calls)), np.uint8)
