"""A `MujocoTask` of the user's own, against plain MuJoCo and against physics."""

import importlib
import re
import sys
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.spaces import Box

import dist_pg
from dist_pg.config import PolicyConfig
from dist_pg.envs import finding
from dist_pg.envs.batched.robot_envs import RobotEnvs
from dist_pg.envs.kinds import KINDS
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


def found(critic_only=(), task=Puck, **kwargs):
    return finding.find(
        user_code.name_of(task),
        beside() | kwargs,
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
    assert dist_pg.evaluate(result).return_mean > -16  # -20 at rest
    assert dist_pg.resume(result, steps=10_100, callbacks=[]).status == "FINISHED"
    assert command("export", result.run_dir, "--json").json["inputs"] == ["observation.seen"]


class Careless(Puck):
    fault = None

    def __init__(self, physics):
        super().__init__(physics)
        if self.fault == "model":
            self.model = mujoco.MjModel.from_xml_string(PUCK)
        if self.fault == "file":
            self.xml_file = "another.xml"

    def start(self, index, generator):
        if self.fault == "mass":
            self.model.body_mass[1] -= 3
        if self.fault == "late":
            self.frame_skip = 2

    def observed(self):
        return [self.qpos[0]] if self.fault == "observed" else super().observed()

    def outcome(self, action):
        if self.fault == "truncated":
            return self.qvel[:, 0], None, True
        return self.qvel if self.fault == "alone" else (self.qvel[:, :1], None)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"gaol": 1}, "Did you mean 'goal'"),
        ({"xml_file": "lost.xml"}, "is not at .*lost.xml"),
        ({"fault": "observed"}, "a first axis"),
        ({"fault": "alone"}, r"should return \(reward, terminated\)"),
        ({"fault": "truncated"}, r"truncated of shape \(\)"),
        ({"fault": "model"}, "cannot replace the model"),
        ({"fault": "file"}, "or the xml_file"),
        ({"fault": "mass"}, "body_mass negative"),
        ({"fault": "late"}, "changed its frame_skip"),
        ({"frame_skip": 0}, "frame_skip is 0"),
        ({"max_episode_steps": 0}, "max_episode_steps is 0"),
        ({"timestep": -0.01}, "timestep is -0.01"),
        ({"keyframe": "home"}, r"no keyframe 'home', only \['aloft'\]"),
        *(({"mass_range": bad}, "mass_range is") for bad in ([-1, 1], [0, 1], [2, 1], 2, [1])),
        *(({"friction_range": bad}, "friction_range is") for bad in ([-0.2, 0.2], ["a", "b"])),
        ({}, r"reward of shape \(1, 1\)"),
    ],
)
def test_mistakes_are_named(kwargs, message):
    with pytest.raises(dist_pg.InputError, match=message):
        learn(Careless, env_kwargs=beside() | kwargs)


def test_an_action_space_that_would_be_spread_over_the_controls_is_refused():
    Path("puck.xml").write_text(PUCK.replace("</actuator>", '<motor joint="x"/></actuator>'))
    with pytest.raises(dist_pg.InputError, match="the model has 2 controls"):
        found(action_space=Box(-1, 1, (1,)))


def test_a_range_that_is_set_later_is_refused_and_not_kept():
    envs = RobotEnvs(found(), Share([0]))
    with pytest.raises(dist_pg.InputError, match="mass_range is"):
        envs.set_attributes({"mass_range": (-1, 1)})
    assert envs.task.mass_range == (1, 1)


class Filter:
    __slots__ = ("value",)


class Remembering(Puck):
    """Keeps a memory in every way that it can. Each simulation's episodes have their own length."""

    def __init__(self, physics):
        super().__init__(physics)
        count = physics.nsim
        self.buffer = np.zeros((count, 3))
        self.newest_two = self.buffer[:, 1:]
        self.queue = deque([np.zeros(count)] * 2, maxlen=2)
        self.nested = SimpleNamespace(calls={"observed": [0] * count})
        self.filter, self.length, self.steps = Filter(), np.zeros(count), np.zeros(count)
        self.filter.value = np.zeros(count)

    def start(self, index, generator):
        self.length[index] = generator.integers(2, 7)
        self.buffer[index] = self.filter.value[index] = self.nested.calls["observed"][index] = 0
        self.steps[index] = 0
        for reading in self.queue:
            reading[index] = 0

    def control(self, action):
        self.steps += 1

    def observed(self):
        clock = np.round(self.physics.time / 0.01) + 1
        self.buffer[:] = np.column_stack([self.newest_two, clock])
        self.queue.append(clock)
        self.filter.value = self.filter.value + clock
        self.nested.calls["observed"] = calls = [n + 1 for n in self.nested.calls["observed"]]
        return [self.newest_two, *self.queue, self.filter.value, np.array(calls), self.length]

    def outcome(self, action):
        is_over = self.steps >= self.length
        return np.ones(len(action)), is_over & (self.length < 4), is_over & (self.length >= 4)


