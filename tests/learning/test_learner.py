import math
import threading

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.errors import TrainingError
from dist_pg.experience.batch import MAIN_POLICY, grouped, joined
from dist_pg.experience.episode import Episode, as_batch
from dist_pg.learning import epochs, policy_learner
from dist_pg.learning.learner import Learner
from dist_pg.learning.scoring import score
from dist_pg.learning.share import Share
from dist_pg.learning.shuffling import Shuffler
from dist_pg.policies.loaded_policy import Policy
from dist_pg.policies.memory import Sequences
from dist_pg.policies.networks import ActorCritic
from dist_pg.process.ranks import Ranks
from tests.support import CPU, assignment, batch_of, learn, main, metrics, newest, on_cpu, parts


class Indifferent(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, True, False, {}


@pytest.mark.parametrize("rule", ["clip", "ppo"])
def test_a_critic_in_its_own_thread_changes_no_number(monkeypatch, rule):
    fit, threads, states = epochs.train_critic, [], []

    def noting_the_thread(*arguments, **options):
        threads.append(threading.current_thread())
        fit(*arguments, **options)

    monkeypatch.setattr(epochs, "train_critic", noting_the_thread)
    for least in (math.inf, 0):
        monkeypatch.setattr(policy_learner, "WEIGHTS_FOR_A_THREAD", least)
        states.append(newest(learn("Pendulum-v1", update=rule, steps=640).run_dir).state.tensors)
        assert (threads[-1] is threading.current_thread()) == bool(least)
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("rule", ["clip", "adam", "trpo"])
@pytest.mark.parametrize("std", ["trainable", "state-dependent"])
def test_exploration_that_nothing_opposes_raises_the_std_to_its_cap_and_a_bonus_further(rule, std):
    def last_std(**learner):
        settings = {"learner.schedule": "constant", "policy.std": std, "policy.initial_std": 0.5}
        lr = 0.02 if std == "trainable" else 0.002
        result = learn(Indifferent, update=rule, lr=lr, steps=64 * 60, learner=learner, **settings)
        return metrics(result.run_dir)[-1]["policy/std"]

    assert 0.75 < last_std() < 1.1 < last_std(entropy_bonus=0.1)


@pytest.mark.parametrize("rule", ["clip", "adam", "trpo"])
def test_exploration_keeps_trying_an_action_that_the_entropy_alone_gives_up(rule):
    def least_entropy(**learner):
        learner |= {"schedule": "constant"}
        result = learn("Bandit", update=rule, lr=0.02, steps=64 * 60, learner=learner)
        return min(row["policy/entropy"] for row in metrics(result.run_dir))

    assert least_entropy(exploration=10) > least_entropy(entropy_bonus=0.1) + 0.1


def test_a_time_limit_is_no_ending():
    result = learn("Constant", gamma=0.9, steps=64 * 150, **{"learner.critic_lr": 0.02})
    assert dist_pg.load(result.run_dir).value([1.0]) == pytest.approx(10, abs=0.1)


def test_scoring_bootstraps_a_time_limit_from_its_final_observation():
    learner, _ = parts("Constant", gamma=0.9, policy={"hidden": [], "observation_clip": 100})
    main(learner).networks.critic.mlp.layers[0][0].data[0] = 1  # so that V(o) = o
    batch = batch_of([[[2]], [[50]]], truncated=[[True], [False]], final_observation=[[2], [50]])
    scored = score(main(learner).networks, on_cpu(batch), learner.config, gamma=0.9)
    assert (scored.value_target - scored.value)[0].item() == pytest.approx(-0.2, abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "weights", "fixed_point"),
    [
        ({"weight_cap": 1, "trace_cap": 1}, (0.25, 1), 0.5),
        ({"weight_cap": math.inf, "trace_cap": math.inf}, (0.25, 4), 0.8),
        ({"estimator": "gae"}, (1, 1), 0.2),
    ],
)
def test_a_stale_bandits_weights_and_value(settings, weights, fixed_point):
    critic = {"window": 1, "critic_lr": 0.01, "exploration": 0}
    learner, _ = parts("Bandit", lr=0, steps=3000, max_lag=10**6, learner=critic, **settings)
    weight, bias = main(learner).networks.actor.mlp.layers[-1]
    weight.data.zero_()
    bias.data[:] = torch.tensor([0.2, 0.8]).log()
    action = np.array([[0] * 8 + [1] * 2])
    batch = batch_of(
        np.ones((1, 10, 1)),
        action=action[..., None],
        log_prob=np.log([0.8, 0.2])[action],
        reward=action,
        terminated=np.ones((1, 10)),
    )
    for _ in range(300):
        learner.update([batch])
    scored = score(main(learner).networks, on_cpu(batch), learner.config, gamma=0.9)
    assert (scored.weight[-1] / scored.weight[0]).item() == pytest.approx(weights[1] / weights[0])
    assert scored.value[0].item() == pytest.approx(fixed_point, abs=0.01)


