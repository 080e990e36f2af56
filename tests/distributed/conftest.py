import pytest

from dist_pg.distributed.connection import connect


@pytest.fixture(scope="module")
def connection():
    """One embedded Ray for a module's tests. Runs join it as they would a cluster of 3 CPUs."""
    with connect(workers=3) as made:
        yield made