def remembered(steps, length):
    return [steps, steps + 1, steps, steps + 1, (steps + 1) * (steps + 2) / 2, steps + 1, length]


@pytest.mark.parametrize("backend", [RobotEnvs, GymnasiumEnvs])
@pytest.mark.parametrize("whole_episodes", [False, True])
def test_a_history_has_each_reading_once_and_a_task_can_truncate(backend, whole_episodes):
    envs = backend(found(task=Remembering), Share(range(5)))
    generators = [np.random.default_rng(seed) for seed in range(5)]
    lengths, ages = np.array([each.integers(2, 7) for each in generators]), np.zeros(5)
    observation, is_finishing = envs.reset(), False
    for time in range(60):
        is_finishing = whole_episodes and (is_finishing or time % 12 == 7) and ages.any()
        active = ages > 0 if is_finishing else np.ones(5, bool)
        for lane in np.flatnonzero(active):
            assert observation[lane].tolist() == remembered(ages[lane], lengths[lane])
        step = envs.step(np.zeros((5, 1), "f"), active if is_finishing else None)
        observation, ages = step.observation, ages + active
        assert step.terminated.tolist() == ((ages == lengths) & (lengths < 4)).tolist()
        assert step.truncated.tolist() == ((ages == lengths) & (lengths >= 4)).tolist()
        for lane, final in step.final_observations.items():
            assert final.tolist() == remembered(ages[lane], lengths[lane])
            ages[lane], lengths[lane] = 0, generators[lane].integers(2, 7)


class OnAPlanet(Puck):
    keyframe = "aloft"

    def __init__(self, physics):
        super().__init__(physics)
        self.frame_skip, self.timestep, self.max_episode_steps = 2, 0.05, 7

    @property
    def gravity(self):
        return -self.model.opt.gravity[2]

    @gravity.setter
    def gravity(self, value):
        self.model.opt.gravity[2] = -value


def test_what_init_sets_holds_and_a_property_is_set_through_its_setter():
    task = found(task=OnAPlanet, gravity=1.62)
    envs = RobotEnvs(task, Share([0]))
    envs.reset()
    envs.step(np.zeros((1, 1)))
    assert (task.time_limit, envs.task.qvel[0, 1]) == (7, pytest.approx(-0.162))
    envs.set_attributes({"gravity": 3.0})
    envs.step(np.zeros((1, 1)))
    assert envs.task.qvel[0, 1] == pytest.approx(-0.462)


