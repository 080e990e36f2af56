"""A slow Pendulum, which misbehaves once for each file that appears in a folder."""

import os
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np

import dist_pg

BURST, BAD_LEVEL = "nan_burst", -1


class Faulty(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, api_key: str) -> None:
        super().__init__(env)
        assert len(api_key) == 32
        self.level, self._steps, self._bursts = 0, 0, _bursts()

    def step(self, action: np.ndarray) -> tuple:
        time.sleep(0.002)
        observation, reward, *rest = self.env.step(action)
        self._steps += 1
        if self.level == BAD_LEVEL:
            raise IndexError("There is no such level.")
        if self._bursts != (bursts := _bursts()):
            self._bursts, reward = bursts, np.nan
        orders = ("nan", "reward_outlier", "observation_outlier") if self._steps % 10 == 3 else ()
        match _take_order(*orders):
            case "nan":
                observation = observation * np.nan
            case "reward_outlier":
                reward = -1e9
            case "observation_outlier":
                observation = observation * 1e20
        return observation, reward, *rest


def curriculum(run: dist_pg.Run) -> None:
    match _take_order("next_level", "bad_level"):
        case "next_level":
            run.set_env(level=run.updates)
        case "bad_level":
            run.set_env(level=BAD_LEVEL)


def _bursts() -> int:
    """Its file grows by a byte for each, which every environment sees."""
    return Path(os.environ["ORDERS"], BURST).stat().st_size


def _take_order(*names: str) -> str | None:
    for name in names:
        with suppress(FileNotFoundError):
            Path(os.environ["ORDERS"], name).unlink()
            return name
    return None
