"""Whether there is a Ray to join. This is known without importing Ray, which takes a second."""

import os
import sys

from dist_pg.errors import InputError


def has_cluster() -> bool:
    """The caller's own Ray, or one at `RAY_ADDRESS`."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return True
    address = os.environ.get("RAY_ADDRESS") or "local"
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS is {address}, which is no address for a driver. "
            "Use `dist-pg submit`, or unset it to train on this machine."
        )
    return address != "local"
