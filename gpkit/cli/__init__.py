"""The command line: flags in, one workflow, an exit code out."""

from gpkit.cli.app import main

__all__ = ["main"]