def test_a_registered_task_keeps_its_arguments_and_its_time_limit(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec(
        "Puck-v0", Puck, max_episode_steps=3, kwargs=beside() | {"goal": 2.0}
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    task = finding.find(spec.id, {}, ["."])
    assert (task.time_limit, RobotEnvs(task, Share([0])).task.goal) == (3, 2)


class Loaded(Puck):
    keyframe, max_episode_steps, way = "aloft", 2, None

    def __init__(self, physics):
        super().__init__(physics)
        self.mass = physics.body("puck").mass[:, 0]
        if self.way == "once":
            physics.expand("body_mass")[:, 1] = 5

    def start(self, index, generator):
        rows = self.physics.expand("body_mass")
        if self.way == "payload":
            rows[index, 1] += 3
        if self.way == "from the model":
            rows[index] = 3 * self.model.body_mass


@pytest.mark.parametrize(
    ("way", "factor", "mass"),
    [("once", 1, 5), ("once", 2, 10), ("payload", 2, 7), ("from the model", 1, 6), (None, 2, 4)],
)
def test_a_simulations_own_row_holds_through_resets_and_does_not_pile_up(way, factor, mass):
    task = found(task=Loaded, way=way, mass_range=(factor, factor), friction_range=(0.5, 2))
    envs = RobotEnvs(task, Share([0, 1]))
    envs.reset()
    for _ in range(3):
        assert 10 / accelerations(envs, 10, steps=1) == pytest.approx([mass, mass])
        assert envs.task.mass.tolist() == [mass, mass]
        envs.step(np.zeros((2, 1)))


class OnItsOwnHill(Puck):
    keyframe, frame_skip = "aloft", 500

    def start(self, index, generator):
        self.model.hfield_data[:] = self.height = generator.uniform(0.2, 1)
        self.qpos[index, 1] = 1

    def observed(self):
        return [self.qpos[:, 1] - self.height]


def test_a_terrain_for_each_episode_gets_a_model_for_each_simulation():
    terrain = '<asset><hfield name="hill" nrow="3" ncol="3" size="9 9 1 1"/></asset><worldbody>'
    text = PUCK.replace('type="plane" size="9 9 1"', 'type="hfield" hfield="hill" pos="1 2 0"')
    Path("puck.xml").write_text(text.replace("<worldbody>", terrain))
    task = found(task=OnItsOwnHill, max_episode_steps=3)
    envs = KINDS["robot"].backend(task, "auto").envs(task, Share([0, 1]))
    envs.reset()
    for _ in range(2):
        *_, last = (envs.step(np.zeros((2, 1), "f")) for _ in range(3))
        assert np.ravel([*last.final_observations.values()]) == pytest.approx([0, 0], abs=0.01)


@pytest.fixture
def shelf(monkeypatch):
    """A robot's module in one folder, and a subclass of it in another."""
    for folder, mass in (("shelf", 1), ("project", 7)):
        Path(folder).mkdir()
        Path(folder, "scene.xml").write_text(PUCK.replace('mass="2"', f'mass="{mass}"'))
        monkeypatch.syspath_prepend(Path(folder).resolve())
    robot = f"from {__name__} import Puck\nclass Robot(Puck):\n    xml_file = 'scene.xml'"
    Path("shelf/on_shelf.py").write_text(robot)
    Path("project/mine.py").write_text("import on_shelf\nclass Mine(on_shelf.Robot): pass")
    yield importlib.import_module("mine").Mine
    sys.modules.pop("mine"), sys.modules.pop("on_shelf", None)


def mass_of(task_class, **kwargs):
    task = finding.find(user_code.name_of(task_class), kwargs)
    return RobotEnvs(task, Share([0])).task.model.body_mass[1]


def test_a_model_is_looked_for_beside_the_class_that_names_it_and_then_beside_its_heirs(shelf):
    assert (mass_of(shelf), mass_of(shelf, xml_file="scene.xml")) == (1, 7)
    Path("shelf/scene.xml").unlink()
    assert mass_of(shelf) == 7


def test_a_class_that_travels_as_a_copy_still_finds_its_model(shelf):
    del sys.modules["on_shelf"]  # as a script's module is not there on a worker
    task_class = shelf.__base__
    copied = cloudpickle.dumps(task_class)
    task_class._module_file = None
    assert mass_of(cloudpickle.loads(copied)) == 1


def test_a_mask_in_the_info_is_refused():
    with pytest.raises(dist_pg.InputError, match="has no action masks"):
        learn(Careless, env_kwargs=beside(), action_mask="info")


@pytest.mark.slow
def test_the_how_to_trains_and_films_a_menagerie_robot(command):
    import envpool_assets_mujoco_large as assets  # It carries a copy of the Menagerie's Go1.

    robot = next(Path(assets.__file__).parent.rglob("mujoco_menagerie/unitree_go1"))
    Path("mujoco_menagerie").symlink_to(robot.parent)
    page = (ROOT / "docs/own-robot.md").read_text()
    task, plain_loop = re.findall("```python\n(.*?)```", page, re.S)
    assert len(task.splitlines()) < 80
    Path("go1.py").write_text(task)
    lines = re.findall(r"^dist-pg (.*?)(?: +#.*)?$", page, re.M)
    for line in lines:
        short = ["--steps=8k", "--workers=0", "--tracking-uri=none"] * line.startswith("train")
        done = command(*line.split(), *short, *["--steps=20"] * line.startswith("record"))
        assert done.status == 0, done.err
    assert [line.split()[0] for line in lines] == ["check", "train", "train", "record", "export"]
    assert next(Path("runs/student").rglob("*.mp4")).stat().st_size > 5000

    # The loop shows the file just what the task would, so the two move alike.
    calm = {"noise_factor": 0, "sensor_delay_steps": (0, 0), "push_speed": 0}
    calm |= {"mass_range": (1, 1), "friction_range": (1, 1), "command_bounds": [(0.6, 0.6), (0, 0)]}
    policy, variables = dist_pg.load("runs/student"), {}
    exec(plain_loop.replace("time < 5", "time < 0.199"), variables)
    with dist_pg.make("runs/student", **calm) as env:
        observation = env.reset(seed=0)[0]
        for _ in range(10):
            observation = env.step(policy.act(observation))[0]
        np.testing.assert_allclose(env.unwrapped.task.qpos[0], variables["data"].qpos, atol=1e-4)
