"""The options of qc."""

from dataclasses import dataclass

from gpkit.workflows.options.shared import BaseOptions


@dataclass(kw_only=True, repr=False, eq=False)
class QcOptions(BaseOptions):
    """Checks"""
