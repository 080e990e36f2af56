"""A Gymnasium `VectorEnv`, in any of its three ways to reset, with arrays or torch tensors."""

import copy
import dataclasses
from collections.abc import Mapping
from contextlib import closing, nullcontext, suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from dist_pg.envs import autoreset, masks
from dist_pg.envs.answers import from_a_simulator
from dist_pg.envs.infos import InfoSums
from dist_pg.envs.kind import Backend, Kind, Traits
from dist_pg.envs.protocol import COMMAND_INDEX, Share, Step
from dist_pg.envs.task import LIMIT_KEY, Recipe, Task
from dist_pg.envs.vector_simulator import (
    FINAL_KEYS,
    Simulator,
    holds_single_envs,
    is_env_pool,
    reported_finals,
)
from dist_pg.envs.wrapping import attribute_names, time_limits
from dist_pg.errors import InputError
from dist_pg.process import caller_state
from dist_pg.spaces import Spaces
from dist_pg.spaces.leaves import stack, unstack

_TRIAL_ENVS = 16
_OWN_LIMIT = "Have the vector environment cut its episodes, by returning truncated"


class VectorKind(Kind):
    name, wraps_the_simulator = "vector", True

    def is_instance(self, made: Any) -> bool:
        return isinstance(made, VectorEnv)

    def require_usable(self, recipe: Recipe) -> None:
        if not recipe.takes("num_envs"):
            raise InputError(
                "A function that returns a vector environment needs a parameter num_envs, "
                "because each worker builds its own share."
            )
        if "num_envs" in recipe.kwargs:
            raise InputError(
                "The run chooses num_envs. Set sampling.envs, and not env_kwargs.num_envs."
            )
        if recipe.imposed_limit:
            raise InputError(
                f"The function takes no {LIMIT_KEY}, and dist_pg cannot cut one environment of a "
                f"vector. {_OWN_LIMIT}."
            )

    def require_own_seeds(self, recipe: Recipe, env: Any) -> None:
        if is_env_pool(env.env) and not (recipe.takes("seed") or "seed" in recipe.arguments()):
            raise InputError(
                "EnvPool takes its seed only as it is built, so all runs and workers would play "
                "the same episodes. Give the function a parameter seed, for envpool.make."
            )

    def require_trainable(self, task: Task) -> None:
        super().require_trainable(task)
        if task.autoreset_mode == "unclear":
            raise autoreset.unknown()

    def how_to_limit(self, recipe: Recipe) -> str:
        return super().how_to_limit(recipe) if recipe.takes(LIMIT_KEY) else _OWN_LIMIT

    def after_trial(self, recipe: Recipe, env: Any, spaces: Spaces) -> Recipe:
        if env.declared_mode:
            return dataclasses.replace(recipe, autoreset_mode=env.declared_mode)
        with caller_state.preserved(), from_a_simulator():
            caller_state.seed_global_generators(0)
            with closing(_built_for_trial(recipe)) as vector:
                simulator = Simulator(vector, vector.num_envs, recipe.mask_source)
                mode = autoreset.found_by_trial(simulator, spaces)
        return dataclasses.replace(recipe, autoreset_mode=mode)

    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        return OneOfVector(recipe, recipe.build(index, num_envs=1, **more))

    def traits(self, env: Any) -> Traits:
        names, base = attribute_names(env.env), env.env.unwrapped
        limits = [getattr(base, LIMIT_KEY, None)]
        if holds_single_envs(base):
            is_here = isinstance(base, gymnasium.vector.SyncVectorEnv)
            with nullcontext(base.envs[0]) if is_here else base.env_fns[0]() as within:
                names |= attribute_names(within)
                limits += time_limits(within)
        # No more than a hint: the environments within may have limits of their own.
        longest = min((each for each in limits if isinstance(each, int) and each > 0), default=None)
        return Traits(names, longest_episode=longest)

    def backend(self, task: Task, setting: str) -> Backend:
        return Backend(self.name, VectorEnvs)


