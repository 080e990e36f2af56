"""Each release has its own, with a section in CHANGELOG.md."""

__version__ = "0.3.0"
