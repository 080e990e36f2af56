import ast
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest
import typer

from dist_pg import cli
from dist_pg.config import Config, PolicyConfig
from dist_pg.learning.rules import RULES
from dist_pg.policies import activations, numpy_policy
from tests.support import ROOT

SOURCES = {
    file.relative_to(ROOT / "dist_pg").as_posix(): file.read_text()
    for file in (ROOT / "dist_pg").rglob("*.py")
}


def test_no_file_name_occurs_twice():
    names = Counter(path.name for path in (ROOT / "dist_pg").rglob("[!_]*.py"))
    assert [name for name, count in names.items() if count > 1] == []


def test_each_command_has_a_file_of_its_name():
    files = {path.stem for path in (ROOT / "dist_pg/commands").glob("[!_]*.py")}
    assert files == {*typer.main.get_command(cli.app).commands, "load", "make"}


def test_the_settings_offer_the_rules_and_the_activations_that_exist():
    assert set(get_args(Config.model_fields["update"].annotation)) == RULES.keys()
    offered = set(get_args(PolicyConfig.model_fields["activation"].annotation))
    assert offered == activations.ACTIVATIONS.keys() == numpy_policy.ACTIVATIONS.keys()


def private_names(source):
    """Imports of anything private, and private attributes of anything but `self`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None) or ""
            paths = [f"{module}.{each.name}".strip(".") for each in node.names]
            names = [x for path in paths if not path.startswith("dist_pg") for x in path.split(".")]
        elif isinstance(node, ast.Attribute):
            names = [] if ast.unparse(node.value) in ("self", "cls") else [node.attr]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("attr", "_module")):
            texts = [each.value for each in node.args[:2] if isinstance(each, ast.Constant)]
            names = [name for text in texts for name in str(text).split(".")]
        else:
            continue
        yield from (name for name in names if re.fullmatch(r"_\w*[^_]_?|__ray\w*", name))


def own_attributes():
    nodes = (node for source in SOURCES.values() for node in ast.walk(ast.parse(source)))
    return {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
    }


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("import ray._private.services", "_private"),
        ("from torch.utils._pytree import tree_leaves", "_pytree"),
        ("from mujoco import _structs", "_structs"),
        ("torch._foreach_add_(a, b)", "_foreach_add_"),
        ("self._client._tracking_client.store", "_tracking_client"),
        ("getattr(torch, '_fused_adam_')", "_fused_adam_"),
        ("handle.__ray_call__.remote(f)", "__ray_call__"),
    ],
)
def test_a_private_name_is_noticed(line, name):
    assert list(private_names(line)) == [name]


def test_the_source_names_nothing_private_of_another_package():
    allowed = own_attributes() | {"_exit", "_replace"}  # which `os` and `namedtuple` document
    found = {file: set(private_names(source)) - allowed for file, source in SOURCES.items()}
    assert {file: names for file, names in found.items() if names} == {}


def test_the_source_replaces_nothing_of_ray_torch_mujoco_or_mlflow():
    theirs = "(ray|torch|mujoco|mlflow)"
    replacing = re.compile(rf"\n *{theirs}\.(?!backends\.)[\w.]+ = |setattr\({theirs}\b")
    assert [file for file, source in SOURCES.items() if replacing.search(source)] == []


@pytest.mark.parametrize(
    ("way_around", "only_in"),
    [("sqlite3|sqlalchemy", "tracking/moved_store.py"), ("CDLL", "envs/batched/stepping.py")],
)
def test_only_a_moved_store_and_mujocos_profiler_go_around_an_interface(way_around, only_in):
    assert [file for file, source in SOURCES.items() if re.search(way_around, source)] == [only_in]


@pytest.mark.parametrize("package", ["envs", "envs.kinds"])
def test_the_import_linter_catches_a_circle_inside_a_package(package):
    shutil.copytree(ROOT / "dist_pg", "dist_pg", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", ".")
    for name, other in [("hen", "egg"), ("egg", "hen")]:
        file = Path("dist_pg", *package.split("."), f"{name}.py")
        file.write_text(f"def late():\n    from dist_pg.{package} import {other}\n")
    linter = Path(sys.executable).with_name("lint-imports")
    done = subprocess.run([linter, "--no-cache"], capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search("in a circle .*BROKEN", done.stdout)  # perhaps in colour
    assert re.search(r"\.(hen|egg) -> \.(hen|egg)", done.stdout), done.stdout
