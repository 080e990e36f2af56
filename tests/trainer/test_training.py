"""Whole runs in one process."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import dist_pg
from tests.support import NO_EPILOGUE, SMALL, learn, metrics, newest


def tensors(run_dir):
    return newest(run_dir).state.tensors


@pytest.mark.parametrize(("name", "lag"), [("Hopper-v5", 0), ("Hopper-v5", 3), ("Noise", 2)])
def test_a_run_with_no_workers_repeats_bit_for_bit(name, lag):
    first, again, other = (learn(name, steps=640, lag=lag, seed=seed) for seed in (1, 1, 2))
    torch.testing.assert_close(tensors(again.run_dir), tensors(first.run_dir), rtol=0, atol=0)
    name = "main/networks.actor.normalizer.mean"
    assert not torch.equal(tensors(other.run_dir)[name], tensors(first.run_dir)[name])


def test_the_saved_config_trains_the_same_run_again():
    first = learn("CartPole-v1", steps=640, lag=1, estimator="reinforce")
    again = dist_pg.train(Path(first.run_dir) / "config.yaml", tracking_uri="none")
    torch.testing.assert_close(tensors(again.run_dir), tensors(first.run_dir), rtol=0, atol=0)


def test_training_in_process_and_loading_import_neither_ray_nor_mlflow(tmp_path):
    script = f"""
import sys, dist_pg
result = dist_pg.train("Hopper-v5", steps=128, tracking_uri="none", **{SMALL | NO_EPILOGUE})
dist_pg.load(result.run_dir).act([0] * 11)
print([name for name in ("ray", "mlflow") if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


@pytest.mark.parametrize("estimator", ["causal", "per-step", "vtrace", "gae"])
def test_cartpole_is_learned_from_stale_batches(estimator):
    settings = {"sampling.fresh_steps": 512, "learner.minibatch": 128}
    result = learn("CartPole-v1", steps=15_000, lag=2, lr=2e-3, estimator=estimator, **settings)
    assert result.lag_mean > 2
    assert result.return_mean > 70  # a random policy gets 22


@pytest.mark.parametrize(("memory", "low", "high"), [(16, 0.97, 1), (0, 0.35, 0.65)])
def test_memory_solves_a_task_that_leaves_a_feed_forward_policy_at_chance(
    command, memory, low, high
):
    # Fragments of 16 steps cut the episodes of 5 at every possible place.
    settings = {
        "sampling.envs_per_worker": 16,
        "sampling.fresh_steps": 256,
        "policy.memory": memory,
    }
    result = learn("Recall", steps=10_000, lag=2, lr=3e-3, **settings)
    evaluation = command("evaluate", result.run_dir, "--episodes", 200, "--json").json
    assert low <= evaluation["return_mean"] <= high


@pytest.mark.parametrize(("declares", "returns"), [("float32", "float64"), ("float64", "float32")])
def test_an_environment_may_return_another_float_than_it_declares(declares, returns):
    result = learn("Mistyped", steps=640, env_kwargs={"declares": declares, "returns": returns})
    action = dist_pg.load(result.run_dir).act(np.zeros((2, 2)))
    assert (action.dtype, action.shape) == (declares, (1,))


@pytest.mark.parametrize("name", ["Pendulum-v1", "FrozenLake-v1", "Ant-v5"])
def test_the_loaded_policy_acts_in_the_space_and_samples_only_if_asked(name):
    policy, env = dist_pg.load(learn(name, steps=128).run_dir), gymnasium.make(name)
    observation, _ = env.reset(seed=0)
    sampled = [policy.act(observation, deterministic=False) for _ in range(30)]
    chosen = [policy.act(observation) for _ in range(3)]
    assert all(env.action_space.contains(action) for action in sampled + chosen)
    assert len(np.unique(sampled, axis=0)) > len(np.unique(chosen, axis=0)) == 1
    assert type(policy.value(observation)) is float


@pytest.mark.parametrize("field", ["reward", "observation", "final observation"])
def test_a_nan_in_every_episode_ends_the_run_with_its_worker_step_and_field(field):
    with pytest.raises(
        dist_pg.TrainingError, match=f"Worker 0, step 25[04]: .*'s {field} is .* too often"
    ) as raised:
        learn("Poisoned", env_kwargs={"field": field})
    result = raised.value.result
    assert result.status == "FAILED"
    assert result.env_steps == newest(result.run_dir).state.env_steps == 960
    stored = [x for name, x in tensors(result.run_dir).items() if not name.endswith("_limit")]
    assert all(tensor.isfinite().all() for tensor in stored)


def test_a_stopped_run_resumes_with_its_schedule_and_its_adam_state():
    def interrupt_at_600(run):
        if run.env_steps == 600:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        settings = {"sampling.fresh_steps": 100, "callbacks": [interrupt_at_600]}
        learn("Noise", steps=1000, lr=1e-3, out="run", **settings)
    assert json.loads(Path("run/run.json").read_text())["status"] == "KILLED"
    saved = tensors("run")
    assert saved["main/optimizer.actor.count"] > 0
    dist_pg.resume("run", steps=600)  # which restores the learner, and saves it again
    torch.testing.assert_close(tensors("run"), saved, rtol=0, atol=0)

    result = dist_pg.resume("run", steps=1000, callbacks=[])
    assert (result.status, result.env_steps, result.updates) == ("FINISHED", 1000, 10)
    rows = metrics("run")
    assert [row["step"] for row in rows] == list(range(100, 1001, 100))
    assert rows[6]["learner/lr"] == pytest.approx(4e-4)


@pytest.mark.parametrize("activation", ["tanh", "elu"])
def test_a_gaussian_policy_balances_the_inverted_pendulum(activation):
    settings = {"sampling.fresh_steps": 512, "learner.minibatch": 128}
    settings |= {"policy.activation": activation}
    result = learn("InvertedPendulum-v5", steps=100_000, lag=2, stop_at_return=200, **settings)
    assert result.return_mean >= 200  # A random policy gets 6.
    assert result.env_steps < 40_000
    assert dist_pg.evaluate(result, episodes=3).return_mean > 200


def test_an_environment_registered_in_the_callers_script_needs_no_module():
    gymnasium.register("Mine-v0", entry_point=lambda: gymnasium.make("CartPole-v1").unwrapped)
    assert learn("Mine-v0", steps=64).env_steps == 64
