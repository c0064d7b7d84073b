"""Relationships between animals, and the base that they refer to."""
