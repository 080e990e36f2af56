"""A task on which per-step weights lead to the wrong policy, and the real learner on it.

The first step goes left or right, for good. Both rooms look alike, so one choice must serve in
either: action 0 pays 2 on the left, action 1 pays 1 on the right, and nothing else pays. The best
policy goes left and earns 2. The data come from one that seldom goes left, so an estimator that
counts rooms as often as the data does prefers action 1, then goes right, and earns 1.
"""

import itertools
import math
from collections import deque
from collections.abc import Mapping
from statistics import fmean

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from dist_pg.config import LearnerConfig, validate
from dist_pg.estimators import coefficients
from dist_pg.experience.batch import MAIN_POLICY, Batch, from_lanes
from dist_pg.learning.learner import Learner
from dist_pg.policies.networks import ActorCritic
from dist_pg.spaces import Spaces
from dist_pg.studies.tables import Row

SEEDS = 30
DECAYS = 0.0, 0.25, 0.5, 0.75, 1.0
UPDATES, EPISODES_PER_UPDATE, LONG_LAG = 60, 128, 30
# The chance of action 0 at the fork and in a room, under the policy that every run starts from.
START = np.array([0.2, 0.8])
PAY = np.array([[2.0, 0.0], [0.0, 1.0]])  # by room and action
SPACES = Spaces(Box(0, 1, (2,)), Discrete(2))
# How many updates old the sampling policy is. Recorded data are always those of the first.
SOURCES = {"fresh data": 0, f"lag {LONG_LAG}": LONG_LAG, "recorded data": UPDATES}
BOUNDS = LearnerConfig().behavior_bound, math.inf


def run(figure: Figure, generator: torch.Generator) -> list[Row]:
    """`prefix_decay` 0 is the estimator `per-step`."""
    seeds = torch.randint(2**31, (SEEDS,), generator=generator).tolist()
    exact, rows = {decay: exact_outcome(decay) for decay in DECAYS}, []
    for (source, lag), bound, decay in itertools.product(SOURCES.items(), BOUNDS, DECAYS):
        estimator = {"prefix_decay": decay} if decay else {"estimator": "per-step"}
        settings = estimator | {"learner.behavior_bound": bound}
        returns = [learned_return(settings, lag, seed) for seed in seeds]
        rows.append(
            {
                "data": source,
                "behavior_bound": bound,
                "prefix_decay": decay,
                "return": fmean(returns),
                "lowest": min(returns),
                "highest": max(returns),
                "exact": exact[decay] if lag == UPDATES else None,
            }
        )
    for axes, source in zip(figure.subplots(1, 3, sharey=True), SOURCES, strict=True):
        _draw(axes, [row for row in rows if row["data"] == source])
    axes.plot(DECAYS, list(exact.values()), "kx", label="expected gradient, exactly")
    axes.legend()
    return rows


def _draw(axes: Axes, rows: list[Row]) -> None:
    for bound in BOUNDS:
        mean, lowest, highest = (
            [row[column] for row in rows if row["behavior_bound"] == bound]
            for column in ("return", "lowest", "highest")
        )
        axes.plot(DECAYS, mean, ".-", label=f"behavior_bound {bound}")
        axes.fill_between(DECAYS, lowest, highest, alpha=0.2)
    axes.set(title=rows[0]["data"], xlabel="prefix_decay", ylabel="return; the best is 2")
    axes.label_outer()
    axes.grid(alpha=0.3)


def expected_return(chances: np.ndarray) -> float:
    fork, room = (np.array([chance, 1 - chance]) for chance in chances)
    return float(fork @ PAY @ room)


def exact_outcome(prefix_decay: float, steps: int = 1000) -> float:
    """Where the estimator's expected gradient leads on recorded data, with no cap and no critic."""
    action = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 1]])  # all four episodes, as [T, B]
    reward = torch.stack([torch.zeros(4), torch.tensor(PAY).flatten()])
    ends, no_value = torch.tensor([[False], [True]]).expand(2, 4), torch.zeros(2, 4)

    def chance_of_action(logits: Tensor) -> Tensor:
        return torch.where(action == 0, logits[:, None], -logits[:, None]).sigmoid()

    logits = torch.tensor(START).logit()
    behavior = chance_of_action(logits)
    for _ in range(steps):
        chance = chance_of_action(logits)
        coefficient = coefficients(
            "causal",
            log_ratio=(chance / behavior).log(),
            reward=reward,
            value=no_value,
            next_value=no_value,
            terminated=ends,
            truncated=ends,
            gamma=1,
            gae_lambda=1,
            weight_cap=np.inf,
            trace_cap=np.inf,
            prefix_decay=prefix_decay,
        )
        score = torch.where(action == 0, 1 - chance, chance - 1)
        logits = logits + (behavior.prod(0) * coefficient * score).sum(1)
    return expected_return(logits.sigmoid().numpy())


def learned_return(settings: Mapping[str, object], lag: int, seed: int) -> float:
    """The exact return of the policy that the learner ends with."""
    fixed: dict[str, object] = {
        "env": "fork",
        "steps": 2 * EPISODES_PER_UPDATE * UPDATES,
        "policy.hidden": [],
    }
    fixed |= {"lr": 0.05, "learner.critic_lr": 0.05, "learner.window": 1, "learner.target_kl": None}
    fixed |= {"learner.passes": 2, "learner.critic_passes": 1, "learner.optimizer": "adam"}
    config = validate({"env": "fork"}).changed(**fixed, **settings)
    networks = ActorCritic(SPACES, config.policy, seed)
    networks.actor.normalizer.pin(slice(None), shift=0, scale=1)
    weight, _ = networks.actor.mlp.layers[0]
    weight.data[:] = torch.tensor(np.log([START, 1 - START]).T)
    learner = Learner({MAIN_POLICY: networks}, config, torch.device("cpu"), seed)

    generator, policies = np.random.default_rng(seed), deque[np.ndarray](maxlen=lag + 1)
    for _ in range(UPDATES):
        policies.append(_chances(networks))
        learner.update([_sample(policies[0], learner.version, generator)])
    return expected_return(_chances(networks))


@torch.no_grad()
def _chances(networks: ActorCritic) -> np.ndarray:
    return networks.actor.output_for(torch.eye(2), None).softmax(1)[:, 0].double().numpy()


def _sample(chances: np.ndarray, version: int, generator: np.random.Generator) -> Batch[np.ndarray]:
    count = EPISODES_PER_UPDATE
    action = (generator.random((2, count)) >= chances[:, None]).astype(int)
    chance = np.where(action, 1 - chances[:, None], chances[:, None])
    return from_lanes(
        version=version,
        observation=np.eye(2, dtype=np.float32)[:, None].repeat(count, 1),
        action=action[..., None].astype(np.float32),
        log_prob=np.log(chance).astype(np.float32),
        reward=np.array([np.zeros(count), PAY[action[0], action[1]]], np.float32),
        terminated=np.array([[False], [True]]).repeat(count, 1),
        truncated=np.zeros((2, count), bool),
        final_observation=np.zeros((count, 2), np.float32),
        counted=np.ones((2, count), bool),
        first_memory=np.zeros((count, 0), np.float32),
    )