def test_the_normalizer_counts_each_step_once_however_often_it_is_reused():
    learner, _ = parts("Constant", max_lag=100, learner={"window": 50}, **{"learner.passes": 50})
    learner.update([batch_of(np.zeros((100, 1, 1)))])
    learner.update([batch_of(np.full((100, 3, 1), 4))])
    normalizer = main(learner).networks.actor.normalizer
    assert (normalizer.count, normalizer.mean, normalizer.variance) == (400, 3, 3)


@pytest.mark.parametrize("update", ["clip", "adam", "natural", "trpo"])
@pytest.mark.parametrize("steps", [1, 65])
def test_a_last_minibatch_of_one_and_equal_advantages_stay_finite(update, steps):
    learner, _ = parts("Bandit", update=update)
    ones = np.ones((1, steps))
    for version in range(3):
        learner.update([batch_of(ones[..., None], version=version, reward=ones, terminated=ones)])
    assert all(tensor.isfinite().all() for tensor in main(learner).networks.state_dict().values())


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_learning_and_values_do_not_depend_on_the_rewards_units(scale):
    result = learn(
        "Bandit", env_kwargs={"scale": scale}, steps=64 * 40, lr=0.05, learner={"critic_lr": 0.05}
    )
    assert result.return_mean / scale > 0.9
    assert dist_pg.load(result.run_dir).value([1.0]) / scale == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("settings", "lags"),
    [
        ({"lag": 0, "learner.window": 1}, (0, 0)),
        ({"lag": 3, "learner.window": 1}, (3, 3)),
        ({"lag": 2, "learner.window": 4}, (3.5, 5)),
        ({"lag": 2, "learner.window": 8, "max_lag": 3}, (2.5, 3)),
    ],
)
def test_lag_is_imposed_and_bounded_in_the_replay_too(settings, lags):
    rows = metrics(learn("Ragged", steps=64 * 12, **settings).run_dir)
    assert (rows[-1]["lag/mean"], rows[-1]["lag/max"]) == lags
    assert max(row["lag/max"] for row in rows) == lags[1]
    assert (rows[-1]["policy/kl_to_behavior"] < 1e-10) == (lags[1] == 0)


@pytest.mark.parametrize("window", [1, 5])
def test_passes_per_step_do_not_depend_on_the_window(window):
    learner, sampler = parts("Ragged", learner={"window": window}, **{"learner.passes": 6})
    for _ in range(7):
        learner.update([sampler.sample(learner.snapshot(), 16).batches[0]])
    assert main(learner).optimizers["actor"].state()["count"] == 7 * 6


@pytest.mark.parametrize(("given", "kept"), [({}, 1), ({"learner.window": 8}, 5)])
def test_on_auto_the_window_shrinks_while_its_oldest_steps_say_little(given, kept):
    learner, _ = parts("Bandit", lr=0, weight_cap=math.inf, **given)
    ones, log_prob = np.ones((1, 64)), np.log([[0.5] * 63 + [1e-4]])
    for version in range(5):
        batch = batch_of(ones[..., None], version=version, log_prob=log_prob, terminated=ones)
        found = learner.update([batch])
    assert found["weights/oldest_ess"] < 0.1
    assert found["learner/replay_steps"] == 64 * (kept + (not given))


