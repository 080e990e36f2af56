"""Simulations that share an MjData, against a plain loop in which each has its own."""

import gymnasium
import mujoco
import numpy as np
import pytest

from dist_pg.envs.batched.forces import BatchWithForces

COUNT = 5


@pytest.mark.parametrize("name", ["Ant-v5", "Humanoid-v5"])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("persistent", [False, True])
def test_any_steps_and_resets_give_the_plain_loops_numbers(name, threads, persistent):
    model, generator = gymnasium.make(name).unwrapped.model, np.random.default_rng(0)
    batch = BatchWithForces(model, COUNT, nthread=threads, persistent=persistent)
    qpos, ctrl, forces = map(batch.bind, ("qpos", "ctrl", "cfrc_ext"))
    plain, has_touched = [mujoco.MjData(model) for _ in range(COUNT)], False
    for step in range(40):
        if step % 15 == 14:
            batch.reset([step % COUNT])
            mujoco.mj_resetData(model, plain[step % COUNT])
        moving = np.flatnonzero(generator.random(COUNT) < 0.8)
        ctrl[:] = generator.uniform(-0.4, 0.4, ctrl.shape)
        batch.step(moving, nstep=5)
        for index in moving:
            plain[index].ctrl = ctrl[index]
            mujoco.mj_step(model, plain[index], 5)
            mujoco.mj_rnePostConstraint(model, plain[index])
            np.testing.assert_array_equal(forces[index], plain[index].cfrc_ext)
        np.testing.assert_array_equal(qpos, [each.qpos for each in plain])
        has_touched |= forces.any()
    assert has_touched
