"""An episode whose physics diverges ends there, is counted, and does not pay."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

import dist_pg
from dist_pg.envs import finding, instability
from dist_pg.envs.batched.built_in_envs import BuiltInEnvs
from dist_pg.envs.batched.robot_envs import RobotEnvs
from dist_pg.envs.kinds import KINDS
from dist_pg.envs.one_by_one import GymnasiumEnvs
from dist_pg.envs.protocol import Share
from dist_pg.process import user_code
from tests.support import learn, metrics, needs_batches

# An action of 1 is past what MuJoCo can integrate.
SLIDER = """
<mujoco>
  <option gravity="0 0 0"><flag autoreset="{}"/></option>
  <worldbody><body><joint name="x" type="slide"/><geom size="0.1" mass="1"/></body></worldbody>
  <actuator><motor joint="x" gear="2e10" ctrlrange="-1 1"/></actuator>
</mujoco>
"""


class Far(dist_pg.MujocoTask):
    """The goal is where MuJoCo puts a simulation that has diverged."""

    xml_file, max_episode_steps, pay, fault = "slider.xml", 10, 1.0, "force"

    def start(self, index, generator):
        self.qpos[index] = 5

    def control(self, action):
        is_hard = action > 0.5
        if self.fault == "force":
            self.ctrl[:] = is_hard
        else:
            getattr(self.physics, self.fault)[is_hard] = np.nan

    def observed(self):
        return [self.qpos]

    def outcome(self, action):
        has_arrived = self.qpos[:, 0] < 1
        reward = np.where(has_arrived, 100, self.pay)
        return reward, None, {"is_success": np.ones(len(action), bool)}


def far(autoreset="enable", **kwargs):
    Path("slider.xml").write_text(SLIDER.format(autoreset))
    return finding.find(user_code.name_of(Far), kwargs, ["."])


@pytest.mark.parametrize("backend", [RobotEnvs, GymnasiumEnvs])
@pytest.mark.parametrize("autoreset", ["enable", "disable"])
@pytest.mark.parametrize("fault", ["force", "ctrl", "qvel"])
@pytest.mark.parametrize(
    ("pay", "sound_steps", "last_reward"), [(1, 3, 0), (-2, 3, -14), (-2, 0, -20)]
)
def test_a_robots_episode_ends_with_no_more_than_going_on_would_earn(
    backend, autoreset, fault, pay, sound_steps, last_reward
):
    envs = backend(far(autoreset, pay=pay, fault=fault), Share([0, 1]))
    envs.reset()
    for _ in range(sound_steps):
        envs.step(np.zeros((2, 1), "f"))
    step = envs.step(np.float32([[0], [1]]))
    assert step.reward.tolist() == [pay, last_reward]
    assert step.terminated.tolist() == [False, pay > 0]
    assert step.truncated.tolist() == [False, pay < 0]
    assert {lane: each.tolist() for lane, each in step.final_observations.items()} == {1: [5]}
    endings = [len(envs.step(np.zeros((2, 1), "f")).final_observations) for _ in range(9)]
    assert sum(endings) == 1
    sums = envs.infos.take()
    assert (sums["episode/unstable"], sums["episode/success"]) == ((1, 2), (1, 2))


@pytest.mark.parametrize(
    ("earlier", "lowest", "expected"),
    [
        ([1, 2, 3], 1, (0, True)),
        ([1, 1], -100, (0, False)),  # It must be no way around a penalty for falling.
        ([2, 1, 50, 4000], 1, (-8100, True)),
        ([-1, -1, -50, -4000], -4000, (-5, False)),
    ],
)
def test_rewards_that_ran_away_with_the_physics_are_taken_back(earlier, lowest, expected):
    assert instability.last_step(earlier, 7.0, steps_left=5, lowest=lowest) == expected


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("HalfCheetah-v5", "half_cheetah.xml", 'gear="120"', 'gear="3e5"'),
        ("Reacher-v5", "reacher.xml", 'gear="200.0"', 'gear="2e10"'),
    ],
)
@needs_batches
def test_gymnasiums_tasks_end_alike_on_both_back_ends(name, file, old, new):
    text = (Path(gymnasium.__file__).parent / "envs/mujoco/assets" / file).read_text()
    Path("mine.xml").write_text(text.replace(old, new))
    task = finding.find(name, {"xml_file": "mine.xml"}, ["."])
    ours, theirs = BuiltInEnvs(task, Share([0, 1])), GymnasiumEnvs(task, Share([0, 1]))
    observation, _ = ours.reset(), theirs.reset()
    size, endings = task.spaces.actions.size, 0
    for time in range(40):
        action = np.full((2, size), time % 5 > 2, "f")
        one, other = ours.step(action), theirs.step(action)
        for mine, expected in zip(one[:4], other[:4], strict=True):
            np.testing.assert_allclose(mine, expected, rtol=1e-4, atol=1e-6)
        for lane, final in one.final_observations.items():
            assert final.tolist() == observation[lane].tolist()
            np.testing.assert_allclose(other.final_observations[lane], final, 1e-4, 1e-6)
            assert one.reward[lane] <= 0
        observation, endings = one.observation, endings + len(one.final_observations)
    assert endings > 4
    for envs in (ours, theirs):
        assert envs.infos.take()["episode/unstable"] == (endings, endings)


def reachers(num_envs, mode):
    options = {"vector_kwargs": {"autoreset_mode": mode}, "xml_file": "./mine.xml"}
    return gymnasium.make_vec("Reacher-v5", num_envs, "sync", **options)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_environments_within_a_vector_end_too(mode):
    text = (Path(gymnasium.__file__).parent / "envs/mujoco/assets/reacher.xml").read_text()
    Path("mine.xml").write_text(text.replace('gear="200.0"', 'gear="2e12"'))
    task = finding.find(user_code.name_of(reachers), {"mode": mode})
    envs = KINDS[task.kind].backend(task, "auto").envs(task, Share([0, 1]))
    envs.reset()
    step = envs.step(np.float32([[0, 0], [1, 1]]))
    assert (list(step.final_observations), step.reward[1] < -1) == ([1], True)
    assert envs.infos.take()["episode/unstable"] == (1, 1)


@pytest.mark.parametrize("pay", [1.0, -1.0])
def test_a_policy_learns_to_keep_the_physics_sound(pay):
    far()
    result = learn(Far, env_kwargs={"xml_file": "slider.xml", "pay": pay}, steps=6000, lr=3e-3)
    shares = [
        row["episode/unstable"] for row in metrics(result.run_dir) if "episode/unstable" in row
    ]
    assert dist_pg.load(result).act([5.0]) < 0
    assert shares[-1] < 0.5
    assert result.return_mean <= 10 * pay
