"""What a cluster is sent: the user's files and this package."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from dist_pg.errors import InputError

MAX_BYTES = 100 * 2**20  # Ray's own limit
_NEVER = GitIgnoreSpec.from_lines(
    [
        *(".git", ".gitignore", ".venv/", "node_modules/", "*.egg-info/"),
        *("__pycache__/", ".*_cache/", ".hypothesis/", "/runs/", "/mlruns/", "/mlartifacts/"),
    ]
)
_PACKAGE = Path(__file__).parent.parent

log = logging.getLogger(__name__)


def stage(folder: Path, include: Sequence[str], destination: Path) -> dict[str, Any]:
    """Copy `folder` and this package under `destination`, and return them as a Ray runtime env.

    Hidden and git-ignored files stay behind, since secrets live there, unless `include` has them.
    """
    left_out: list[str] = []
    files = dict.fromkeys(_files(folder, folder, [], left_out))
    for pattern in include:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts or not Path(pattern).parts:
            raise InputError(f"cluster.include takes paths inside {folder}, not '{pattern}'.")
        if not (matches := list(folder.glob(pattern))):
            raise InputError(f"cluster.include: nothing in {folder} matches '{pattern}'.")
        files |= dict.fromkeys(p for m in matches for p in (m, *m.rglob("*")) if p.is_file())
        left_out = [name for name in left_out if folder / name not in matches]

    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        largest = max(files, key=lambda file: file.stat().st_size).relative_to(folder)
        raise InputError(
            f"{folder} is over Ray's upload limit of {MAX_BYTES >> 20} MiB; its largest file is "
            f"{largest}. Add large files to .gitignore, or submit from a smaller folder."
        )
    (working_dir := destination / "files").mkdir(parents=True)
    # Ray cannot unpack an empty folder.
    (working_dir / "dist_pg_upload.txt").write_text(f"{len(files)} files\n")
    for file in files:
        copy = working_dir / file.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    no_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(_PACKAGE, destination / _PACKAGE.name, ignore=no_caches)
    if left_out:
        more = f" and {len(left_out) - 20} more" if len(left_out) > 20 else ""
        names = ", ".join(left_out[:20]) + more
        log.info("Left out, as hidden or git-ignored (cluster.include ships them): %s", names)
    # Apart, because nodes that share a disk each replace the working folder as they join a job.
    return {"working_dir": str(working_dir), "py_modules": [str(destination / _PACKAGE.name)]}


def _files(
    folder: Path, root: Path, ignores: list[tuple[Path, GitIgnoreSpec]], left_out: list[str]
) -> Iterator[Path]:
    if (gitignore := folder / ".gitignore").is_file():
        lines = gitignore.read_text("utf-8-sig", errors="replace").splitlines()
        ignores = [*ignores, (folder, GitIgnoreSpec.from_lines(lines))]
    for path in sorted(folder.iterdir()):
        if _NEVER.match_file(name := _name(path, root)):
            continue
        verdicts = [spec.check_file(_name(path, base)).include for base, spec in ignores]
        ignored = next((verdict for verdict in verdicts[::-1] if verdict is not None), False)
        loops = path.is_symlink() and folder.resolve().is_relative_to(path.resolve())
        if ignored or loops or path.name.startswith(".") or not os.access(path, os.R_OK):
            left_out.append(name)
        elif path.is_file():
            yield path
        elif path.is_dir() and not (path / "pyvenv.cfg").exists():
            yield from _files(path, root, ignores, left_out)


def _name(path: Path, base: Path) -> str:
    return path.relative_to(base).as_posix() + "/" * path.is_dir()
