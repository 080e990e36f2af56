"""How far ahead a run looks while `gamma` is `auto`: as far as its critic can see clearly.

The aim is the whole episode's return. But each further step that a critic has to foresee adds its
errors to the advantages. So the horizon, `1 / (1 - gamma)`, grows while that noise is small beside
what the critic explains, and shrinks when it is not. A time limit within it is the end.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from dist_pg.config import Config
from dist_pg.estimators.inputs import Inputs
from dist_pg.estimators.table import traced_advantage
from dist_pg.experience.batch import Batch
from dist_pg.learning import centring
from dist_pg.learning.counters import Counters
from dist_pg.policies.value_level import ValueLevel

LONGEST = 10_000  # Beyond it, float32 would blur a value's differences.
SHORTEST = 30
TOLERATED_NOISE = 0.3  # Below it the horizon grows.
HARMFUL_NOISE = 0.8  # Above it the horizon falls below its start.
_LARGEST_LOG_CHANGE = 0.05
_STEERING_EXPONENT = 0.1
_NEW_SHARE = 0.2
_ENDS_THAT_SHOW_A_LIMIT = 3


class Horizon(Counters):
    steps: float = 0.0
    added_variance: float = 0.0
    blind_variance: float = 0.0
    declared_limit: float = math.inf
    oldest: float = 0.0  # the highest age under that limit so far
    ends_at_oldest: float = 0.0

    def __init__(self, level: ValueLevel) -> None:
        self._level, self._start = level, 0.0
        self.time_limit = math.inf

    @property
    def episode_steps(self) -> float:
        """The most that an episode is known to take."""
        return self.oldest if math.isinf(self.time_limit) else self.time_limit

    @property
    def noise(self) -> float:
        """The std that the critic adds to the advantages, as a share of the std that they would
        have if it were blind to the state."""
        if not self.blind_variance > 0:
            return TOLERATED_NOISE
        return math.sqrt(max(self.added_variance / self.blind_variance, 0))

    def aim(self, fresh: Batch[Tensor], config: Config) -> float:
        """Set the critic's level for this update, and return its `gamma`."""
        self._follow_time_limit(fresh)
        gamma, ending = config.gamma, 0.0
        if "gamma" in config.on_auto:
            if not self.steps and (learned := self._level.gamma.item()) < 1:
                self.steps = 1 / (1 - learned)  # that of the critic which the run starts from
            self._start = 1 / max(1 - gamma, 1 / LONGEST)
            self.steps = min(max(self.steps or self._start, min(SHORTEST, self._start)), LONGEST)
            gamma = 1 - 1 / self.steps
            if config.policy.critic_sees_time:
                # By degrees, since values that jumped would throw the critic off.
                ending = math.log2(min(max(2 * self.steps / self.time_limit, 1), 2))
        else:
            self.steps = 0
        self._level.gamma.fill_(gamma)
        self._level.ending.fill_(ending)
        self._level.time_limit.fill_(self.time_limit)
        return gamma

    def follow(
        self, fresh: Batch[Tensor], given: Inputs, fragility: float, *, is_searching: bool
    ) -> None:
        """`given` is of the fresh steps, which the critic has not been trained on.

        `fragility` is the share of episodes that end early. Foreseeing a fall is easy and explains
        much, yet says little of how far the critic sees, so less noise is then tolerated.
        While a run `is_searching`, any noise is large beside its rewards, which may yet come late.
        """
        nothing, one = torch.zeros_like(given.value), torch.ones_like(given.value)
        blind = replace(given, value=nothing, next_value=nothing)
        blind, _ = centring.centred(blind, centring.steady_values(self._level, fresh), one)
        both = torch.stack([traced_advantage(each).returns for each in (given, blind)]).double()
        own, of_blind = both - both.mean(1, keepdim=True)
        # What the two have in common is the rewards' own noise, which no horizon changes.
        added, whole = torch.stack([own @ (own - of_blind), of_blind @ of_blind]).tolist()
        self.added_variance += _NEW_SHARE * (added / len(own) - self.added_variance)
        self.blind_variance += _NEW_SHARE * (whole / len(own) - self.blind_variance)
        noise = self.noise / (1 - 0.8 * fragility)
        change = math.log(TOLERATED_NOISE / noise) if noise else math.inf
        if self.steps:
            harm = 1 if is_searching else max(self.noise / HARMFUL_NOISE, 1)
            floor = self._start / harm**3
            change = max(change, math.log(floor / self.steps))
        change *= _STEERING_EXPONENT
        self.steps *= math.exp(min(max(change, -_LARGEST_LOG_CHANGE), _LARGEST_LOG_CHANGE))

    def _follow_time_limit(self, fresh: Batch[Tensor]) -> None:
        """Many environments count their own steps and declare nothing. Their limit shows as an age
        at which episodes end, and which none outlives."""
        oldest = fresh.age.max()
        ends = ((fresh.terminated | fresh.truncated) & (fresh.age == oldest)).sum()
        age, count = torch.stack([oldest + 1, ends]).tolist()
        declared = fresh.time_limit or math.inf
        if age > self.oldest or declared != self.declared_limit:
            self.declared_limit, self.oldest, self.ends_at_oldest = declared, age, 0
        if age == self.oldest:
            self.ends_at_oldest += count
        if self.oldest <= declared < math.inf:
            self.time_limit = declared
        else:
            is_shown = self.ends_at_oldest >= _ENDS_THAT_SHOW_A_LIMIT
            self.time_limit = self.oldest if is_shown else math.inf
