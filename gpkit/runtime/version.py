"""The release number, kept here so that reading it costs no import."""

__version__ = "0.2.0"
