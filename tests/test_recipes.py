"""Each program on the recipes page runs as it stands, and does what the page says."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import dist_pg
from tests.support import ROOT, metrics

SECTIONS = (ROOT / "docs/recipes.md").read_text().split("\n## ")[1:]
PROGRAMS = {
    section.partition("\n")[0]: re.search("```python\n(.*?)```", section, re.S)[1]
    for section in SECTIONS
}


def stops_at_its_goal(result, **_):
    return result.status == "FINISHED" and result.return_mean >= 200 and result.env_steps < 150_000


def prunes_some_and_finds_a_large_step(study, **_):
    states = {trial.state.name for trial in study.trials}
    return states == {"COMPLETE", "PRUNED"} and study.best_params["lr"] > 1e-4


def reaches_the_far_goal(result, **_):
    distances = [row["distance"] for row in metrics(result.run_dir) if "distance" in row]
    return (distances[0], distances[-1], result.evaluation_return) == (2, 64, 1)


def is_more_symmetric_than_without(policy, **_):
    seen = np.random.default_rng(0).uniform(-1, 1, (100, 3))

    def asymmetry(policy):
        return np.abs(policy.act_batch(seen) + policy.act_batch(seen * [1, -1, -1])).mean()

    plain = dist_pg.train("Pendulum-v1", steps=20_000, workers=0, run={"log_model": False})
    return asymmetry(policy) < asymmetry(dist_pg.load(plain)) / 3


def plays_nim_perfectly(policy, result, **_):
    left = [max(stones - 1 - policy.act(stones), 0) for stones in range(1, 12) if stones % 4]
    returns = [row["episode/return"] for row in metrics(result.run_dir) if "episode/return" in row]
    # Against itself, the best play wins 9 of the 11 starts and loses 2, which is 0.64. Against
    # chance it earns 0.92.
    return not np.any(np.array(left) % 4) and np.mean(returns[len(returns) // 3 :]) < 0.78


def learns(result, **_):
    return result.return_mean > 70  # A random policy gets 22.


def warms_up_and_cools_down(result, **_):
    sizes = [row["learner/lr"] for row in metrics(result.run_dir) if "learner/lr" in row]
    return sizes[0] < max(sizes) / 3 > sizes[-1]


def fills_an_event_file(result, **_):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    last = EventAccumulator("tensorboard/cartpole").Reload().Scalars("episode/return")[-1]
    return (last.step, last.value) == pytest.approx((result.env_steps, result.return_mean))


def fills_an_offline_run(result, **_):
    [file] = Path("wandb").glob("offline-run-*/*.wandb")
    return json.dumps(result.return_mean).encode() in file.read_bytes()


OUTCOMES = {
    "Stop early": stops_at_its_goal,
    "Optuna, with pruning": prunes_some_and_finds_a_large_step,
    "A curriculum": reaches_the_far_goal,
    "Self-play": plays_nim_perfectly,
    "A loss of your own": is_more_symmetric_than_without,
    "An estimator of your own": learns,
    "A schedule of your own": warms_up_and_cools_down,
    "TensorBoard": fills_an_event_file,
    "Weights & Biases": fills_an_offline_run,
}


@pytest.mark.slow
@pytest.mark.parametrize("title", PROGRAMS)
def test_a_recipe_does_what_it_says(title, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for folder in "CACHE", "CONFIG", "DATA":
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(tmp_path / "wandb's own"))
    variables = {"__name__": "__main__"}
    exec(PROGRAMS[title], variables)
    assert OUTCOMES[title](**variables)
