"""The job's task in EnvPool, the fastest simulator that every peer can use."""

import envpool
import numpy as np
from protocol import job, returns


class Simulator:
    """Resets an environment in the step that ends its episode, as these trainers expect."""

    def __init__(self, count: int) -> None:
        self._pool = envpool.make_gymnasium(job.env, num_envs=count, num_threads=2, seed=job.seed)
        self.observation_space = self._pool.single_observation_space
        self.action_space = self._pool.single_action_space
        self.observation, self._earned = self._pool.reset()[0], np.zeros(count)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rewards, and who terminated and who was truncated. It renews `observation`."""
        if hasattr(self.action_space, "low"):
            actions = actions.clip(self.action_space.low, self.action_space.high)
        self.observation, reward, terminated, truncated, _ = self._pool.step(actions)
        self._earned += reward
        if (done := terminated | truncated).any():
            returns.extend(self._earned[done].tolist())
            self._earned[done] = 0
            self.observation[done] = self._pool.reset(np.flatnonzero(done))[0]
        return reward, terminated, truncated
