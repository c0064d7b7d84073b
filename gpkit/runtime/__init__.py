"""Errors, progress, atomic outputs, and the thread and memory budget."""
