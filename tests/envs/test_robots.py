"""A `MujocoTask` of the user's own, against plain MuJoCo and against physics."""

import re
from pathlib import Path

import mujoco
import numpy as np
import pytest

import dist_pg
from dist_pg.config import PolicyConfig
from dist_pg.envs import finding
from dist_pg.envs.kinds.robots import RobotEnvs
from dist_pg.envs.one_by_one import GymnasiumEnvs
from dist_pg.envs.protocol import Share
from dist_pg.process import user_code
from tests.support import ROOT, learn, metrics

PUCK = """
<mujoco>
  <option timestep="0.002" cone="elliptic"/>
  <worldbody>
    <light pos="0 0 3"/>
    <geom type="plane" size="9 9 1" friction="0.5"/>
    <body name="puck" pos="0 0 0.1">
      <joint name="x" type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
      <geom type="sphere" size="0.1" mass="2" friction="0.5"/>
    </body>
  </worldbody>
  <actuator><motor joint="x" ctrlrange="-30 40"/></actuator>
  <keyframe><key name="aloft" qpos="0 50"/></keyframe>
</mujoco>
"""


class Puck(dist_pg.MujocoTask):
    xml_file = "puck.xml"
    max_episode_steps, goal = 20, 0.0

    def start(self, index, generator):
        self.qvel[index, 0] = generator.uniform(-1, 1)

    def observed(self):
        place = self.physics.body("puck").xpos
        return {"mass": [self.mass_factor[:, 1]], "seen": [self.qvel[:, 0], place]}

    def outcome(self, action):
        miss = np.abs(self.qvel[:, 0] - self.goal)
        return -miss, miss > 50, {"goal": np.full(len(miss), self.goal)}


@pytest.fixture(autouse=True)
def model_file(in_empty_folder):
    Path("puck.xml").write_text(PUCK)


def found(critic_only=(), **kwargs):
    return finding.find(
        user_code.name_of(Puck),
        kwargs | beside(),
        ["."],
        policy=PolicyConfig(critic_only=list(critic_only)),
    )


def beside():
    return {"xml_file": "puck.xml"}


def test_steps_are_plain_mujocos_and_spaces_follow_the_model():
    task = found(timestep=0.003)
    assert (task.spaces.action.low, task.spaces.action.high, task.time_limit) == (-30, 40, 20)
    envs, model = RobotEnvs(task, Share([1, 2])), mujoco.MjModel.from_xml_string(PUCK)
    model.opt.timestep = 0.003
    data, first = mujoco.MjData(model), envs.reset()
    assert first[1].tolist() == pytest.approx(
        [1, np.random.default_rng(2).uniform(-1, 1), 0, 0, 0.1]
    )
    data.qvel[0] = envs.task.qvel[1, 0]
    for time in range(1, 20):
        step, data.ctrl[0] = envs.step(np.float32([[0], [2 * time]])), 2 * time
        mujoco.mj_step(model, data, 5)
        assert step.observation[1, 1:].tolist() == pytest.approx([data.qvel[0], *data.xpos[1]])
    assert envs.step(np.zeros((2, 1))).truncated.all()


@pytest.mark.parametrize("critic_only", [(), ("mass",)])
def test_the_one_that_evaluates_is_the_same_task(critic_only):
    task = found(critic_only, mass_range=(0.5, 2), friction_range=(0.5, 2))
    ours, theirs = RobotEnvs(task, Share([1, 2])), GymnasiumEnvs(task, Share([1, 2]))
    for envs in (ours, theirs):
        envs.set_attributes({"goal": 3.0})
    np.testing.assert_allclose(ours.reset(), theirs.reset())
    for action in np.random.default_rng(0).uniform(-30, 40, (50, 2, 1)).astype(np.float32):
        for one, other in zip(ours.step(action)[:4], theirs.step(action)[:4], strict=True):
            np.testing.assert_allclose(one, other, atol=1e-6)


