import pytest

from dist_pg.planning import trust


@pytest.fixture(autouse=True)
def samples_are_trusted():
    """Their code is in tests/toys.py, which is not in a test's current folder."""
    with trust.granted(True):
        yield
