"""EnvPool's turn-based games. One call moves a whole pool, and each game then reads its part."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dist_pg.envs.agent_lanes import AgentEnvs, Team
from dist_pg.envs.all_agents import AllAgents, ByAgent
from dist_pg.envs.protocol import Share
from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.spaces import MASK_KEY


class Pool:
    """Its arrays have a row for each game. A game that has ended resets in its next step."""

    def __init__(self, env: Any) -> None:
        self.env, self.count = env, env.config["num_envs"]
        self.players = [f"player_{number}" for number in range(env.config["max_num_players"])]

    def reset(self) -> None:
        observation, info = self.env.reset()
        if "current_player" not in info:
            raise InputError(
                "Of EnvPool's tasks for several players, dist_pg takes turn-based ones."
            )
        nowhere = np.zeros(self.count, bool)
        self._read(observation, np.zeros(len(observation)), nowhere, nowhere, info)

    def step(self, actions: np.ndarray) -> None:
        self._read(*self.env.step(actions))

    def _read(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        """With several players, games come back in the order in which they are done."""
        games, seats = np.argsort(info["env_id"]), info["players"]
        rows = np.lexsort((seats["id"], seats["env_id"])).reshape(self.count, -1)
        self.observation, self.reward = observation[rows], reward[rows].tolist()
        self.terminated, self.truncated = terminated[games].tolist(), truncated[games].tolist()
        self.mover, self.mask = info["current_player"][games], info["legal_action_mask"][games]


class PooledGame:
    """As `turns.Turns` gives a game. Its `reset` and `step` only read what the pool has done."""

    agents: list[str]

    def __init__(self, pool: Pool, row: int) -> None:
        self.pool, self._row, self.possible_agents = pool, row, pool.players
        self.metadata, self.unwrapped = pool.env.metadata, self

    def observation_space(self, agent: str) -> Any:
        return self.pool.env.single_observation_space

    def action_space(self, agent: str) -> Any:
        return self.pool.env.single_action_space

    def reset(self, seed: int | None = None) -> tuple[ByAgent, ByAgent]:
        return self._turn()

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        pool, row, players = self.pool, self._row, self.possible_agents
        rewards = dict(zip(players, pool.reward[row], strict=True))
        if not (pool.terminated[row] or pool.truncated[row]):
            observations, infos = self._turn()
            return observations, rewards, {}, {}, infos
        self.agents = []
        terminations, truncations = (
            dict.fromkeys(players, flags[row]) for flags in (pool.terminated, pool.truncated)
        )
        observations = dict(zip(players, pool.observation[row], strict=True))
        return observations, rewards, terminations, truncations, {}

    def state(self) -> Any:
        raise NotImplementedError

    def render(self) -> Any:
        frames = self.pool.env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        if not self._row:
            self.pool.env.close()

    def _turn(self) -> tuple[ByAgent, ByAgent]:
        pool, row = self.pool, self._row
        self.agents = [mover := self.possible_agents[pool.mover[row]]]
        return {mover: pool.observation[row, pool.mover[row]]}, {mover: {MASK_KEY: pool.mask[row]}}


class OneGame(PooledGame):
    """With a pool of its own, which takes a seed only as it is built."""

    def __init__(self, build: Callable[[int], Any]) -> None:
        super().__init__(Pool(build(0)), row=0)
        self._build = build

    def reset(self, seed: int | None = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self.close()
            self.pool = Pool(self._build(seed))
        self.pool.reset()
        return super().reset()

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        self.pool.step(np.array(list(actions.values())))
        return super().step(actions)


class PooledGames(AgentEnvs):
    def reset(self) -> dict[str, np.ndarray]:
        self._pool.reset()
        return super().reset()

    def _build(self, task: Task, share: Share) -> list[AllAgents]:
        options = {"num_envs": len(share.seeds), "seed": share.seeds[0], "threads": share.threads}
        self._pool = pool = Pool(task.build(share.first_index, **options))
        self._has_run_ahead = False
        return [AllAgents(task, PooledGame(pool, row)) for row in range(pool.count)]

    def _move(self, actions: dict[Team, ByAgent]) -> None:
        if self._has_run_ahead and len(actions) == len(self._teams):
            self._start_over()
            return
        self._has_run_ahead = len(actions) < len(self._teams)
        moves = self._pool.mask.argmax(1)
        for row, team in enumerate(self._teams):
            for move in actions.get(team, {}).values():
                moves[row] = move
        self._pool.step(moves)
        for team, own in actions.items():
            if own:
                self._play(team, own)
            else:
                self._reset(team)

    def _start_over(self) -> None:
        """No game can stand still, so those that waited for the rest have been played on."""
        self._has_run_ahead = False
        self._pool.reset()
        for team in self._teams:
            for agent in list(team.seats):
                self._table(agent).release(team.seats.pop(agent))
            team.owed.clear()
            self._reset(team)
