"""Whatever a `MujocoTask` edits, writes and reads, a plain loop over `mj_step` gives the same."""

import copy
import operator
from pathlib import Path

import mujoco
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import dist_pg
from dist_pg.envs import finding
from dist_pg.envs.batched.engine import IS_NATIVE
from dist_pg.envs.batched.robot_envs import RobotEnvs
from dist_pg.envs.protocol import Share
from dist_pg.process import user_code

SCENE = """
<mujoco>
  <option timestep="0.004" integrator="{integrator}" density="2"><flag {flag}/></option>
  <asset>
    <hfield name="hill" nrow="2" ncol="2" size="1 1 0.02 0.1" elevation="0 1 1 0.5"/>
    <mesh name="wedge" vertex="-.1 -.1 0  .1 -.1 0  0 .1 0  0 0 .1"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="9 9 1" friction="0.6"/>
    <geom type="hfield" hfield="hill" pos="5 0 0.2"/>
    <body name="sled" pos="0 0 0.099">
      <joint name="x" type="slide" axis="1 0 0" damping="0.1"/><joint type="slide" axis="0 0 1"/>
      <geom name="sled" size="0.1" mass="2" friction="0.5"/><site name="sole" size="0.2"/>
      <body name="arm" pos="0 0 0.3" gravcomp="0">
        <joint name="hinge" axis="0 1 0" range="-10 10" stiffness="0.2" frictionloss="0.01"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/><site name="tip" pos="0.2 0 0"/>
      </body>
    </body>
    <body name="ball" pos="5.2 0.1 0.31"><freejoint/><geom size="0.1" mass="1"/></body>
    <body pos="0 3 -0.001"><freejoint/><geom name="wedge" type="mesh" mesh="wedge"/></body>
    <body pos="0 -3 1"><joint type="slide"/><geom size="0.1" mass="1"/></body>
    <body name="hand" mocap="true" pos="5.2 0.1 0.6"/>
  </worldbody>
  <contact><pair geom1="floor" geom2="wedge" friction="0.7 0.7"/></contact>
  <equality><connect body1="ball" body2="hand" anchor="0 0 0" active="false"/></equality>
  <tendon><spatial stiffness="3"><site site="sole"/><site site="tip"/></spatial></tendon>
  <actuator>
    <motor joint="x" gear="30" ctrlrange="-1 1"/>
    <general joint="hinge" dyntype="filter" dynprm="0.05" ctrlrange="-1 1"/>
  </actuator>
  <sensor><touch site="sole"/><framepos objtype="site" objname="tip"/>{sensor}</sensor>
  <keyframe><key name="moving" time="1" act="0.3" ctrl="0.1 0.2"/></keyframe>
</mujoco>
"""
# Where an edit goes, and its values for an amount of 0 and of 1.
EDITS = {
    "opt.gravity": (2, -1, -12),
    "opt.wind": (0, 1, 9),
    "opt.timestep": (None, 0.001, 0.003),
    "opt.viscosity": (None, 0.1, 1),
    "opt.integrator": (None, 0, 3),
    "opt.cone": (None, 1, 1),
    "opt.disableactuator": (None, 1, 1),
    "body_mass": (slice(1, 6), 0.5, 3),
    "body_inertia": (3, 0.002, 0.01),
    "body_pos": ((2, 2), 0.25, 0.4),
    "body_gravcomp": (2, 0.2, 1),
    "dof_damping": (0, 0.5, 3),
    "dof_armature": (2, 0.01, 0.1),
    "jnt_range": ((2, 1), 0.001, 0.01),
    "geom_friction": ((2, 0), 0.7, 2),
    "geom_size": ((2, 0), 0.101, 0.105),
    "geom_condim": ([0, 2], 1, 1),
    "geom_solref": ((0, 0), 0.03, 0.1),
    "pair_friction": ((0, slice(2)), 0.01, 0.1),
    "site_pos": ((1, 0), 0.1, 0.19),
    "tendon_stiffness": (0, 5, 30),
    "actuator_gear": ((0, 0), 5, 25),
    "actuator_dynprm": ((1, 0), 0.01, 0.04),
    "actuator_ctrlrange": ((0, 1), 0.01, 0.1),
    "qpos0": (2, 0.01, 0.1),
    "key_act": (0, 0.4, 1),
    "hfield_data": (slice(None), 0.7, 1),
    "mesh_vert": (0, -0.1, -0.08),
}
SHARED_BY_ALL = {"hfield_data", "mesh_vert"}
INPUTS = "xfrc_applied", "qfrc_applied", "mocap_pos", "act", "eq_active", "qvel"
# What a plain loop has to call for these.
EXTRA = {
    **dict.fromkeys(["cacc", "cfrc_ext", "cfrc_int"], (mujoco.mj_rnePostConstraint,)),
    **dict.fromkeys(["subtree_linvel", "subtree_angmom"], (mujoco.mj_subtreeVel,)),
    "energy": (mujoco.mj_energyPos, mujoco.mj_energyVel),
    "qfrc_inverse": (mujoco.mj_inverse,),
}
if IS_NATIVE:
    from mujoco.batch import DATA_FIELDS
