"""Settings that an earlier release stored: in a checkpoint, a sweep's plan or a config file.

A stored run must go on as it began, whatever today's defaults are. So each earlier version of the
config format has a file here, with the value that every setting had under it. A new setting gets
a line in each of those files, with the value that changes nothing, and a test insists on it.
"""

import functools
from pathlib import Path

from dist_pg.config import yaml_text
from dist_pg.config.layers import Settings, merge

VERSION = 2


def upgraded(settings: Settings) -> Settings:
    """`settings` in today's version. Those that name no earlier version are left as they are."""
    version = settings.get("version", VERSION)
    if version not in range(1, VERSION):
        return settings
    return merge(values_in_version(int(version)), settings) | {"version": VERSION}


@functools.cache
def values_in_version(version: int) -> Settings:
    return yaml_text.read(Path(__file__).with_name(f"version_{version}.yaml"))
