"""PettingZoo's parallel environments, with one policy for all agents."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

import dist_pg
from dist_pg.progress.life_table import LifeTable
from tests.simulators import Relay
from tests.support import learn, metrics, newest, on_cpu, parts

RELAY, SPREAD = "tests.simulators:Relay", "mpe2.simple_spread_v4:parallel_env"
# Each agent's number, and the times at which it acts.
ACTS = {(time, 1) for time in (0, 1)} | {(time, 2) for time in range(5)}
ACTS |= {(time, 3) for time in (2, 3, 4)}


@pytest.mark.parametrize("whole_episodes", [False, True])
def test_only_steps_of_agents_that_are_present_are_trained_on(whole_episodes):
    learner, sampler = parts(RELAY, sampling={"whole_episodes": whole_episodes})
    seen, episodes = set(), []
    for fragment in (1, 3, 2, 1, 1, 25):
        delivery = sampler.sample(learner.snapshot(), fragment)
        steps, episodes = on_cpu(delivery.batches[0]), episodes + delivery.episodes
        time, number = steps.observation.T
        seen |= set(map(tuple, steps.observation.tolist()))
        assert (steps.reward == number).all()
        assert (steps.terminated == ((number == 1) & (time == 1))).all()
        assert (
            steps.final_observation == steps.observation[steps.last] + torch.tensor([1, 0])
        ).all()
    assert seen == ACTS
    assert set(episodes) == {(2, 2), (10, 5), (9, 3)}


def test_returns_are_reported_for_each_agent_and_for_all_together(command):
    result = learn(RELAY, steps=640, **{"evaluation.episodes": 2})
    logged = {name: value for row in metrics(result.run_dir) for name, value in row.items()}
    by_agent = {"early": 2, "steady": 10, "late": 9}
    assert {agent: logged[f"agent_return/{agent}"] for agent in by_agent} == by_agent
    assert logged["episode/team_return"] == logged["evaluation/team_return"] == 21
    assert logged["evaluation/return"] == 7 == pytest.approx(result.return_mean, abs=0.7)
    printed = command("evaluate", result.run_dir, "--json").json
    assert (printed["team_return_mean"], printed["agent_return_means"]) == (21, by_agent)
    assert command("evaluate", result.run_dir).status == 0
    assert "many agents" in command("collect", result.run_dir).err


def test_the_life_table_leaves_out_the_padding_of_absent_agents():
    learner, sampler = parts(RELAY)
    table = LifeTable(visits=10**9, max_age=100)
    table.add(sampler.sample(learner.snapshot(), 50))
    assert table.return_and_length() == pytest.approx((7, 10 / 3))


def test_the_state_feeds_the_critic_and_the_actor_needs_none():
    learner, sampler = parts(RELAY, policy={"critic_only": "state"})
    steps = on_cpu(sampler.sample(learner.snapshot(), 20).batches[0])
    for rows in (steps.observation, steps.final_observation):
        assert (rows[:, 2] == 10 * rows[:, 0]).all()
    policy = dist_pg.load(learn(RELAY, steps=64, policy={"critic_only": ["state"], "memory": 3}))
    assert policy.act(np.float32([0, 1])) in (0, 1)


def test_set_env_reaches_the_environment_behind_pettingzoos_wrappers():
    result = learn(
        RELAY,
        wrappers=["pettingzoo.utils.wrappers:BaseParallelWrapper"],
        steps=640,
        callbacks=[lambda run: run.set_env(bonus=1.0)],
    )
    assert metrics(result.run_dir)[-1]["episode/team_return"] == 21 + 10


class Choosy(Relay):
    """Each agent may take only the action that is its number's parity."""

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], self.masks()

    def step(self, actions):
        assert all(action == self.number(agent) % 2 for agent, action in actions.items())
        return *super().step(actions)[:4], self.masks()

    def masks(self):
        return {each: {"action_mask": np.eye(2)[self.number(each) % 2]} for each in self.agents}


def test_masks_in_the_infos_are_obeyed():
    assert dist_pg.evaluate(learn(Choosy, action_mask="info", steps=256)).return_mean == 7


class Unequal(Relay):
    def action_space(self, agent):
        return Discrete(self.number(agent) + 1)


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        ("mpe2.simple_tag_v4:parallel_env", {}, "supersuit:pad_observations_v0"),
        (Unequal, {}, "supersuit:pad_action_space_v0"),
        ("mpe2.simple_spread_v4:env", {}, "pettingzoo.utils:aec_to_parallel"),
        ("pettingzoo.classic.tictactoe.tictactoe:env", {}, "no wrapper can"),
        (SPREAD, {"policy.critic_only": ["stat"]}, "names keys of a Dict"),
    ],
)
def test_what_one_policy_cannot_play_is_refused_with_the_wrapper(target, settings, message):
    with pytest.raises(dist_pg.InputError, match=message):
        learn(target, steps=64, **settings)


def test_the_wrapper_that_the_refusal_names_works():
    wrappers = ["pettingzoo.utils:aec_to_parallel"]
    assert learn("mpe2.simple_spread_v4:env", wrappers=wrappers, steps=64).updates == 1


@pytest.mark.slow
def test_simple_spread_through_the_commands(command):
    assert command("check", SPREAD, "--json").json["faults"] == []
    assert command("config", SPREAD, "--json").json["sampling"]["envs"] == 22  # for 64 lanes
    result = learn(SPREAD, steps=128, policy={"critic_only": ["state"]})
    assert newest(result.run_dir).spaces.features == 18 + 54
    assert dist_pg.resume(result, steps=256).env_steps >= 256
    assert dist_pg.evaluate(result, 1).length_mean == 25
    assert command("export", result.run_dir, "--json").json["inputs"] == ["observation.observation"]