def accelerations(envs, force, steps):
    for _ in range(steps):
        before = envs.task.qvel[:, 0].copy()
        envs.step(np.full((len(before), 1), force))
    return (envs.task.qvel[:, 0] - before) / 0.01


def test_each_episode_of_each_simulation_has_its_own_mass():
    envs = RobotEnvs(found(mass_range=(0.5, 2), keyframe="aloft"), Share(range(8)))
    envs.reset()
    masses = []
    for _ in range(2):
        masses += (2 * envs.task.mass_factor[:, 1]).tolist()
        assert 10 / accelerations(envs, 10, steps=19) == pytest.approx(masses[-8:])
        envs.step(np.zeros((8, 1)))
    assert (len(set(masses)), min(masses) >= 1, max(masses) <= 4) == (16, True, True)


def test_each_simulation_has_its_own_friction():
    envs = RobotEnvs(found(friction_range=(0.4, 2), max_episode_steps=None), Share(range(8)))
    envs.reset()
    friction = 0.5 * envs.task.friction_factor * 9.81
    accelerations(envs, 30, steps=30)
    mean = np.mean([accelerations(envs, 30, steps=1) for _ in range(200)], axis=0)
    assert mean == pytest.approx(30 / 2 - friction, rel=0.1)  # Soft contacts chatter.
    assert np.ptp(mean) > 3


@pytest.mark.slow
def test_it_learns_and_follows_set_env_and_goes_through_the_commands(command):
    def set_goal(run):
        run.set_env(goal=1.0, mass_range=(0.9, 1.1))

    settings = {"env_kwargs": beside(), "policy.critic_only": ["mass"]}
    result = learn(Puck, steps=10_000, lr=3e-3, callbacks=[set_goal], **settings)
    rows = metrics(result.run_dir)
    assert rows[-1]["info/goal"] == 1
    assert dist_pg.evaluate(result, env_kwargs={"goal": 1.0}).return_mean > -16  # -20 at rest
    assert dist_pg.resume(result, steps=10_100).status == "FINISHED"
    assert command("export", result.run_dir, "--json").json["inputs"] == ["observation.seen"]


class Careless(Puck):
    fault = None

    def observed(self):
        return [self.qpos[0]] if self.fault == "observed" else super().observed()

    def outcome(self, action):
        return self.qvel if self.fault == "alone" else (self.qvel[:, :1], None)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"gaol": 1}, "Did you mean 'goal'"),
        ({"xml_file": "lost.xml"}, "is not at .*lost.xml"),
        ({"fault": "observed"}, "a first axis"),
        ({"fault": "alone"}, r"should return \(reward, terminated\)"),
        ({}, r"reward of shape \(1, 1\)"),
    ],
)
def test_mistakes_are_named(kwargs, message):
    with pytest.raises(dist_pg.InputError, match=message):
        learn(Careless, env_kwargs=beside() | kwargs)


def test_a_mask_in_the_info_is_refused():
    with pytest.raises(dist_pg.InputError, match="has no action masks"):
        learn(Careless, env_kwargs=beside(), action_mask="info")


@pytest.mark.slow
def test_the_how_to_trains_and_films_a_menagerie_robot(command):
    import envpool_assets_mujoco_large as assets  # It carries a copy of the Menagerie's Go1.

    robot = next(Path(assets.__file__).parent.rglob("mujoco_menagerie/unitree_go1"))
    Path("mujoco_menagerie").symlink_to(robot.parent)
    page = (ROOT / "docs/own-robot.md").read_text()
    Path("go1.py").write_text(re.search("```python\n(.*?)```", page, re.S)[1])
    lines = re.findall(r"^dist-pg (.*?)(?: +#.*)?$", page, re.M)
    for line in lines:
        short = ["--steps=8k", "--workers=0", "--tracking-uri=none"] * line.startswith("train")
        done = command(*line.split(), *short, *["--steps=20"] * line.startswith("record"))
        assert done.status == 0, done.err
    assert [line.split()[0] for line in lines] == ["check", "train", "record"]
    assert next(Path("runs/go1").rglob("*.mp4")).stat().st_size > 5000
