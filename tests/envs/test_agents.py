"""PettingZoo's parallel environments, with one policy for all agents."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dist_pg
from dist_pg.experience.batch import MAIN_POLICY
from dist_pg.learning.scoring import score
from dist_pg.process.user_code import name_of
from dist_pg.progress.life_table import LifeTable, table_of_steps
from tests.simulators import Relay, Scripted, scripts_played
from tests.support import learn, main, metrics, newest, on_cpu, parts, shake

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
    table.add(table_of_steps(sampler.sample(learner.snapshot(), 50)))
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
    assert dist_pg.evaluate(result, 1).team_return_mean == 21 + 10


@settings(max_examples=25)
@given(
    scripts=st.lists(
        st.from_regex(r"-{0,2}(a(p{0,2}a){0,2}(-{1,2}|dd-?)){1,2}", fullmatch=True), max_size=3
    ),
    whole_episodes=st.booleans(),
    fragment=st.integers(3, 12),
)
def test_agents_may_come_pause_and_go_and_every_reward_reaches_the_action_before_it(
    scripts, whole_episodes, fragment
):
    scripts = [each.ljust(24, "-") for each in ["a" * 24, *scripts]]
    learner, sampler = parts(
        name_of(Scripted),
        env_kwargs={"scripts": scripts},
        policy={"memory": 3},
        sampling={"whole_episodes": whole_episodes},
    )
    shake(main(learner).networks)
    rewards, lives = scripts_played(scripts)
    seen, episodes = set(), set()
    for _ in range(60 // fragment):
        delivery = sampler.sample(learner.snapshot(), fragment)
        steps, episodes = on_cpu(delivery.batches[0]), episodes | set(delivery.episodes)
        seen |= set(zip(map(tuple, steps.observation.tolist()), steps.reward.tolist(), strict=True))
        assert (
            score(main(learner).networks, steps, learner.config, gamma=0.9).log_ratio.abs().max()
            < 1e-5
        )
    assert (seen, episodes) == (set(rewards.items()), lives)


def test_a_held_action_keeps_the_probability_that_it_was_drawn_with():
    learner, sampler = parts(name_of(Scripted), env_kwargs={"scripts": ["aaaa", "a---"]})
    sampler.sample(learner.snapshot(), 1)
    shake(main(learner).networks, size=1)
    batch = sampler.sample(learner.snapshot(), 4).batches[0]
    is_held = batch.observation[:, 1] == 1
    assert batch.log_prob[is_held] == pytest.approx([np.log(0.5)] * 4, abs=0.02)
    assert np.abs(batch.log_prob[~is_held] - np.log(0.5)).max() > 0.1


def test_evaluation_counts_late_rewards_and_the_dead_get_actions_while_they_are_listed():
    scripts = ["aaaaaa", "a-----", "apaddd"]
    result = learn(Scripted, env_kwargs={"scripts": scripts}, steps=64, policy={"memory": 2})
    assert dist_pg.evaluate(result, 1).agent_return_means == {"0": 21, "1": 21, "2": 21}


class Crowd(Relay):
    """Two are present, and at each step one of them makes way for the next."""

    possible_agents = tuple(range(2000))

    def reset(self, seed=None, options=None):
        self.agents = [0, 1]
        return dict.fromkeys(self.agents, np.zeros(2)), {}

    def step(self, actions):
        leaving, staying = self.agents
        self.agents = [staying, staying + 1]
        shown = dict.fromkeys([leaving, *self.agents], np.zeros(2))
        return shown, dict.fromkeys(actions, 1.0), {leaving: True}, {}, {}


def test_the_lanes_follow_the_agents_that_are_present_and_not_the_possible_ones():
    learner, sampler = parts(name_of(Crowd))
    delivery = sampler.sample(learner.snapshot(), 400)
    assert set(delivery.episodes) == {(2, 2)}
    assert len(sampler._lanes[MAIN_POLICY].observation) <= 4 * 8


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
    assert dist_pg.evaluate(learn(Choosy, steps=256)).return_mean == 7


def test_a_key_for_the_critic_that_is_not_there_is_refused():
    with pytest.raises(dist_pg.InputError, match="names keys of a Dict"):
        learn(SPREAD, steps=64, policy={"critic_only": ["stat"]})


def test_a_wrapper_may_turn_turns_into_rounds():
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
