"""Each release has its own, with a section in CHANGELOG.md."""

__version__ = "0.3.0"


def series(version: str) -> tuple[int, ...]:
    """Of any library's version: (2, 54) for "2.54.1"."""
    return tuple(map(int, version.split(".")[:2]))
