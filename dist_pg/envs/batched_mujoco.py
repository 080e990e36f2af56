"""The tuned back end: one call steps the physics of every environment."""

import inspect
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from dist_pg.envs.infos import InfoSums
from dist_pg.envs.locomotion import BY_ENTRY_POINT
from dist_pg.envs.task import Task
from dist_pg.envs.vector import Step


class BatchedMujocoEnvs:
    """From the same seeds and actions, gives the same steps as `GymnasiumEnvs`."""

    def __init__(self, task: Task, seeds: Sequence[int]) -> None:
        with task.make() as env:
            original: Any = env.unwrapped
        model = original.model
        self._options = SimpleNamespace(
            **default_options(original) | task.spec.kwargs | task.kwargs
        )
        self._dt, self._time_limit = original.dt, task.time_limit or np.inf
        self._start = original.init_qpos, original.init_qvel
        rules = BY_ENTRY_POINT[task.spec.entry_point]
        # Only a persistent batch keeps each simulation's contacts; it is harder on the cache.
        self._physics = Batch(model, len(seeds), nthread=1, persistent=rules.reads_derived_fields)
        self._control = self._physics.bind("ctrl")
        self._rules = rules(self._physics, self._options)
        self.infos = InfoSums()
        self._scratch = mujoco.MjData(model)
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        self._all = np.arange(len(seeds))
        self._age = np.zeros(len(seeds), np.int64)

    def reset(self) -> np.ndarray:
        self._restart(self._all)
        return self.observe()

    def step(self, action: np.ndarray, active: np.ndarray | None = None) -> Step:
        rules, options = self._rules, self._options
        moving = None if active is None else np.flatnonzero(active)
        before = rules.position()
        self._control[:] = action
        self._physics.step(moving, nstep=options.frame_skip)
        if rules.reads_derived_fields:
            self._measure_contact_forces(self._all if moving is None else moving)
        self._age += 1 if active is None else active

        speed = (rules.position() - before) / self._dt
        count = len(action) if moving is None else len(moving)
        self.infos.add_total("info/x_velocity", sum(speed.tolist()), count)
        reward = options.forward_reward_weight * speed - rules.cost(action)
        terminated, truncated = np.zeros(len(action), bool), self._age >= self._time_limit
        if (healthy := rules.healthy()) is not None:
            reward += options.healthy_reward * healthy
            if options.terminate_when_unhealthy:
                terminated = ~healthy
        if active is not None:
            reward *= active
            terminated &= active

        observation, finals = self.observe(), {}
        ended = (terminated | truncated).nonzero()[0]
        if ended.size:
            finals = dict(zip(ended.tolist(), observation[ended], strict=True))
            self._restart(ended)
            observation = self.observe()
        return Step(observation, reward, terminated, truncated, finals)

    def observe(self, dtype: type = np.float32) -> np.ndarray:
        return np.concatenate(self._rules.observed(), axis=1, dtype=dtype)

    def close(self) -> None:
        """The simulations hold nothing but memory."""

    def _restart(self, ids: np.ndarray) -> None:
        rules, scale = self._rules, self._options.reset_noise_scale
        qpos, qvel = self._start
        self._physics.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        for index in ids:
            generator = self._generators[index]
            rules.qpos[index] = qpos + generator.uniform(-scale, scale, qpos.size)
            if rules.gaussian_start_velocity:
                rules.qvel[index] = qvel + scale * generator.standard_normal(qvel.size)
            else:
                rules.qvel[index] = qvel + generator.uniform(-scale, scale, qvel.size)
        if rules.reads_derived_fields:
            self._physics.forward(ids)
            rules.contact_forces[ids] = 0
        self._age[ids] = 0

    def _measure_contact_forces(self, ids: np.ndarray) -> None:
        # Gymnasium reads the forces that RK4's last stage leaves behind. A force sensor
        # would be cheaper, but it reports the first stage's.
        for index in ids.tolist():
            self._physics.get_data(index, self._scratch)
            mujoco.mj_rnePostConstraint(self._physics.model, self._scratch)
            self._rules.contact_forces[index] = self._scratch.cfrc_ext


def default_options(original: object) -> dict[str, Any]:
    parameters = inspect.signature(type(original)).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}
