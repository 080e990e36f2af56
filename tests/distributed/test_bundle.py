import logging
from pathlib import Path

import pytest

from dist_pg.distributed import bundle
from dist_pg.errors import InputError


def make(files):
    for name, content in files.items():
        path = Path("project", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w") as file:
            file.truncate(content) if isinstance(content, int) else file.write(content)


def staged(include=()):
    bundle.stage(Path("project").resolve(), include, Path("staged"))
    files = [path for path in Path("staged").rglob("*") if path.is_file()]
    assert Path("staged/dist_pg/planning/presets.yaml") in files
    assert sum(path.stat().st_size for path in files if "files" in path.parts) < 1e6
    return {str(path.relative_to("staged/files")) for path in files if "dist_pg" not in str(path)}


@pytest.fixture
def project():
    large = dict.fromkeys([".git/pack", ".venv/lib", "env/lib", "runs/a/checkpoint"], 150_000_000)
    small = ["my_env.py", "model.xml", ".env", ".venv/pyvenv.cfg", "env/pyvenv.cfg", "a/keep.xml"]
    ignores = {".gitignore": "*.xml\nassets/\n", "a/.gitignore": "!keep.xml\n"}
    make(large | dict.fromkeys([*small, "assets/mesh.stl", "assets/big.bin"], "") | ignores)
    Path("project/a/loop").symlink_to("..")


def test_large_folders_stay_behind_and_ignored_files_are_named(project, caplog):
    with caplog.at_level(logging.INFO):
        assert staged() == {"my_env.py", "a/keep.xml"}
    assert all(name in caplog.text for name in ("model.xml", ".env", "assets/"))


def test_include_ships_what_git_ignores(project):
    expected = {"my_env.py", "a/keep.xml", "model.xml", "assets/mesh.stl"}
    assert staged(["model.xml", "assets/mesh.stl"]) == expected


def test_too_large_a_folder_is_refused_with_the_file():
    make({"data/huge.bin": 150_000_000})
    with pytest.raises(InputError, match=r"100 MiB; its largest file is data/huge\.bin"):
        staged()