def test_weights_that_overflow_stop_the_run_and_are_never_saved():
    with pytest.raises(TrainingError, match="NaN or infinite") as raised:
        learn("Ragged", env_kwargs={"continuous": True}, lr=1e30, run={"checkpoint_every": 0})
    assert np.isfinite(dist_pg.load(raised.value.result.run_dir).act([0, 0])).all()


@pytest.mark.parametrize(
    ("lag", "tolerance", "share"), [(0, 3, 1), (9, 3, 1 / 2), (9, math.inf, 1), (8, 1, 1 / 3)]
)
def test_the_actors_step_shrinks_with_the_lag_of_the_fresh_steps(lag, tolerance, share):
    settings = {"lag_tolerance": tolerance, "schedule": "constant"}
    learner, sampler = parts("Ragged", update="adam", lr=0.01, lag=lag, learner=settings)
    batch = sampler.sample(learner.snapshot(), 16).batches[0]
    before = learner.snapshot().policies[MAIN_POLICY]
    learner.version = lag
    assert learner.update([batch])["learner/lr"] == pytest.approx(0.01 * share)
    # Adam's first step moves each weight by the learning rate.
    moved = np.abs(learner.snapshot().policies[MAIN_POLICY]["mlp.bias.2"] - before["mlp.bias.2"])
    assert moved == pytest.approx(0.01 * share, rel=1e-3)


@given(
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=10),
    size=st.integers(1, 64),
    passes=st.integers(1, 4),
)
def test_minibatches_use_every_row_equally(lengths, size, passes):
    lengths, rows = np.array(lengths), sum(lengths)
    holder = np.random.default_rng(size).integers(3, size=len(lengths))

    def uses(draw):
        """Each row's share of a minibatch, over all of them and all three learners."""
        counts, total = torch.zeros(rows), []
        for rank in range(3):
            share = Share(lengths, holder == rank, Ranks(rank, 3))
            own = lengths[share.is_own] if share.fraction else np.ones(1, int)
            shuffler = Shuffler(size, np.random.default_rng(0))
            found = list(draw(shuffler, share, Sequences(own, torch.zeros(len(own), 1))))
            total.append([part.fraction for part in found])
            for part in (part for part in found if part.fraction):
                counts += share.own(torch.arange(rows))[part.rows].bincount(minlength=rows)
        assert np.sum(total, 0) == pytest.approx(1)
        return counts

    for counts in (
        uses(lambda shuffler, share, _: shuffler.of_rows(share, passes * rows, CPU)),
        uses(lambda shuffler, share, own: shuffler.of_segments(own, share, passes * rows)),
    ):
        assert passes <= counts.min() <= counts.max() <= passes + 1


def test_batches_side_by_side_give_the_same_steps_as_one_after_another():
    learner, sampler = parts("Ragged", policy={"memory": 2})
    batches = [sampler.sample(learner.snapshot(), 7).batches[0] for _ in range(3)]
    [together] = grouped(batches)
    apart = joined([on_cpu(batch) for batch in batches], torch.cat)
    torch.testing.assert_close(on_cpu(together).columns(), apart.columns())
    assert together.lengths.tolist() == [n for batch in batches for n in batch.lengths]


def test_a_guides_state_gets_its_value_though_live_rewards_are_all_0():
    shared = assignment("Counting", gamma=0, lr=0, **{"learner.schedule": "constant"})
    spaces = shared.task.spaces
    paying = Episode([[2], [2]], np.zeros((1, 1)), np.log([0.5]), np.ones(1), terminated=True)
    guides = [as_batch([paying], spaces, 0)]
    config = shared.config.changed(guide={"steps": 16})
    networks = ActorCritic(spaces, config.policy, seed=0)
    learner = Learner({MAIN_POLICY: networks}, config, CPU, seed=0, guides=guides)
    live = np.linspace(-1, 1, 64).reshape(16, 4, 1)
    for _ in range(150):
        learner.update([batch_of(live, version=learner.version)])
    assert Policy(main(learner).networks, spaces).value([2]) == pytest.approx(1, abs=0.1)
