"""The workers' NumPy policy against the learner's torch one."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dist_pg.experience.batch import joined
from dist_pg.learning.scoring import score
from tests.support import main, on_cpu, parts, shake


@given(
    seed=st.integers(0, 1000),
    continuous=st.booleans(),
    whole_episodes=st.booleans(),
    policy=st.fixed_dictionaries(
        {
            "hidden": st.lists(st.integers(1, 8), max_size=3),
            "activation": st.sampled_from(["tanh", "elu", "relu", "silu"]),
            "memory": st.sampled_from([0, 5]),
            "std": st.sampled_from(["trainable", "fixed", "state-dependent"]),
            "observation_clip": st.sampled_from([1.0, 10.0]),
        }
    ),
)
def test_a_batch_has_ratio_one_under_the_policy_that_sampled_it(
    seed, continuous, whole_episodes, policy
):
    learner, sampler = parts(
        "Ragged",
        seed=seed,
        env_kwargs={"continuous": continuous},
        policy=policy,
        sampling={"whole_episodes": whole_episodes},
    )
    shake(main(learner).networks, seed=seed)
    main(learner).networks.actor.normalizer.update(torch.tensor([[0.0, 1.0], [5.0, -2.0]]))
    batches = [sampler.sample(learner.snapshot(), fragment).batches[0] for fragment in (3, 1, 9)]
    steps = on_cpu(joined(batches, np.concatenate))
    assert (
        score(main(learner).networks, steps, learner.config, gamma=0.9).log_ratio.abs().max() < 1e-3
    )


def sampled_actions(continuous):
    learner, sampler = parts("Ragged", env_kwargs={"continuous": continuous})
    bias = main(learner).networks.actor.mlp.layers[-1][1]
    bias.data[:] = torch.tensor([1.0, -1.0, 0.0])[: len(bias)]
    main(learner).networks.actor.mlp.layers[-1][0].data.zero_()
    return sampler.sample(learner.snapshot(), 1000).batches[0].action, learner.config.policy


def test_gaussian_actions_follow_their_distribution():
    actions, policy = sampled_actions(continuous=True)
    standardized = (actions - [1, -1]).ravel() / policy.initial_std
    assert stats.kstest(standardized, "norm").pvalue > 0.01


def test_categorical_actions_follow_their_distribution():
    actions, _ = sampled_actions(continuous=False)
    shares = np.bincount(actions.astype(int).ravel()) / actions.size
    assert shares == pytest.approx(np.exp([1, -1, 0]) / np.exp([1, -1, 0]).sum(), abs=0.02)
