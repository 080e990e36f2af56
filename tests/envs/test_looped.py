"""The loop that stands in for `mujoco.batch`. At MuJoCo's floor, all robots' tests run on it."""

import mujoco
import numpy as np
import pytest

from dist_pg.envs.batched.looped import LoopedBatch
from tests.courses import Swing


def test_each_simulation_follows_its_own_model_and_named_views_are_live():
    batch = LoopedBatch(mujoco.MjModel.from_xml_path(Swing.xml_file), 2)
    tip, angle = batch.body("pole").xquat, batch.joint("hinge").qpos
    batch.body("cart").mass = [[3], [30]]
    batch.set_const()
    batch.ctrl = 1
    batch.step(nstep=5)
    for row, mass in enumerate([3, 30]):
        model = mujoco.MjModel.from_xml_path(Swing.xml_file)
        model.body("cart").mass = mass
        mujoco.mj_setConst(model, data := mujoco.MjData(model))
        mujoco.mj_resetData(model, data)
        data.ctrl = 1
        mujoco.mj_step(model, data, 5)
        np.testing.assert_array_equal(tip[row], data.body("pole").xquat)
        np.testing.assert_array_equal(angle[row], data.joint("hinge").qpos)
    with pytest.raises(AttributeError, match="Did you mean 'qpos'"):
        batch.bind("qpso")