class VectorEnvs:
    def __init__(self, task: Task, share: Share) -> None:
        self._task, self._rows, self._seed = task, task.spaces.rows, share.seeds[0]
        self._count = len(share.seeds)
        self._simulator = Simulator(self._build(share), self._count, task.mask_source)
        self._mode = task.autoreset_mode
        self.infos = InfoSums()
        self._will_reset: np.ndarray | None = None  # at the next step, in place of acting
        self._has_run_ahead = False

    def reset(self) -> np.ndarray:
        self._observation = self._rows.pack_batch(self._simulator.reset(seed=self._seed)[0])
        return self._observation

    def step(self, action: Any, active: np.ndarray | None = None) -> Step:
        if self._has_run_ahead and active is None:
            return self._start_over()
        self._has_run_ahead = active is not None
        if isinstance(action, list):
            action = stack(self._task.spaces.action, action)
        raw, reward, terminated, truncated, info = self._simulator.step(action)
        before, observation = self._observation, self._rows.pack_batch(raw)
        counted, ended = active, terminated | truncated
        if self._will_reset is not None:
            if (ended & self._will_reset).any():
                raise _contradicted("an episode ended in the step that should only reset")
            counted = ~self._will_reset if active is None else active & ~self._will_reset
            self._will_reset = None
        self._add_infos(info, counted, ended)

        finals = {}
        if ended.any():
            self._settle_mode(info)
            finals = self._final_observations(np.flatnonzero(ended), info, before, observation)
            self._begin_episodes(ended, observation)
        if counted is not None:
            reward[~counted] = 0
            terminated, truncated = terminated & counted, truncated & counted
            finals = {lane: final for lane, final in finals.items() if counted[lane]}
        self._observation = observation
        return Step(observation, reward, terminated, truncated, finals, counted)

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            self._simulator.set_attribute(name, value)

    def close(self) -> None:
        self._simulator.env.close()

    def _build(self, share: Share) -> VectorEnv:
        return self._task.seeded(self._seed).build(share.first_index, num_envs=self._count)

    def _settle_mode(self, info: dict[Any, Any]) -> None:
        """At an end. The trial may have seen none."""
        if not isinstance(self._mode, AutoresetMode):
            if reported_finals(info) is None:
                raise autoreset.unknown()
            self._mode = AutoresetMode.SAME_STEP

    def _add_infos(
        self, info: dict[Any, Any], counted: np.ndarray | None, ended: np.ndarray
    ) -> None:
        """Where an episode ended in a step that also reset, `info` is already the next one's."""
        of_ended = info.get("final_info")
        rest = {key: info[key] for key in info if key not in (*FINAL_KEYS, "final_info")}
        rest = {key: rest[key] for key in rest if not str(key).startswith("_final_")}
        self.infos.add_endings(
            of_ended if isinstance(of_ended, dict) else rest,
            ended if counted is None else ended & counted,
        )
        if isinstance(of_ended, dict):
            self.infos.add_stacked(of_ended, ended if counted is None else ended & counted)
            counted = ~ended if counted is None else counted & ~ended
        self.infos.add_stacked(rest, counted)

    def _final_observations(
        self, lanes: np.ndarray, info: dict[Any, Any], before: np.ndarray, after: np.ndarray
    ) -> dict[int, np.ndarray]:
        if self._mode != AutoresetMode.SAME_STEP:
            finals = after[lanes]
            if self._mode == AutoresetMode.NEXT_STEP:
                self._require_no_others(finals, self._simulator.finals_in(info, lanes))
        elif (reported := self._simulator.finals_in(info, lanes)) is not None:
            finals = self._rows.pack_batch(reported)
        else:  # It is lost, and the value of the state before it is the nearest to be had.
            finals = before[lanes]
        return dict(zip(lanes.tolist(), finals, strict=True))

    def _require_no_others(self, finals: np.ndarray, reported: Any) -> None:
        if reported is None or np.array_equal(self._rows.pack_batch(reported), finals, True):
            return
        raise _contradicted("info has another last observation than the step gave")

    def _begin_episodes(self, ended: np.ndarray, observation: np.ndarray) -> None:
        if self._mode == AutoresetMode.NEXT_STEP:
            self._will_reset = ended
        elif self._mode == AutoresetMode.DISABLED:
            observation[ended] = self._rows.pack_batch(self._simulator.reset(mask=ended)[0])[ended]

    def _start_over(self) -> Step:
        """No lane can stand still, so those that waited for the rest are within episodes."""
        self._has_run_ahead, self._will_reset = False, None
        self._observation = self._rows.pack_batch(self._simulator.reset()[0])
        nowhere = np.zeros(self._count, bool)
        return Step(self._observation, np.zeros(self._count), nowhere, nowhere, {}, nowhere)


class OneOfVector(gymnasium.Env):
    """A vector of one as an ordinary environment, for whatever plays single episodes."""

    def __init__(self, recipe: Recipe, env: VectorEnv) -> None:
        self.env = env
        self._simulator = Simulator(self.env, 1, recipe.mask_source)
        self.declared_mode = self._simulator.declared_mode
        mode = self.declared_mode or recipe.autoreset_mode
        self._shows_finals = mode in (AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED)
        self.metadata = self.env.metadata
        self.observation_space = self._simulator.observation_space
        self.action_space = self.env.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self._simulator.reset(seed=seed)
        self._last, mask = self._only(observation), masks.in_info(info)
        return self._last, {} if mask is None else {masks.INFO_KEYS[0]: mask}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        simulator = self._simulator
        observation, reward, terminated, truncated, info = simulator.step(
            stack(self.action_space, [action])
        )
        if (terminated[0] or truncated[0]) and not self._shows_finals:
            observation = simulator.finals_in(info, np.array([0]))
        if observation is not None:
            self._last = self._only(observation)
        return self._last, float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}

    def has_wrapper_attr(self, name: str) -> bool:
        if name == masks.METHOD:
            return self._simulator.has_mask_method()
        return super().has_wrapper_attr(name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        self._simulator.set_attribute(name, value)
        return True

    def render(self) -> Any:
        frames: Any = self.env.render()
        return frames[0].numpy(force=True) if hasattr(frames[0], "numpy") else frames[0]

    def close(self) -> None:
        self.env.close()

    def _only(self, stacked: Any) -> Any:
        return copy.deepcopy(unstack(self.observation_space, stacked)[0])


def _built_for_trial(recipe: Recipe) -> VectorEnv:
    """With only one environment where the next indices may be in use, or it allows no more."""
    if "index" not in recipe.supplied:
        with suppress(Exception):
            return recipe.build(COMMAND_INDEX, num_envs=_TRIAL_ENVS)
    return recipe.build(COMMAND_INDEX, num_envs=1)


def _contradicted(sign: str) -> InputError:
    return InputError(
        f"The vector environment is taken to reset in the step after an end, but {sign}. "
        'Set metadata["autoreset_mode"] to what it does.'
    )
