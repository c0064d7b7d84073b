"""DArT's reports. The SNP allele is counted.

A one-row report has 0 for the reference homozygote, 1 for the SNP homozygote and 2 for the heterozygote.
A two-row report has a row for each allele, with 1 where the allele is present. SilicoDArT's scores of
presence are read like a one-row report without heterozygotes.
"""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from gpkit.data.collecting import collected, in_blocks
from gpkit.data.genotypes import NO_LETTERS, UNKNOWN_ALLELE, Genotypes, Markers
from gpkit.formats.dosage_cells import DosageCells, Owner
from gpkit.formats.genotypes import Reading
from gpkit.formats.lines import decoded, line_error, shown
from gpkit.formats.marker_rows import MarkerRows
from gpkit.formats.table_axes import marker_column
from gpkit.formats.table_layout import SAMPLE_COLUMNS, Layout, Row
from gpkit.formats.table_words import DART_FACTS, DART_NAME
from gpkit.numerics.arrays import Bytes
from gpkit.numerics.packed import MISSING
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log

VARIANT = re.compile(rb"[0-9]+:([ACGT])>([ACGT])$")  # its place in the tag, the reference, the SNP allele
COUNT_OF_SCORE = np.array([0, 2, 1, MISSING], np.uint8)
COUNT_OF_PRESENCE = np.full((MISSING + 1, MISSING + 1), MISSING, np.uint8)  # by the reference, then the SNP
COUNT_OF_PRESENCE[[1, 1, 0], [0, 1, 1]] = 0, 1, 2


def may_be_dart(layout: Layout) -> bool:
    """Whether a table has one of DArT's columns, or its names for markers."""
    names = [
        *layout.header[:SAMPLE_COLUMNS],
        *(cell for row in layout.sample for cell in row[: layout.start]),
    ]
    return layout.place("alleleid", "cloneid", *DART_FACTS) is not None or any(map(DART_NAME.match, names))


def dart_genotypes(layout: Layout, reading: Reading) -> Genotypes:
    report = Report(layout, reading)
    first = list(islice(layout.rows(), 2))
    two_rows = len(first) == 2 and report.are_pair(*first)
    log.info(
        "%s is a DArT report with %s for each marker.", layout.path, "two rows" if two_rows else "one row"
    )
    calls = collected(str(layout.path), in_blocks(report.pairs() if two_rows else report.single_rows()))
    return report.markers.genotypes(report.ids, calls)


