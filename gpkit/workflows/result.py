"""What a finished command hands back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

    from gpkit.reports.overview import Overview


@dataclass
class Result:
    prefix: Path
    summary: dict[str, Any] = field(default_factory=dict)  # as in PREFIX.summary.json
    files: dict[str, Path] = field(default_factory=dict)  # by suffix, such as '.gebv.tsv'
    overviews: "list[Overview]" = field(default_factory=list, repr=False)
    text_columns: dict[str, list[str]] = field(default_factory=dict, repr=False)

    def table(self, name: str) -> "DataFrame":
        """One of the tables, such as 'gebv'. IDs and other labels stay text."""
        import pandas as pd

        from gpkit.formats.delimited import unescaped

        suffix = f".{name}.tsv"
        if suffix not in self.text_columns:
            raise KeyError(f"no table '{name}' among {', '.join(own[1:-4] for own in self.text_columns)}")

        def label(cell: str) -> str | None:
            return None if cell == "NA" else unescaped(cell)

        converters = {own: unescaped if own == "id" else label for own in self.text_columns[suffix]}
        missing = {own: ["NA"] for own in pd.read_csv(self.files[suffix], sep="\t", nrows=0) if own != "id"}
        return pd.read_csv(
            self.files[suffix], sep="\t", converters=converters, keep_default_na=False, na_values=missing
        )
