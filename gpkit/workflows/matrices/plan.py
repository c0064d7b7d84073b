"""Whether build-grm forms its matrix in memory or streams it in tiles, and what either takes."""

import shutil
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpkit.relationships.genomic import Genomic
from gpkit.relationships.interface import Relationship
from gpkit.relationships.tiles import LEAST_ROWS, TILE, Tiles, band_bytes, part_rows
from gpkit.runtime import cluster
from gpkit.runtime.budget import fits_in_memory, require_memory, size_text
from gpkit.runtime.costs import CARD_BYTES, DENSE_PRODUCTS, Capacity, Cost, core_seconds
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log
from gpkit.workflows.devices import Offer, chosen_card
from gpkit.workflows.options.models import GrmOptions
from gpkit.workflows.reading.cohort import Cohort
from gpkit.workflows.routes import Route, entry, needs, show_routes
from gpkit.workflows.run import Run

# Each entry of the lower triangle takes this many bytes on disk.
ENTRY_BYTES = {"gcta": 8, "rel": 12, "npy": 16, "asreml": 26, "blupf90": 26}
# A binary layout is written at this many bytes a second, and text at TEXT_BYTES.
WRITTEN_BYTES = {"gcta": 3e8, "npy": 3e8}
TEXT_BYTES = 3e7


def can_tile(options: GrmOptions, relationship: str) -> bool:
    return relationship in ("genomic", "pedigree") and not options.inverse


@dataclass(frozen=True)
class GrmPlan:
    options: GrmOptions
    name: str  # the relationship's name in the catalogue
    relationship: Relationship
    cohort: Cohort
    animals: int  # the order of the matrix, or 0 for a sparse inverse
    card: Capacity | None = None

    def on_device(self, run: Run) -> "GrmPlan":
        """The plan with the run's graphics card, if it gets one."""

        def offer(card: Capacity | None) -> Offer:
            return Offer(replace(self, card=card)._required().cost)

        return replace(self, card=chosen_card(offer, run, self.options.dry_run))

    def _required(self) -> Route:
        route = self._best or (self._in_memory if self._tiled.cost.obstacle else self._tiled)
        if route.cost.card_memory and route.cost.obstacle:
            raise InputError(f"The matrix {route.cost.obstacle}. Use a larger GPU, or give --device cpu.")
        require_memory(route.cost.memory, f"The matrix of {self.animals:,} individuals")
        return route

    def chosen(self, run: Run) -> Tiles | None:
        """Check the memory and the disk, and return the tiles, or None if the matrix is formed whole."""
        route = self._required()
        free = shutil.disk_usage(run.outputs.folder).free
        size_is_known = self._genomic and set(self._layouts) <= set(WRITTEN_BYTES)  # text may be far shorter
        if free < (self._disk if size_is_known else self._disk / 6):
            raise InputError(
                f"The files take about {size_text(self._disk)}, and {self.options.out.parent} has only "
                f"{size_text(free)} free. Choose another --out."
            )
        run.summary["plan"] = [entry(self.options.kind, route)]
        log.info("Plan: %s, %s, and %s of disk", route.kind, needs(route), size_text(self._disk))
        kind = np.float32 if self._layouts == ["gcta"] and not self.options.add_diagonal else np.float64
        return Tiles(self._rows, self._band, route.cost.memory, kind) if route is self._tiled else None

    def show(self, run: Run) -> None:
        routes = [(self.options.kind, route, route is self._best) for route in (self._in_memory, self._tiled)]
        show_routes(routes, run, f"The files take about {size_text(self._disk)} of disk.")

    @property
    def _best(self) -> Route | None:
        routes = (self._tiled, self._in_memory) if cluster.workers() else (self._in_memory, self._tiled)
        return next((route for route in routes if route.cost.possible), None)

    @cached_property
    def _in_memory(self) -> Route:
        copies = 2 if self._genomic and not self._genomic.coded.calls.complete else 1
        matrix = Cost(self.cohort.held_bytes + 8 * copies * self.animals**2, self._seconds(1))
        seconds = self.animals**3 / 2 / DENSE_PRODUCTS if self.options.inverse else 0
        inverse = Cost(0, seconds, "has no --part" if self.options.part else "")
        return self._route("in memory", matrix + inverse + self.relationship.preparation(), 1, seconds)

    @cached_property
    def _tiled(self) -> Route:
        obstacle = "" if can_tile(self.options, self.name) else "serves only G and A, without --inverse"
        passes = sum(2 if layout == "npy" else 1 for layout in self._layouts)  # npy holds both triangles.
        cost = Cost(self._memory(self._band), self._seconds(1.2 * passes), obstacle)
        return self._route("in tiles", cost, passes, 0)

    def _route(self, name: str, cost: Cost, passes: int, inverting: float) -> Route:
        """A route at this cost, with any card making the entries. The CPU holds, inverts and writes them."""
        if self.card and self.relationship.made_on_card and not cost.obstacle:
            fetching = core_seconds(16 * passes * self._entries / CARD_BYTES)
            cost = self.card.running(cost, Cost(cost.memory, self._seconds(0) + inverting + fetching))
        return Route(name, cost, name)

    @cached_property
    def _band(self) -> int:
        rows = (self._rows.stop - self._rows.start) // max(4 * len(cluster.workers()), 1)
        sizes = range(min(TILE, (rows // LEAST_ROWS + 1) * LEAST_ROWS), 0, -LEAST_ROWS)
        return next((size for size in sizes if fits_in_memory(self._memory(size))), LEAST_ROWS)

    def _memory(self, band: int) -> float:
        markers = self._genomic.feature_count if self._genomic else 0
        columns = self.animals if "npy" in self._layouts else self._rows.stop
        from_worker = 8 * band * columns if cluster.workers() else 0
        return self.cohort.held_bytes + band_bytes(band, columns, markers) + from_worker

    def _seconds(self, passes: float) -> float:
        writing = sum(ENTRY_BYTES[layout] / WRITTEN_BYTES.get(layout, TEXT_BYTES) for layout in self._layouts)
        seconds = self._entries * writing
        if genomic := self._genomic:
            entries = self._entries if self.animals == len(genomic) else len(genomic) ** 2 / 2
            seconds += genomic.reading().seconds + passes * genomic.cost(int(entries), 1).seconds
        return seconds

    @property
    def _genomic(self) -> Genomic | None:
        genotyped = self.cohort.relationship
        return genotyped.features if genotyped and self.name != "pedigree" else None

    @property
    def _layouts(self) -> list[str]:
        return list(dict.fromkeys(self.options.format))

    @property
    def _rows(self) -> slice:
        return part_rows(self.animals, *(self.options.part or (1, 1)))

    @property
    def _entries(self) -> int:
        return (self._rows.stop**2 - self._rows.start**2) // 2

    @property
    def _disk(self) -> int:
        return self._entries * sum(ENTRY_BYTES[layout] for layout in self._layouts)
