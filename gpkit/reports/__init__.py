"""Finished results as tables, terminal summaries and pages."""
