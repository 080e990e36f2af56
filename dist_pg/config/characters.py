"""Text as JSON escapes it: a character such as an emoji comes as two surrogates."""

import re
from typing import Any

from dist_pg.errors import InputError

_SURROGATE = re.compile(r"[\ud800-\udfff]")


def made_whole(value: Any, name: str = "") -> Any:
    """Nested settings with each pair joined. One alone could be neither stored nor sent."""
    if isinstance(value, dict):
        return {
            made_whole(key, name): made_whole(item, f"{name}.{key}" if name else str(key))
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [made_whole(item, name) for item in value]
    if not (isinstance(value, str) and _SURROGATE.search(value)):
        return value
    joined = value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if half := _SURROGATE.search(joined):
        shown = name.encode(errors="backslashreplace").decode()[:80] or "A setting's name"
        raise InputError(
            f"{shown} holds {half[0]!a}, which is half of a character or a byte that is not "
            "UTF-8. Write the whole character."
        )
    return joined
