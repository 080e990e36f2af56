"""Turn-based games: a player's step runs from its move to its next turn."""

import itertools

import numpy as np
import pytest
import torch

import dist_pg
from dist_pg.experience.batch import joined
from dist_pg.learning.scoring import score
from dist_pg.process.user_code import name_of
from tests.games import Knockout, Tiny
from tests.support import learn, main, on_cpu, parts, shake

BOARDS = ["envpool:TicTacToe-v1", "pettingzoo.classic.tictactoe.tictactoe:env"]
POSITIONS = torch.eye(15)


def lines_of_play(networks):
    """Each one's chance, and for each move its position, its log-probability and its return."""
    log_probs = networks.actor.output_for(networks.actor.normalize(POSITIONS), None).log_softmax(1)
    for moves in itertools.product((0, 1), repeat=3):
        path = list(itertools.accumulate(moves, lambda at, move: 2 * at + 1 + move, initial=0))
        pay = [Tiny.PAY[position] for position in path[1:]]
        returns = sum(pay), -sum(pay), pay[2]  # B's first step has what came before it too.
        each = log_probs[path[:3], moves]
        yield each.sum().exp().item(), list(zip(path, each, returns, strict=False))


def test_the_gradient_is_each_players_own_on_a_tiny_game():
    settings = {"estimator": "reward-to-go", "gamma": 1, "learner.baseline": "none"}
    learner, sampler = parts(name_of(Tiny), **settings, **{"policy.hidden": []})
    shake(networks := main(learner).networks, size=0.5)
    weight = networks.actor.mlp.weight[0]
    exact = sum(
        chance * log_prob * earned
        for chance, moves in lines_of_play(networks)
        for _, log_prob, earned in moves
    )
    batch = on_cpu(sampler.sample(learner.snapshot(), 4500).batches[0])
    coefficient = score(networks, batch, learner.config, gamma=1).coefficient
    output = networks.actor.output_for(networks.actor.normalize(batch.observation), None)
    found = coefficient @ networks.actor.distribution.log_prob(output, batch.action)
    exact, found = (torch.cat(torch.autograd.grad(x, weight)) for x in (exact, found))
    np.testing.assert_allclose(found / found.norm(), exact / exact.norm(), atol=0.03)


def test_the_values_are_each_movers_own_on_a_tiny_game():
    settings = {"lr": 0, "gamma": 1, "learner.exploration": 0, "learner.minibatch": 1024}
    settings |= {"learner.passes": 0.1, "learner.critic_passes": 8, "learner.critic_lr": 0.01}
    settings |= {"policy.hidden": [64, 64]}  # which that learning rate suits
    learner, sampler = parts(name_of(Tiny), steps=30_000, **settings)
    shake((networks := main(learner).networks).actor, size=0.1)
    while learner.env_steps < 30_000:
        learner.update(sampler.sample(learner.snapshot(), 256).batches)
    sums, chances = np.zeros((2, 7))
    for chance, moves in lines_of_play(networks):
        for position, _, earned in moves:
            sums[position] += chance * earned
            chances[position] += chance
    policy = dist_pg.Policy(networks, sampler._task.spaces)
    values = [policy.value(position) for position in range(7)]
    np.testing.assert_allclose(values, sums / chances, atol=0.2)


@pytest.mark.parametrize("whole_episodes", [False, True])
def test_a_player_who_is_out_gets_what_came_after_its_move(whole_episodes):
    learner, sampler = parts(name_of(Knockout), sampling={"whole_episodes": whole_episodes})
    steps = joined(
        [sampler.sample(learner.snapshot(), 5).batches[0] for _ in range(4)], np.concatenate
    )
    columns = *steps.observation.T, steps.reward, steps.terminated, steps.truncated
    assert set(zip(*(column.tolist() for column in columns), strict=True)) == {
        (0, 0, 3, False, False),
        (1, 1, 14, True, False),
        (2, 2, 4, False, False),
        (3, 0, 2, False, False),
        (4, 2, 2, False, True),
        (5, 0, 1, False, True),
    }


@pytest.mark.parametrize("whole_episodes", [False, True])
@pytest.mark.parametrize("board", BOARDS)
def test_each_step_of_a_board_game_is_a_legal_move_and_its_answer(board, whole_episodes):
    settings = {"sampling.whole_episodes": whole_episodes, "cluster.cpus_per_worker": 2}
    learner, sampler = parts(board, **settings)
    batches = [sampler.sample(learner.snapshot(), 7).batches[0] for _ in range(20)]
    steps = joined(batches, np.concatenate)
    after = np.roll(steps.observation, -1, 0)
    after[steps.last] = steps.final_observation
    lines = [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, [0, 4, 8], [2, 4, 6]]
    (mine, _), (mine_after, others_after) = (
        each[:, 9:].reshape(-1, 9, 2).transpose(2, 0, 1) for each in (steps.observation, after)
    )
    move = np.eye(9)[steps.action[:, 0].astype(int)]
    has_won, has_lost = (each[:, lines].all(2).any(1) for each in (mine_after, others_after))
    assert (steps.observation[:, :9] >= move).all()
    assert (mine_after == mine + move).all()
    assert (steps.reward == has_won.astype(int) - has_lost).all() and has_lost.any()
    assert (steps.terminated == has_won | has_lost | (mine_after + others_after).all(1)).all()


@pytest.mark.parametrize("board", BOARDS)
def test_a_board_game_goes_through_the_commands(board, command):
    report = command("check", board, "--json").json
    assert report["faults"] == report["warnings"] == [] and "league of 8" in report["guesses"][0]
    result = dist_pg.resume(learn(board, steps=128), steps=256)
    found = command("evaluate", result.run_dir, "--opponent", result.run_dir, "--json").json
    assert found["win_rate"] + found["draw_rate"] + found["loss_rate"] == pytest.approx(1)
    assert command("record", result.run_dir, "--json").json["frames"] >= 5


def test_envpools_agents_that_act_at_once_are_refused():
    with pytest.raises(dist_pg.InputError, match="turn-based ones"):
        learn("envpool:IntersectionMultiAgent-v0")
