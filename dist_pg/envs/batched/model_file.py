"""Where a task's `xml_file` is."""

import inspect
from collections.abc import Sequence
from pathlib import Path

from dist_pg.errors import InputError


def find(task_class: type, given: str | None, folders: Sequence[str]) -> Path:
    """Beside the class that names it, or else beside a subclass. `given` is from `env_kwargs`."""
    lineage = task_class.__mro__
    naming = next((at for at, each in enumerate(lineage) if "xml_file" in vars(each)), None)
    name = given or (naming is not None and vars(lineage[naming])["xml_file"])
    if not name:
        raise InputError(f"{task_class.__name__} needs an xml_file, in its body or in env_kwargs.")
    owners = lineage[:1] if given else lineage[naming::-1]
    places = [*filter(None, map(_folder_of, owners)), *map(Path, folders), Path()]
    for place in places:
        if (place / name).is_file():
            return place / name
    raise InputError(f"The xml_file of {task_class.__name__} is not at {places[0] / name}.")


def _folder_of(owner: type) -> Path | None:
    file = vars(owner).get("_module_file") or getattr(inspect.getmodule(owner), "__file__", None)
    return Path(file).parent if file else None
