"""The options of growth."""

from dataclasses import dataclass

from gpkit.workflows.options.shared import TableOptions


@dataclass(kw_only=True, repr=False, eq=False)
class GrowthOptions(TableOptions):
    """Curves"""
