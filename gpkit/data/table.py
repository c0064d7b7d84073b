"""A table of text cells, and the rules that turn its columns into numbers and labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, count

import numpy as np

from gpkit.data.dates import respelt_days
from gpkit.data.labels import among, texts
from gpkit.data.numerals import NUMBER, OTHER_MARK, is_number, needs_mark, value_of
from gpkit.data.outliers import is_too_round
from gpkit.data.row_names import ID_NAMES, refuse_doubtful_ids
from gpkit.data.spellings import level_key
from gpkit.numerics.arrays import Flags, Floats, Integers, Texts
from gpkit.runtime.errors import MOST_REPORTED, InputError, Report, did_you_mean, refuse, some
from gpkit.runtime.progress import log

MISSING_WORDS = frozenset({"", "na", "nan", ".", "n/a", "#n/a"})
SENTINELS = (-9, -99, -999, -9999)
ANSWERS = {"y": 1, "yes": 1, "t": 1, "true": 1, "n": 0, "no": 0, "f": 0, "false": 0}
WHOLE = re.compile(r"^(-?[0-9]+)[.,]0{1,2}$")
LARGEST_NUMBER = 1e100


@dataclass(frozen=True)
class Table:
    source: str
    names: tuple[str, ...]
    cells: Texts  # rows x columns
    lines: Integers  # each row's line in the file
    decimal_comma: bool = False  # the file's separator says that 1,234 is a fraction
    missing: tuple[str, ...] = ()  # further codes, each CODE or COLUMN=CODE. NA says that -9 is data
    report: Report = refuse  # If this returns, a faulty cell counts as missing, or as its usual spelling.
    row_numbers: Sequence[str] = ()  # the first column of R or pandas, if it was left out
    commented: Sequence[tuple[str, int]] = ()  # the first cell and the line of each row that is commented out

    def __len__(self) -> int:
        return len(self.cells)

    def select(self, rows: Integers | Flags) -> "Table":
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def with_column(self, name: str, cells: Texts) -> "Table":
        return replace(self, names=(*self.names, name), cells=np.column_stack([self.cells, cells]))

    def without_column(self, name: str) -> "Table":
        place = self._place(name)
        names = self.names[:place] + self.names[place + 1 :]
        return replace(self, names=names, cells=np.delete(self.cells, place, axis=1))

    def has(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.names)

    def spelled(self, name: str) -> str:
        """The column's name as the file spells it."""
        return self.names[self._place(name)]

    def text(self, name: str) -> Texts:
        return self.cells[:, self._place(name)]

    def id_column(self, name: str | None = None, traits: Sequence[str] = ()) -> str:
        if name is not None:
            return self.spelled(name)
        usual = ("iid",) if self.has("fid") and self.has("iid") else ID_NAMES
        if named := next(filter(self.has, usual), None):
            return self.spelled(named)
        if len(self.names) > 2:
            refuse_doubtful_ids(self.source, self.names, self.cells, traits)
        return self.names[0]

    def coded(self, name: str) -> tuple[list[str], Integers]:
        """The distinct cells, and each row's place among them: -1 where it is missing."""
        first: dict[str, int] = {}  # the row in which each cell first occurs
        rows = np.fromiter(map(first.setdefault, self.text(name).tolist(), count()), np.intp, len(self))
        present, place = self._are_present(name, list(first)), np.full(len(self), -1)
        place[list(compress(first.values(), present))] = np.arange(sum(present))
        return list(compress(first, present)), place[rows]

    def recorded(self, *names: str) -> Flags:
        """Whether each row has a value in any of these columns."""
        return np.any([self.coded(name)[1] >= 0 for name in names], axis=0)

    def labels(self, name: str) -> Texts:
        """The column as levels of a factor, with '' where it is missing."""
        cells = self.text(name)
        label = {cell: plain_label(cell) for cell in self.coded(name)[0]}
        if len(set(map(_level_of, label))) < len(set(label.values())):
            usual = {cell: label[best] for cell, best in usual_spellings(filter(label.get, cells)).items()}
            for cell in [cell for cell in label if usual[cell] != label[cell]][:MOST_REPORTED]:
                complaint = f"differs from '{usual[cell]}' only in letter case or spelling. Spell it one way"
                self.report(self.error(name, cell, f"{complaint}, or rename one if they are two levels"))
            label = usual
        for cell, first in respelt_days(label)[:MOST_REPORTED]:
            self.report(self.error(name, cell, f"is the same day as '{first}'. Write all dates in one way"))
        value = {cell: _number(cell) if NUMBER.fullmatch(cell) else 0 for cell in label}
        label |= dict.fromkeys(self._sentinels(name, value, None), "")
        return texts(label.get(cell, "") for cell in cells)

    def is_numeric(self, name: str) -> bool:
        return all(map(is_number, self.coded(name)[0]))

    def numbers(self, name: str) -> Floats:
        """The column as numbers, with NaN where it is missing. Yes and no are 1 and 0."""
        present, place = self.coded(name)
        if _are_answers(present, place):
            log.info(
                "In %s, the column %s is read as 1 for yes and 0 for no.", self.source, self.spelled(name)
            )
            values = np.array([ANSWERS.get(cell.casefold(), np.inf) for cell in present], float)
            complaint = "is neither yes nor no, as the other cells are. Correct it, or write NA"
        else:
            mark = self._decimal_mark(name, present)
            values, complaint = np.array([value_of(cell, mark) for cell in present]), ""
        wrong = np.abs(values) > LARGEST_NUMBER
        for cell in (present[index] for index in np.flatnonzero(wrong)[:MOST_REPORTED]):
            self.report(self.error(name, cell, complaint or _no_number(cell, wrong, place)))
        if np.isin(values, SENTINELS).any():
            value = dict(compress(zip(present, values.tolist(), strict=True), ~wrong))
            used = place[place >= 0]
            wrong |= among(present, self._sentinels(name, value, values[used[~wrong[used]]]))
        values[wrong] = np.nan
        return np.append(values, np.nan)[place]

    def error(self, name: str, cell: str, complaint: str) -> InputError:
        line = self.lines[self.text(name).tolist().index(cell)]
        return InputError(f"{self.source}, line {line}, column {self.spelled(name)}: '{cell}' {complaint}.")

    def _place(self, name: str) -> int:
        places = [place for place, spelling in enumerate(self.names) if spelling == name] or [
            place for place, spelling in enumerate(self.names) if spelling.casefold() == name.casefold()
        ]
        if not places:
            raise InputError(
                f"{self.source} has no column '{name}'. Its columns are {some(self.names, 40)}."
                + did_you_mean(name, self.names)
            )
        if len(places) > 1:
            raise InputError(f"{self.source} has {len(places)} columns named '{name}'. Rename all but one.")
        return places[0]

    def _codes(self, name: str) -> list[str]:
        """The codes for a missing value that hold in this column."""
        parts = (code.rpartition("=") for code in self.missing)
        scoped = [code for column, _, code in parts if column and column.casefold() == name.casefold()]
        return [*self.missing, *scoped]

    def _are_present(self, name: str, cells: list[str]) -> list[bool]:
        words = MISSING_WORDS | {code.casefold() for code in self._codes(name)}
        if codes := {_number(code) for code in self._codes(name) if NUMBER.fullmatch(code)}:
            words |= {cell.casefold() for cell in cells if NUMBER.fullmatch(cell) and _number(cell) in codes}
        return [cell.casefold() not in words for cell in cells]

    def _decimal_mark(self, name: str, present: list[str]) -> str:
        """The decimal mark that the column's cells prove, or else the one that the whole file does."""
        marked = {mark: [cell for cell in present if mark in cell] for mark in OTHER_MARK}
        comma, point = (next(filter(is_number, marked[mark]), None) for mark in ",.")
        if comma and point:
            # Only a cell such as 1,423.37 shows that the others do not simply mix two decimal marks.
            for mark, other in OTHER_MARK.items():
                if any(needs_mark(cell, mark) for cell in marked[other]):
                    return mark
            raise self.error(name, comma, f"has a comma, but '{point}' a point. Use one decimal mark")
        if not (example := comma or point):
            return "."
        seen = "," if comma else "."
        for mark in (seen, OTHER_MARK[seen]):
            if any(needs_mark(cell, mark) for cell in marked[seen]):
                return mark
        if (comma and not self.decimal_comma) or self._uses_mark(OTHER_MARK[seen]):
            remedy = "Save the numbers with decimal points and no thousands separator"
            raise self.error(name, example, f"may be a fraction or thousands. {remedy}")
        return seen

    def _uses_mark(self, mark: str) -> bool:
        """Whether some column has numbers with this decimal mark."""
        cells = (cell for cell in map(str, self.cells.flat) if mark in cell)
        if mark == "," and self.decimal_comma:
            return any(map(is_number, cells))
        return any(needs_mark(cell, mark) for cell in cells)

    def _sentinels(self, name: str, value: dict[str, float], measured: Floats | None) -> list[str]:
        """Report the cells that seem to stand for a missing value, such as -9.

        `value` has each distinct cell's number, and `measured` each row's, except for a factor.
        """
        suspects = [cell for cell, number in value.items() if number in SENTINELS]
        if "na" in map(str.casefold, self._codes(name)) or len(suspects) in (0, len(value)):
            return []
        others = np.array([number for number in value.values() if number not in SENTINELS])
        codes = []
        for cell in suspects:
            if others.min() >= 0 or others.min() - value[cell] > 2 * others.std():
                sign = "lies far below the other values"
            elif measured is not None and is_too_round(value[cell], measured):
                sign = "is too round or too frequent to be one of the measurements"
            else:
                continue
            remedy = (
                f"--missing={value[cell]:.0f} if it stands for a missing one, or --missing NA if it is data"
            )
            self.report(self.error(name, cell, f"{sign}. Give {remedy}"))
            codes.append(cell)
        return codes