else:
    DATA_FIELDS = {"qpos", "qvel", "qacc", "act", "time", "xpos", "xmat", "site_xpos", "geom_xpos"}
    DATA_FIELDS |= {"sensordata", "cvel", "cacc", "cfrc_ext", "cfrc_int", "energy", "qfrc_inverse"}
    DATA_FIELDS |= {"subtree_com", "subtree_linvel", "actuator_force", "qfrc_constraint"}
# The rest are the engine's workspace, of which parts are never written.
FIELDS = sorted(
    name
    for name in DATA_FIELDS
    if not name.startswith(("bvh_", "plugin", "solver_", "wrap_", "moment_", "qH", "qLU", "qDeriv"))
    and not name.endswith(("_ind", "_moment"))
)
STEPS, SEEDS = 9, [3, 4, 5]


def edit(model, name, amount):
    where, low, high = EDITS[name]
    value = low + (high - low) * amount
    if where is None:
        setattr(model.opt, name.removeprefix("opt."), type(low + high)(value))
    else:
        operator.attrgetter(name)(model)[where] = value


def begin(qvel, generator):
    """Gives the episode's length."""
    qvel[[0, 3, 9]] = generator.uniform(-1, 1, 3)
    return generator.integers(2, 6)


def write(arrays, name, step):
    values = getattr(arrays, name)
    values[...] = step % 2 if name == "eq_active" else values + 0.01 * step


class Scripted(dist_pg.MujocoTask):
    xml_file, frame_skip = "scene.xml", 3
    edits = inputs = reads = ()

    def __init__(self, physics):
        super().__init__(physics)
        self.step, self.left, self.read = 0, np.zeros(physics.nsim), {}
        self.edit("init")

    def edit(self, place, generator=None):
        for name, amount, when, step in self.edits:
            if when == place and (place in ("init", "start") or step == self.step):
                edit(self.model, name, generator.random() if generator else amount)

    def start(self, index, generator):
        self.left[index] = begin(self.qvel[index], generator)
        self.edit("start", generator)

    def control(self, action):
        super().control(action)
        self.step += 1
        self.edit("control")
        for name in self.inputs:
            write(self.physics, name, self.step)

    def observed(self):
        return [self.qpos, self.qvel]

    def outcome(self, action):
        due = (name for name, first in self.reads if self.step >= first)
        self.read = {name: getattr(self.physics, name).copy() for name in due}
        self.read["contacts"] = [self.physics.get_data(i).contact.dist for i in range(len(action))]
        self.edit("outcome")
        self.left -= 1
        return np.zeros(len(action)), self.left == 0


class Plain:
    """One simulation with a model of its own, on which the factors are laid before each call."""

    def __init__(self, seed, script):
        self.base, self.script = mujoco.MjModel.from_xml_path("scene.xml"), script
        self.data, self.generator = mujoco.MjData(self.base), np.random.default_rng(seed)
        self.mass, self.friction = np.ones(self.base.nbody), 1
        self.edit("init")

    def edit(self, place, now=None):
        for name, amount, when, step in self.script["edits"]:
            if when == place and now in (None, step):
                edit(self.base, name, self.generator.random() if place == "start" else amount)

    def model(self):
        model = copy.copy(self.base)
        model.body_mass *= self.mass
        model.body_inertia *= self.mass[:, None]
        model.geom_friction[:, 0] *= self.friction
        model.pair_friction[:, :2] *= self.friction
        mujoco.mj_setConst(model, mujoco.MjData(model))
        return model

    def reset(self):
        if "mass_range" in self.script:
            self.mass = self.generator.uniform(*self.script["mass_range"], self.base.nbody)
            self.friction = self.generator.uniform(*self.script["friction_range"])
        mujoco.mj_resetDataKeyframe(self.model(), self.data, 0 if self.script["keyframe"] else -1)
        self.left = begin(self.data.qvel, self.generator)
        self.edit("start")
        mujoco.mj_forward(self.model(), self.data)

    def step(self, action, step):
        self.data.ctrl = action
        self.edit("control", step)
        for name in self.script["inputs"]:
            write(self.data, name, step)
        self.stepped = self.model()
        mujoco.mj_step(self.stepped, self.data, 3)
        self.edit("outcome", step)
        self.left -= 1

    def read(self, name):
        data = copy.copy(self.data)
        if not (name == "energy" and self.base.opt.enableflags & mujoco.mjtEnableBit.mjENBL_ENERGY):
            for call in EXTRA.get(name, ()):
                call(self.stepped, data)
        return data.contact.dist if name == "contacts" else getattr(data, name)

    def state(self):
        return np.concatenate([self.data.qpos, self.data.qvel], dtype="f")


