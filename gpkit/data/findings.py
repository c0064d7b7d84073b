"""What a run removed or flagged, and why: the rows of its .qc.tsv."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

from gpkit.data.ids import IdRegister
from gpkit.runtime.errors import some
from gpkit.runtime.progress import log


def for_any_species(label: str) -> str:
    """A label of the result files for display, with 'individual' for 'animal', which may be a plant."""
    return re.sub(r"\banimal(s?)\b", r"individual\1", label)


class Finding(NamedTuple):
    kind: str  # animal, marker or record
    id: str
    action: str
    reason: str
    value: object


@dataclass
class Findings:
    rows: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ids = IdRegister(self.flagged)  # the animals that the run has met in its files

    def removed(
        self, kind: str, ids: Iterable[str], reason: str, values: Iterable[object] | None = None
    ) -> None:
        self._add("removed", kind, list(ids), reason, values)

    def flagged(
        self, kind: str, ids: Iterable[str], reason: str, values: Iterable[object] | None = None
    ) -> None:
        self._add("flagged", kind, list(ids), reason, values)

    def reasons_for_removal(self, kind: str) -> dict[str, str]:
        """The last reason for which each animal, marker or record was removed."""
        return {row.id: row.reason for row in self.rows if row.kind == kind and row.action == "removed"}

    def counts(self) -> list[dict[str, object]]:
        counts = Counter((row.kind, row.action, row.reason) for row in self.rows)
        return [
            dict(zip(("kind", "action", "reason", "count"), (*key, n), strict=True))
            for key, n in counts.items()
        ]

    def _add(
        self, action: str, kind: str, ids: list[str], reason: str, values: Iterable[object] | None
    ) -> None:
        if not ids:
            return
        pairs = zip(ids, repeat(None) if values is None else values, strict=False)
        self.rows += [Finding(kind, label, action, reason, value) for label, value in pairs]
        plural = "s" if len(ids) > 1 else ""
        what = for_any_species(f"{kind}{plural}, {reason}")
        log.info("%s %s %s: %s", action.capitalize(), f"{len(ids):,}", what, some(ids, 3))
