"""A PettingZoo `AECEnv` as a `ParallelEnv` in which all pause but the one whose turn it is.

A paused agent's last action gets all that it is paid meanwhile, as `agent_lanes.py` has it.
"""

from typing import Any

from dist_pg.errors import InputError

ByAgent = dict[Any, Any]


class Turns:
    def __init__(self, aec_env: Any) -> None:
        self.aec_env, self.unwrapped = aec_env, aec_env.unwrapped
        self.possible_agents = getattr(aec_env, "possible_agents", None)
        self.metadata = getattr(aec_env, "metadata", {})
        self.state_space = getattr(aec_env, "state_space", None)
        self.observation_space, self.action_space = aec_env.observation_space, aec_env.action_space
        self.state, self.render, self.close = aec_env.state, aec_env.render, aec_env.close

    def reset(self, seed: int | None = None) -> tuple[ByAgent, ByAgent]:
        self.aec_env.reset(seed=seed)
        self._ended: set[Any] = set()
        observations, _, _, infos = self._on_to_the_next_move()
        return observations, infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        self.aec_env.step(actions[self.agents[0]])
        # Not those of `last`, which count twice in a game that does not zero them at each move.
        rewards = dict(self.aec_env.rewards)
        observations, terminations, truncations, infos = self._on_to_the_next_move()
        return observations, rewards, terminations, truncations, infos

    def _on_to_the_next_move(self) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent]:
        """Each end is told once, as it happens. The turn that an ended agent gets is passed."""
        env, self.agents = self.aec_env, list[Any]()
        observations: ByAgent = {}
        terminations: ByAgent = {}
        truncations: ByAgent = {}
        infos: ByAgent = {}
        passed: set[Any] = set()
        while env.agents and not self.agents:
            terminated, truncated, mover = env.terminations, env.truncations, env.agent_selection
            ended = {agent for agent in env.agents if terminated[agent] or truncated[agent]}
            for agent in (agent for agent in env.agents if agent in ended - self._ended):
                observations[agent], infos[agent] = env.observe(agent), env.infos.get(agent)
                terminations[agent], truncations[agent] = terminated[agent], truncated[agent]
            self._ended = ended
            if mover not in ended:
                self.agents = [mover]
                observations[mover], infos[mover] = env.observe(mover), env.infos.get(mover)
            elif len(ended) == len(env.agents):
                break
            elif mover in passed:
                raise InputError(f"{mover} has ended, and is still in agents after its last turn.")
            else:
                passed.add(mover)
                env.step(None)
        return observations, terminations, truncations, infos