class Report:
    def __init__(self, layout: Layout, reading: Reading) -> None:
        self.layout, self.markers = layout, MarkerRows(layout.path, reading.encoding)
        self.ids = decoded(layout.path, layout.column_names, reading.encoding)
        self.cells = DosageCells(layout.path, layout.count, layout.separator, reading.missing)
        self.name, self.snp = marker_column(layout) or 0, layout.place("snp")
        # The columns of the map are named after the genome, as in Chrom_Rice_v9.
        self.chromosome, self.position = (
            layout.place(*(word for start in starts for word in layout.words if re.match(start, word)))
            for starts in (["chrom(?!pos)"], ["chrompossnp", "chrompos"])
        )

    def site(self, row: Row) -> tuple[bytes, bytes]:
        """The row's tag and its variant, which the row of a reference allele may leave empty."""
        name = row.facts[self.name]
        variant = VARIANT.search(name) or VARIANT.search(_fact(row, self.snp))
        tag = _fact(row, self.layout.place("cloneid")) or name.split(b"|")[0]
        return tag, variant[0] if variant else b""

    def are_pair(self, first: Row, second: Row) -> bool:
        """Whether two rows hold the two alleles of one marker."""
        tags, variants = zip(self.site(first), self.site(second), strict=True)
        return len(set(tags)) == 1 and len(set(variants) - {b""}) <= 1

    def single_rows(self) -> Iterator[Bytes]:
        sites, unpaired, heterozygous = set(), None, False
        for row in self.layout.rows():
            self._add_marker(row)
            scores = self._scores(row, 2)
            if not heterozygous:  # until a 2 is met, this may be a two-row report in another order
                heterozygous = 2 in scores
                if self.site(row) in sites or (self.snp is not None and not row.facts[self.snp]):
                    unpaired = unpaired or row
                sites.add(self.site(row))
            yield COUNT_OF_SCORE[scores]
        if unpaired and not heterozygous:
            raise self._unpaired(unpaired)

    def pairs(self) -> Iterator[Bytes]:
        rows = self.layout.rows()
        for reference in rows:
            if (snp := next(rows, None)) is None or not self.are_pair(reference, snp):
                raise self._unpaired(reference)
            if self._is_reference(snp) and not self._is_reference(reference):
                reference, snp = snp, reference
            self._add_marker(snp)
            yield COUNT_OF_PRESENCE[self._scores(reference, 1), self._scores(snp, 1)]

    def markers_in_header(self) -> Markers:
        """The markers in the header of a one-row report that was transposed to have animals in rows."""
        names = self.layout.column_names
        parts = (re.split(rb"\W+", name) for name in names)
        sites = {(words[0], *words[-3:]) for words in parts}  # the tag, and the variant's place and bases
        if len(sites) < len(names) and DART_NAME.match(names[0]):
            raise InputError(
                f"{self.layout.path} has two columns for a marker. Give the report with markers in rows."
            )
        for name in names:
            variant = VARIANT.search(name)
            counted, other = (variant[2], variant[1]) if variant else map(str.encode, NO_LETTERS)
            self.markers.add(self.layout.first_row - 1, b"", name, b"", counted, other)
        return self.markers.markers()

    def counts(self, row: Row, owner: Owner) -> Bytes:
        return COUNT_OF_SCORE[self._scores(row, 2, owner)]

    def _is_reference(self, row: Row) -> bool:
        name = row.facts[self.name]
        return b"--" in name or b"|Ref" in name or (self.snp is not None and not row.facts[self.snp])

    def _add_marker(self, row: Row) -> None:
        name = row.facts[self.name]
        if variant := VARIANT.search(_fact(row, self.snp)) or VARIANT.search(name):
            counted, other = variant[2], variant[1]
            if name == _fact(row, self.layout.place("cloneid")):  # a tag may have several variants
                name += b"-" + variant[0]
        else:
            counted, other = map(str.encode, NO_LETTERS if self.snp is None else 2 * (UNKNOWN_ALLELE,))
        self.markers.add(
            row.line, _fact(row, self.chromosome), name, _fact(row, self.position), counted, other
        )

    def _scores(self, row: Row, highest: int, owner: Owner | None = None) -> Bytes:
        name = shown(row.facts[self.name])
        owner = owner or (lambda cell: f"marker {name} of {self.ids[cell]}")
        try:
            values = self.cells.read(row.line, row.calls, owner)
        except InputError as error:
            if not any(number > highest for number in self.cells.numbers(row.calls)):
                raise
            raise self._not_scores(row, highest) from error
        scores = values.astype(np.uint8)
        if (scores != values).any() or (highest == 1 and 2 in scores):
            raise self._not_scores(row, highest)
        return scores

    def _not_scores(self, row: Row, highest: int) -> InputError:
        complaint = f"this DArT report should hold whole scores from 0 to {highest}"
        remedy = "Give the report of diploid SNP calls, not that of read counts. For doses, give --ploidy"
        return line_error(self.layout.path, row.line, f"{complaint}. {remedy}")

    def _unpaired(self, row: Row) -> InputError:
        complaint = f"the two rows of {shown(row.facts[self.name])} do not follow each other"
        return line_error(self.layout.path, row.line, f"{complaint}. Give the report in DArT's order")


def _fact(row: Row, place: int | None) -> bytes:
    return b"" if place is None else row.facts[place]
