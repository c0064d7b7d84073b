"""The checks of `gpkit qc`. docs/qc.md gives the reasons for their limits."""
