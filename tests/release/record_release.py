"""Records what a release offers and stores, for `test_promises.py` to hold later ones to.

    python -m tests.release.record_release tests/samples/release-N [RUN ...]

It uses the public interface only, apart from listing the commands' flags and a checkpoint's actors.
"""

import dataclasses
import inspect
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import gymnasium
import numpy as np
import typer
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import dist_pg
from dist_pg import cli
from dist_pg.policies.player import Player
from dist_pg.spaces import Spaces
from dist_pg.storage import checkpoints
from tests.support import DIST_PG, NO_EPILOGUE, SMALL, toy

NESTED = Spaces(
    Dict(v=Box(-9, 9, (2,)), gear=Discrete(3, start=1)),
    Tuple([MultiDiscrete([2, 3], start=[4, -1]), Box(0, 5, (2, 1))]),
)
PRIVILEGED = Spaces(Dict(sensors=Box(-9, 9, (2,)), truth=Box(-9, 9, (3,))), Box(-1, 1, (2,)))
PICTURES = Spaces(Dict(camera=Box(0, 255, (16, 16), np.uint8), v=Box(0, 4, (2,))), Box(-1, 1, (1,)))
RUNS = {
    "gaussian": ("Ragged", {"env_kwargs": {"continuous": True}}),
    "hopper": ("Hopper-v5", {"policy.std": "state-dependent"}),
    "recurrent": ("AnySpaces", {"env_kwargs": {"spaces": NESTED.to_json()}, "policy.memory": 3}),
    "masked": ("Masked", {"env_kwargs": {"custom": "observation"}, "update": "trpo"}),
    "own-network": ("Ragged", {"policy.network": "tests.networks:SmallNetwork"}),
    "privileged": (
        "AnySpaces",
        {"env_kwargs": {"spaces": PRIVILEGED.to_json()}, "policy.critic_only": ["truth"]},
    ),
    "image": ("AnySpaces", {"env_kwargs": {"spaces": PICTURES.to_json()}, "lr": 1e-4}),
    "league": ("Duel", {"callbacks": ["tests.toys:grow_league"]}),
}
STEPS = 64 * 22
TAG = "mpe2.simple_tag_v4:parallel_env"


def flags_by_command():
    commands = typer.main.get_command(cli.app).commands
    return {
        name: {
            "/".join(each.opts) if each.param_type_name == "option" else each.metavar: {
                "required": each.required,
                "default": json.loads(json.dumps(each.default, default=str)),
            }
            for each in command.params
        }
        for name, command in commands.items()
    }


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [
        [each.name, each.kind.name, "required" if each.default is each.empty else each.default]
        for each in found
    ]


def signatures(policy):
    functions = {
        "train": dist_pg.train,
        "resume": dist_pg.resume,
        "evaluate": dist_pg.evaluate,
        "load": dist_pg.load,
        "estimators.coefficients": dist_pg.estimators.coefficients,
        "estimators.terms": dist_pg.estimators.terms,
        "policy.act": policy.act,
        "policy.act_batch": policy.act_batch,
        "policy.value": policy.value,
        "policy.reset": policy.reset,
    }
    return {name: parameters(function) for name, function in functions.items()}


def members():
    """The public attributes and methods of each class that a user is given or derives from."""
    classes = {
        name: found
        for module in (dist_pg, dist_pg.estimators)
        for name in module.__all__
        if inspect.isclass(found := getattr(module, name)) and not issubclass(found, Exception)
    }
    return {
        name: sorted(m for m in {*vars(each), *inspect.get_annotations(each)} if m[0] != "_")
        for name, each in classes.items()
    }


def behaviour(run, observations):
    """What the run's policy does over one sequence of observations."""
    policy = dist_pg.load(run)
    steps = [{"value": policy.value(seen), "action": policy.act(seen)} for seen in observations]
    policy.reset(seed=0)
    for step, seen in zip(steps, observations, strict=True):
        step["sample"] = policy.act(seen, deterministic=False)
    return plain(steps)


def leagues_actions(run, observations):
    """What the stored league does, as a callback finds it when the run resumes."""
    found = []

    def look(live):
        found.extend([each.act(seen) for seen in observations] for each in live.state["league"])
        live.stop()

    dist_pg.resume(run, steps=2 * STEPS, callbacks=[look])
    return plain(found)


def plain(value):
    return json.loads(json.dumps(value, default=lambda array: np.asarray(array).tolist()))