def refuse_unknown_columns(missing: Sequence[str], tables: Sequence[Table]) -> None:
    """Stop at a COLUMN=CODE of --missing whose column no table has."""
    names = [name for table in tables for name in table.names]
    for column in filter(None, (code.rpartition("=")[0] for code in missing)):
        if not any(table.has(column) for table in tables):
            raise InputError(
                f"--missing names the column '{column}', but the columns are {some(names, 40)}."
                + did_you_mean(column, names)
            )


def _are_answers(present: list[str], place: Integers) -> bool:
    """Whether most cells say yes or no. F alone may be a sex, and N alone a treatment."""
    answers = [ANSWERS.get(cell.casefold()) for cell in present[:20]]
    if not {0, 1} <= set(answers):
        return False
    counts = np.bincount(place[place >= 0])
    return bool(2 * counts[np.flatnonzero([answer is not None for answer in answers])].sum() > counts.sum())


def _no_number(cell: str, wrong: Flags, place: Integers) -> str:
    """The complaint about a cell. Only a word among numbers may be a code for a missing value."""
    if cell.endswith("%") and is_number(cell[:-1].strip()):
        return "is not a number, because of its percent sign. Save the column as plain numbers"
    if wrong.all() or (wrong.sum() > MOST_REPORTED and wrong[place[place >= 0]].mean() > 0.5):
        return (
            "is not a number. The column holds names: IDs belong in --id, a factor in --fixed, and a trait's "
            "categories in --order"
        )
    if any(map(str.isdigit, cell)) and not cell.startswith("#"):
        return "is not a number. Correct it, or write NA"
    return "is not a number. Correct it, or name it in --missing"


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each label, the most common of those that differ from it only in their spelling."""
    counts, usual = Counter(labels), dict[str, str]()
    ordered = sorted(counts, key=lambda label: (-counts[label], label))
    return {label: usual.setdefault(_level_of(label), label) for label in ordered}


def _level_of(cell: str) -> str:
    return level_key(WHOLE.sub(r"\1", cell))


def plain_label(cell: str) -> str:
    """A label in one spelling for 1 and 1.0, and for an accented letter as one character or two."""
    return WHOLE.sub(r"\1", unicodedata.normalize("NFKC", cell))


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))
