"""How much a run explores, by measures that all fade with the schedule.

- A price on giving noise up: the weight of the loss's term `exploration`. It is in units of the
  advantages' spread, so noise stays where its cost is hard to measure, and goes where it hurts.
  Towards the end a charge on keeping it takes over: the weight of the term `precision`.
- Noise that lasts (`sampling/drift.py`), while the critic is so accurate that the run can afford
  it, and episodes seldom end early. Such a run would settle on the first thing that pays.
- A search, while the rewards show nothing or only what actions cost. It adds more lasting noise,
  and the critic takes each step for a little worse than it was, so that rare states look best.
  A discrete action can have no such noise, and is paid for unusual observations instead.
"""

import math

import numpy as np
import torch
from torch import Tensor

from dist_pg.config import Config
from dist_pg.experience.batch import Batch
from dist_pg.learning.counters import Counters
from dist_pg.learning.horizon import TOLERATED_NOISE, Horizon
from dist_pg.learning.learning_rate import caution
from dist_pg.learning.share import Share
from dist_pg.policies import unpacking
from dist_pg.policies.networks import Actor

# For an action of one entry. With more, their costs add up, and so each gets less.
PRICE, _ENTRIES_EXPONENT, _LOWEST_PRICE = 0.12, 0.7, 0.006
LAST_CHARGE, _CHARGED_SHARE = 0.03, 0.4  # It rises from 0 over that last share of the run.
AFFORDED_DRIFT = 0.5  # in half-widths of an action's range
SEARCH_GROWTH = 0.05  # in an update that has found nothing
ENOUGH_FINDS, ENOUGH_FINDS_IN_AN_UPDATE = 0.25, 3  # for each episode; or among many short ones
SEARCH_IS_OVER = -3.0
_PRICE_WAIVED = 0.9
_UNEXPLAINED_SHARE = 0.01
_LEAST_PENALTY = 1e-20  # Any size will do while all rewards are 0, since advantages are scaled.


class Exploration(Counters):
    need: float = 0.0  # It rises while episodes find nothing, and falls with each find.
    reward_variance: float = 0.0
    ends: float = 0.0
    early_ends: float = 0.0

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self.price = self.caution = self.noise_charge = self._step_penalty = 0.0
        self.drift = np.zeros(actor.continuous, np.float32)

    @property
    def fragility(self) -> float:
        """The share of episodes that have ended early."""
        return self.early_ends / max(self.ends, 1)

    def follow(
        self,
        fresh: Batch[Tensor],
        config: Config,
        env_steps: int,
        schedule: float,
        horizon: Horizon,
    ) -> None:
        strength = config.learner.exploration
        is_early_end = fresh.terminated & (fresh.age + 1 != horizon.time_limit)
        self._count_ends(fresh, is_early_end)
        self.caution = caution(fresh.reward, self.fragility, config)
        search = self._step_penalty = 0.0
        if strength and self.need > SEARCH_IS_OVER:  # A solved task may look as empty as this.
            episodes = fresh.steps / horizon.episode_steps
            enough = min(ENOUGH_FINDS * episodes, ENOUGH_FINDS_IN_AN_UPDATE)
            found = self._finds(fresh, is_early_end) / enough
            self.need = min(self.need + SEARCH_GROWTH * (1 - found), 1)
            search = max(self.need, 0) * min(strength, 3 * schedule, 1)
            self._step_penalty = search * self._size_of_rewards(fresh.reward.double())

        self.price = strength * schedule * self._full_price(fresh.action.shape[1], search)
        left = max(schedule, 1 - env_steps / config.steps)  # A warm-up is no ending.
        charge = 0 if config.policy.serving == "sampled" else LAST_CHARGE
        self.noise_charge = min(strength, 1) * charge * max(1 - left / _CHARGED_SHARE, 0)
        afforded = self._afforded_drift(horizon) * min(strength, max(2 * schedule - 0.6, 0), 1)
        drift = 0 if config.policy.std == "fixed" else max(search, afforded)
        self.drift = np.full_like(self.drift, drift)

    def rewards(self, reward: Tensor, observation: Tensor, share: Share) -> Tensor:
        """As the search has them. With no drift to get there, unusual observations are paid for.

        `observation` has only this rank's rows.
        """
        penalty = self._step_penalty
        if not penalty or self._actor.continuous or unpacking.is_packed(observation):
            return reward - penalty
        [distance] = share.whole(
            torch.linalg.vector_norm(self._actor.normalize(observation), dim=1)
        )
        novelty = ((distance - distance.mean()) / distance.std(correction=0)).nan_to_num(0, 0, 0)
        return reward + penalty * (novelty - 1)

    def _count_ends(self, fresh: Batch[Tensor], is_early_end: Tensor) -> None:
        is_end = fresh.terminated | fresh.truncated
        early_ends, ends = torch.stack([is_early_end.sum(), is_end.sum()]).tolist()
        self.early_ends, self.ends = self.early_ends + early_ends, self.ends + ends

    def _full_price(self, entries: int, search: float) -> float:
        # Where noise ends episodes, the ends' own spread hides what it costs.
        exponent = _ENTRIES_EXPONENT + 0.5 * self.fragility
        price = max((1 - 0.5 * self.fragility) * PRICE / entries**exponent, _LOWEST_PRICE)
        # With no drift, a search gets far only by committing to its choices.
        return price if self._actor.continuous else price * (1 - _PRICE_WAIVED * search)

    def _afforded_drift(self, horizon: Horizon) -> float:
        clarity = min(max(2 * (1 - horizon.noise / TOLERATED_NOISE), 0), 1)
        return AFFORDED_DRIFT * clarity * (1 - self.fragility)

    def _size_of_rewards(self, reward: Tensor) -> float:
        variance, mean = torch.stack([reward.var(correction=0), reward.mean()]).tolist()
        self.reward_variance += 0.02 * (variance - self.reward_variance)
        return max(math.sqrt(self.reward_variance), 0.01 * abs(mean), _LEAST_PENALTY)

    def _finds(self, batch: Batch[Tensor], is_early_end: Tensor) -> int:
        """The segments that end early, or whose rewards are more than a cost of effort."""
        effort = batch.sent_boxes.clamp(*self._actor.action_limits).double() ** 2
        reward = batch.reward.double()
        effort, reward = effort - effort.mean(0), reward - reward.mean()
        if batch.steps < 4 * effort.shape[1]:  # So few would fit any rewards.
            return len(batch.lengths)
        rest = reward - effort @ torch.linalg.pinv(effort.T @ effort) @ (effort.T @ reward)
        square = rest.square().mean()
        is_found = (rest.square() > square / 4) & (square > _UNEXPLAINED_SHARE * (reward**2).mean())
        is_found |= is_early_end
        return len((batch.last.cumsum(0) - batch.last.long())[is_found].unique())
