"""The batched MuJoCo tasks against Gymnasium's own."""

import gymnasium
import numpy as np
import pytest

from dist_pg.envs import backends, locomotion, task
from dist_pg.envs.batched_mujoco import BatchedMujocoEnvs
from dist_pg.envs.vector import GymnasiumEnvs

COMMON = {
    "frame_skip": 3,
    "forward_reward_weight": 2.0,
    "ctrl_cost_weight": 0.3,
    "reset_noise_scale": 0.02,
    "exclude_current_positions_from_observation": False,
    "max_episode_steps": 17,
}
VARIANTS = [
    *((name, {}) for name in ("Hopper", "Walker2d", "Humanoid")),
    ("HalfCheetah", {"max_episode_steps": 70}),
    ("Ant", {"max_episode_steps": 70}),
    ("HalfCheetah", COMMON),
    ("Hopper", COMMON | {"healthy_state_range": [-3, 3], "healthy_reward": 2.0}),
    ("Walker2d", {"terminate_when_unhealthy": False, "max_episode_steps": 60}),
    ("Walker2d", COMMON | {"healthy_angle_range": [-0.1, 0.1], "healthy_z_range": [1.2, 2]}),
    ("Ant", COMMON | {"main_body": "aux_1", "contact_force_range": [-50, 50]}),
    ("Ant", {"include_cfrc_ext_in_observation": False, "healthy_z_range": [0.45, 1]}),
    ("Humanoid", {"contact_cost_weight": 1e-3, "contact_cost_range": [0, 2]}),
    (
        "Humanoid",
        COMMON
        | {f"include_{part}_in_observation": False for part in ("cinert", "cvel", "qfrc_actuator")},
    ),
]


@pytest.mark.parametrize(("name", "kwargs"), VARIANTS)
def test_every_step_and_reset_equals_gymnasiums(name, kwargs):
    found = task.find(f"{name}-v5", kwargs)
    assert backends.choose(found, "auto") == ("mujoco.batch", "")
    seeds, generator, endings = [3, 4], np.random.default_rng(0), 0
    ours = BatchedMujocoEnvs(found, seeds)
    theirs = [gymnasium.make(f"{name}-v5", **kwargs) for _ in seeds]
    expected = [env.reset(seed=seed)[0] for env, seed in zip(theirs, seeds, strict=True)]
    ours.reset()
    for _ in range(120):
        np.testing.assert_allclose(ours.observe(np.float64), expected, rtol=0, atol=1e-6)
        action = found.spaces.actions.decode(generator.normal(size=(2, found.spaces.actions.size)))
        step = ours.step(action)
        for index, env in enumerate(theirs):
            expected[index], reward, terminated, truncated, _ = env.step(action[index])
            assert step.reward[index] == pytest.approx(reward, abs=1e-6)
            assert (step.terminated[index], step.truncated[index]) == (terminated, truncated)
            assert (index in step.final_observations) == (terminated or truncated)
            if terminated or truncated:
                np.testing.assert_allclose(step.final_observations[index], expected[index], 1e-6)
                expected[index], endings = env.reset()[0], endings + 1
    assert endings


@pytest.mark.parametrize("name", ["Ant-v5", "Humanoid-v5"])
def test_the_parity_runs_touch_the_floor(name):
    found = task.find(name, {})
    envs, action = BatchedMujocoEnvs(found, [3]), np.zeros((1, found.spaces.actions.size), "f")
    envs.reset()
    assert any(envs.step(action).observation[0, -78:].any() for _ in range(30))


@pytest.mark.parametrize("name", ["Hopper-v5", "Ant-v5"])
def test_both_back_ends_leave_inactive_environments_alone(name):
    found = task.find(name, {"max_episode_steps": 12})
    ours, theirs = BatchedMujocoEnvs(found, [0, 1, 2]), GymnasiumEnvs(found, [0, 1, 2])
    ours.reset(), theirs.reset()
    generator = np.random.default_rng(0)
    for _ in range(40):
        action = found.spaces.actions.decode(generator.normal(size=(3, found.spaces.actions.size)))
        active = generator.random(3) < 0.6
        steps = ours.step(action, active)[:4], theirs.step(action, active)[:4]
        for mine, expected in zip(*steps, strict=True):
            np.testing.assert_allclose(mine, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "kwargs", "setting", "reason"),
    [
        ("Hopper-v4", {}, "auto", "no batched version"),
        ("Walker2d-v5", {"xml_file": "walker2d.xml"}, "auto", "xml_file"),
        ("Hopper-v5", {}, "gymnasium", "sampling.backend"),
    ],
)
def test_what_cannot_be_matched_runs_on_gymnasium(name, kwargs, setting, reason):
    backend, why = backends.choose(task.find(name, kwargs), setting)
    assert backend == "gymnasium"
    assert reason in why


def test_a_task_that_has_drifted_from_gymnasiums_is_not_used(monkeypatch):
    monkeypatch.setattr(locomotion.Hopper, "cost", lambda self, action: 0.0)
    assert backends.choose(task.find("Hopper-v5", {}), "auto")[0] == "gymnasium"


def test_mujoco_leaves_no_log_file(tmp_path):
    task.find("HalfCheetah-v5", {})
    assert not list(tmp_path.iterdir())