def ask(*arguments):
    done = subprocess.run([*DIST_PG, *arguments, "--json"], capture_output=True, check=True)
    return json.loads(done.stdout)


def some_observations(env, settings):
    made = gymnasium.make(toy(env), **settings.get("env_kwargs", {}))
    return plain([made.reset(seed=seed)[0] for seed in range(5)])


def record_run(name, destination):
    env, settings = RUNS[name]
    small = SMALL | {"policy.hidden": [4, 3], "run.keep_checkpoints": 1, "run.log_every": 1000}
    small |= NO_EPILOGUE | {"steps": STEPS, "lr": 0.01}
    result = dist_pg.train(toy(env), out=name, tracking_uri="none", **small | settings)
    # The log, the status and the manifest's folders name the machine that recorded them.
    skipped = shutil.ignore_patterns("log.txt", "status.json", ".lock")
    stored = shutil.copytree(name, destination / name, ignore=skipped)
    manifest = json.loads((stored / "run.json").read_text())
    manifest |= {"module_folders": ["."], "run_dir": name}
    (stored / "run.json").write_text(json.dumps(manifest))

    observations = some_observations(env, settings)
    expected = {"observations": observations, "stored": behaviour(name, observations)}
    if name == "league":
        expected["league"] = leagues_actions(name, observations)
    (stored / "expected.json").write_text(json.dumps(expected))
    return result


def record_model(destination):
    """Without its copy of the package, which an installed dist_pg takes precedence over."""
    settings = SMALL | {"policy.hidden": [4], "run.log_model": True}
    run = dist_pg.train("Pendulum-v1", steps=256, lr=0.05, **settings).run_dir
    skipped = shutil.ignore_patterns("code.zip", "*.txt", "*env.yaml", "conda.yaml")
    stored = shutil.copytree(Path(run, "artifacts/model"), destination / "model", ignore=skipped)
    observations = some_observations("Pendulum-v1", {})
    expected = {"observations": observations, "stored": behaviour(run, observations)}
    (stored / "expected.json").write_text(json.dumps(expected))


def record_cast(destination):
    """Checkpoints with other actors in them: a league, a frozen policy and a teacher."""
    small = SMALL | NO_EPILOGUE | {"policy.hidden": [4], "run.keep_checkpoints": 1, "lr": 0.01}
    small |= {"steps": 512, "tracking_uri": "none"}
    dist_pg.train(TAG, out="first", **small)
    expected, more = {}, {"agents.frozen": {"agent": "first"}, "teacher": "first"}
    for name, run in {
        "borrowed": dist_pg.train(TAG, out="borrowed", **small | more),
        "self-play": dist_pg.train("envpool:TicTacToe-v1", out="self-play", **small),
    }.items():
        (destination / "casts").mkdir(exist_ok=True)
        [file] = Path(run.run_dir).glob("checkpoints/*")
        shutil.copy(file, destination / f"casts/{name}.safetensors")
        expected[name] = outputs_of_all_actors(file)
    (destination / "casts/expected.json").write_text(json.dumps(expected))


def outputs_of_all_actors(file):
    stored = checkpoints.read_file(file)
    players = {f"cast {name}": each for name, each in stored.cast().items()}
    players |= {f"teacher {name}": each for name, each in stored.borrowed.teachers.items()}
    for member in stored.league.members if stored.league else ():
        [weights] = member.policies.values()
        players[f"league {member.version}"] = Player(weights, stored.spaces, stored.config.policy)
    no_memory = np.zeros((1, 0), np.float32)
    return {
        name: plain(x.policy.output(np.ones((1, x.spaces.features), np.float32), no_memory)[0])
        for name, x in players.items()
    }


def record(destination):
    for name in RUNS:
        result = record_run(name, destination)
    record_model(destination)
    record_cast(destination)
    rows = Path(result.run_dir, "metrics.jsonl").read_text().splitlines()
    interface = {
        "names": dist_pg.__all__,
        "signatures": signatures(dist_pg.load(result.run_dir)),
        "members": members(),
        "flags": flags_by_command(),
        "settings": ask("config", toy("Ragged")),
        "result": list(dataclasses.asdict(result)),
        "evaluation": list(ask("evaluate", result.run_dir)),
        "status": list(ask("status", result.run_dir)),
        "metrics": list(json.loads(rows[-1])),
    }
    (destination / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for chosen in sys.argv[2:]:
            record_cast(folder) if chosen == "casts" else record_run(chosen, folder)
        if not sys.argv[2:]:
            record(folder)