def assert_same(integrator="Euler", flag="", sensor="", threads=1, **script):
    script = {"edits": [], "inputs": [], "reads": [], "keyframe": None} | script
    Path("scene.xml").write_text(SCENE.format(integrator=integrator, flag=flag, sensor=sensor))
    task = finding.find(user_code.name_of(Scripted), script, ["."])
    envs, plain = RobotEnvs(task, Share(SEEDS, threads=threads)), [Plain(s, script) for s in SEEDS]
    for each in plain:
        each.reset()
    np.testing.assert_array_equal(envs.reset(), [each.state() for each in plain])
    for number, action in enumerate(np.random.default_rng(0).uniform(-1, 1, (STEPS, 3, 2)), 1):
        step = envs.step(action)
        for lane, each in enumerate(plain):
            each.step(action[lane], number)
            for name, values in envs.task.read.items():
                np.testing.assert_allclose(values[lane], each.read(name), 1e-9, 1e-9, err_msg=name)
            assert step.terminated[lane] == (each.left == 0)
            if not each.left:
                np.testing.assert_array_equal(step.final_observations[lane], each.state())
                each.reset()
            np.testing.assert_array_equal(step.observation[lane], each.state())
    return step.observation


RANDOMIZED = {"mass_range": (0.5, 2), "friction_range": (0.5, 2)}
steps = st.integers(1, STEPS)
edits = st.tuples(
    st.sampled_from(sorted(EDITS)),
    st.floats(0, 1),
    st.sampled_from(["init", "start", "control", "outcome"]),
    steps,
).filter(lambda edit: not (edit[0] in SHARED_BY_ALL and edit[2] == "start"))


@settings(max_examples=25, phases=[Phase.generate])  # Shrinking would take minutes.
@given(
    integrator=st.sampled_from(["Euler", "RK4", "implicit", "implicitfast"]),
    flag=st.sampled_from(["", 'energy="enable"', 'warmstart="disable"']),
    sensor=st.sampled_from(["", '<accelerometer site="tip"/><subtreelinvel body="sled"/>']),
    threads=st.integers(1, 2),
    keyframe=st.sampled_from([None, "moving"]),
    ranges=st.sampled_from([{}, RANDOMIZED]),
    edits=st.lists(edits, max_size=5),
    inputs=st.lists(st.sampled_from(INPUTS), unique=True),
    reads=st.lists(st.tuples(st.sampled_from(FIELDS) | st.sampled_from(sorted(EXTRA)), steps)),
)
def test_any_task_gives_the_numbers_of_a_plain_loop(ranges, **script):
    assert_same(**script | ranges)


@pytest.mark.parametrize("name", EDITS)
def test_each_edit_has_an_effect_and_it_is_the_plain_loops(name):
    script = RANDOMIZED | {"keyframe": "moving"}
    unedited = assert_same(**script)
    for place in ["init", "control"] + ["start"] * (name not in SHARED_BY_ALL):
        assert (assert_same(edits=[(name, 0.5, place, 2)], **script) != unedited).any()


@pytest.mark.parametrize("integrator", ["Euler", "RK4", "implicit", "implicitfast"])
def test_every_field_is_right_at_its_first_read(integrator):
    reads, own = [(name, 7) for name in FIELDS], [("body_gravcomp", None, "start", None)]
    assert_same(integrator, reads=reads, inputs=INPUTS, edits=own, **RANDOMIZED)


class Resting(dist_pg.MujocoTask):
    xml_file, frame_skip = "box.xml", 100

    def observed(self):
        return [self.qpos]

    def outcome(self, action):
        return np.zeros(len(action)), None


@pytest.mark.parametrize("sleep", ["disable", "enable"])
def test_a_box_at_rest_bears_its_weight_or_falls_asleep(sleep):
    Path("box.xml").write_text(f"""
        <mujoco><option><flag sleep="{sleep}"/></option><worldbody><geom type="plane" size="1 1 1"/>
        <body name="box" pos="0 0 .12"><freejoint/>
          <geom type="box" size=".1 .1 .1" mass="1"/></body>
        <body pos="0 0 3"><joint name="x" type="slide" axis="1 0 0"/><geom size=".1"/></body>
        </worldbody><actuator><motor joint="x"/></actuator></mujoco>""")
    envs = RobotEnvs(finding.find(user_code.name_of(Resting), {}, ["."]), Share([0, 1]))
    model, physics = mujoco.MjModel.from_xml_path("box.xml"), envs.task.physics
    data = mujoco.MjData(model)
    envs.reset()
    for armature in range(10):  # An edit elsewhere does not wake it.
        model.dof_armature[6] = envs.task.model.dof_armature[6] = armature
        envs.step(np.zeros((2, 1)))
        mujoco.mj_step(model, data, 100)
    np.testing.assert_array_equal(physics.qpos, [data.qpos] * 2)
    assert physics.body("box").xpos[:, 2] == pytest.approx([0.1, 0.1], abs=1e-3)
    if sleep == "enable":
        assert physics.tree_awake[:, 0].tolist() == [0, 0]
    else:
        assert physics.body("box").cfrc_ext[:, 5] == pytest.approx([9.81, 9.81])
