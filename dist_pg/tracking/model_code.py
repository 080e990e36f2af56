"""The code that goes into an MLflow model: this package, and that of the user's own network."""

import ast
import sys
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from dist_pg.process import namesakes, user_code

_PACKAGE = Path(__file__).parent.parent


def write_zip(network: str, module_folders: Sequence[str], path: Path) -> None:
    roots = {_PACKAGE.name: _PACKAGE.parent}
    pending = [user_code.top_module(network)]
    while pending:
        if (name := pending.pop()) not in roots and (root := _root_of(name, module_folders)):
            roots[name] = root
            pending += [each for file in _files(root, name) for each in _imported_by(file)]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, root in roots.items():
            files = _files(root, name)
            # A package with no `__init__.py` is found only by its folder's own entry.
            folders = {each for file in files for each in file.relative_to(root).parents[:-1]}
            for entry in [*(root / folder for folder in sorted(folders)), *files]:
                archive.write(entry, entry.relative_to(root))


def _root_of(name: str, module_folders: Sequence[str]) -> Path | None:
    """Which of the user's folders this program has imported the module from, if any."""
    if name not in sys.modules or name == "__main__":
        return None
    return next((x for x in map(Path, module_folders) if namesakes.is_found_in(name, x)), None)


def _files(root: Path, name: str) -> list[Path]:
    return [*root.glob(f"{name}.py"), *root.glob(f"{name}/**/*.py")]


def _imported_by(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # A package may hold a file that nothing imports.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (user_code.top_module(each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield user_code.top_module(node.module)
