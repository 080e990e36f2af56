import dataclasses
import pickle
import random
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.experience.snapshot import Opponent, Snapshot
from dist_pg.learning.league import League, Member
from dist_pg.planning.targets import resolve
from dist_pg.process.user_code import name_of
from dist_pg.storage import checkpoints
from dist_pg.storage.run_folder import RunFolder
from dist_pg.storage.served_policy import ServedPolicy
from tests.games import Nim, Pennies
from tests.support import learn, main, metrics, newest, parts, train


@pytest.mark.parametrize(
    ("game", "league"),
    [({}, 8), ({"total": 7.0}, 8), ({"bonus": 0.01}, 0), ({"stake": 0.0}, 0)],
    ids=["zero", "another constant", "no constant", "nothing at stake"],
)
def test_a_league_is_for_returns_that_are_seen_to_sum_to_a_constant(game, league):
    config = resolve(name_of(Pennies), {"env_kwargs": game})[0]
    assert (config.agents.league, config.policy.serving == "sampled") == (league, bool(league))


class HiddenNim(Nim):
    def observe(self, agent):
        return super().observe(agent) | {"observation": 0}


class DealtNim(Nim):
    def reset(self, seed=None, options=None):
        super().reset()
        self.stones = random.randint(6, 7)


@pytest.mark.parametrize(
    ("game", "serving"),
    [
        (name_of(Nim), "likeliest"),
        ("envpool:TicTacToe-v1", "likeliest"),
        ("pettingzoo.classic.connect_four.connect_four:env", "likeliest"),
        (name_of(HiddenNim), "sampled"),
        (name_of(DealtNim), "sampled"),
        ("benchmarks.kuhn:Kuhn", "sampled"),
        ("pettingzoo.classic.rps.rps:env", "sampled"),
    ],
)
def test_only_a_game_that_hides_nothing_is_served_without_randomness(game, serving):
    assert resolve(game, {})[0].policy.serving == serving


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    out, evaluation = tmp_path_factory.mktemp("nim") / "run", {"episodes": 40, "every": 3}
    return dist_pg.train(
        Nim,
        steps=24_000,
        out=out,
        workers=0,
        tracking_uri="none",
        evaluation=evaluation,
        run={"log_model": False},
        sampling={"fresh_steps": 256, "envs": 16},
        learner={"minibatch": 1024},
    )


def test_it_learns_the_game_and_its_rating_and_its_score_show_that(nim):
    policy, rows = dist_pg.load(nim), metrics(nim.run_dir)
    for stones in (2, 4, 5, 7):
        chances = policy.probabilities({"observation": stones, "action_mask": [1, 1]})
        assert chances[stones % 3 - 1] == 1
    ratings = [row["league/rating"] for row in rows if "league/rating" in row]
    assert ratings[0] < 100 < ratings[-1]
    assert rows[-1]["evaluation/score_against_random"] > 0.85 and nim.diagnosis is None


def test_the_best_policy_is_the_one_with_the_highest_rating(nim):
    best = checkpoints.read_best(RunFolder(Path(nim.run_dir)))
    assert best.totals.best_return == best.league.rating >= newest(nim.run_dir).league.rating


def test_seats_alternate(nim):
    found = dist_pg.evaluate(nim, 10, opponent=nim)  # With the best play, the first mover wins.
    assert (found.win_rate, found.draw_rate, found.loss_rate) == (0.5, 0, 0.5)
    assert dist_pg.evaluate(nim, 50) == dist_pg.evaluate(nim, 50, opponent="random")


def test_only_the_learners_steps_are_trained_on_and_matches_are_reported():
    learner, sampler = parts(name_of(Nim))
    weights = main(learner).networks.actor.weights()
    greedy = weights | {"mlp.bias.2": np.float32([0, 50])}
    snapshot = dataclasses.replace(learner.snapshot(), opponent=Opponent(5, {"main": greedy}))
    delivery = sampler.sample(snapshot, 1000)
    batch, games = delivery.batches[0], delivery.infos["episode/team_return"][1]
    assert batch.action[batch.observation[:, 1] > 0].mean() == pytest.approx(0.5, abs=0.03)
    assert len(delivery.episodes) == 2 * games - len(delivery.matches)
    assert len(delivery.matches) / games == pytest.approx(0.25, abs=0.05)
    assert set(delivery.matches) == {(5, 2), (5, -2)}


def test_the_league_survives_a_resume_on_workers(connection):
    result = learn(Nim, steps=2000, agents={"league": 3})
    before = newest(result.run_dir).league
    after = newest(dist_pg.resume(result, steps=2300, workers=2).run_dir).league
    assert len(before.members) == len(after.members) == 3
    assert after.members[-1].version > before.members[-1].version
    np.testing.assert_equal(after.members[0].policies, before.members[0].policies)


def test_a_message_holds_one_opponent_however_large_the_league():
    config = resolve(name_of(Nim), {"steps": 3200, "agents.league": 20})[0]
    league, sizes = League(), set()
    for version in range(40):
        snapshot = Snapshot(version, {"main": {"weight": np.full(1000, version)}})
        league = league.before_an_update(lambda today=snapshot: today, 100 * version, config)
        sizes.add(len(pickle.dumps(league.opponent([version]))))
    versions = [each.version for each in league.members]
    assert len(sizes) == 1 and len(versions) == 20 and (versions[0], versions[-1]) == (0, 39)


@given(st.floats(-300, 600), st.lists(st.floats(0, 400), min_size=1, max_size=5))
def test_the_rating_is_elos(true, others):
    expected = [1 / (1 + 10 ** ((each - true) / 400)) for each in others]
    members = [
        Member(0, 0, rating, {}, 1e6, 2e6 * (2 * score - 1))
        for rating, score in zip(others, expected, strict=True)
    ]
    assert League(tuple(members), widest_lead=2).rating == pytest.approx(true, abs=0.1)


def test_where_the_best_play_is_random_every_way_of_serving_samples(command):
    result = learn(Pennies, steps=20_000, **{"sampling.fresh_steps": 512, "learner.minibatch": 512})
    policy, seen = dist_pg.load(result), np.zeros(2000, np.int64)
    chance = policy.probabilities(0)[1]
    assert chance == pytest.approx(0.5, abs=0.15)
    session = onnxruntime.InferenceSession(command("export", result.run_dir, "--json").json["path"])
    served = ServedPolicy(checkpoints.newest_first(RunFolder(Path(result.run_dir)))[0])
    for actions in (
        policy.act_batch(seen),
        served.predict(seen),
        *session.run(None, {"observation": seen}),
    ):
        assert actions.mean() == pytest.approx(chance, abs=0.06)
    assert len(set(policy.act_batch(seen, deterministic=True))) == 1
    assert 0.35 < dist_pg.evaluate(result, 200, opponent=result).win_rate < 0.65


def test_a_run_with_no_league_still_plays_random_in_its_evaluations():
    row = metrics(train(Nim, steps=128, agents={"league": 0}, run={"log_model": False}).run_dir)[-1]
    assert "evaluation/win_rate" in row
