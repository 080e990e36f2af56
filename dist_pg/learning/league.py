"""The earlier versions that a run plays against, and its rating among them.

Ratings are Elo's, and the run's first policy has 0. A version keeps the rating that the run had
when it joined, and the run's own is the one that best explains its recent games against them.
"""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from dist_pg.config import Config
from dist_pg.experience.snapshot import Opponent, Snapshot, Weights

VERSIONS_IN_A_RUN = 32  # that join, at even intervals
_KEPT_SHARE = 0.9  # of the games so far, at each update
_WIDEST_GAP, _HALVINGS = 2000.0, 30


@dataclass(frozen=True)
class Member:
    version: int
    env_steps: int
    rating: float
    policies: dict[str, Weights]
    games: float = 0.0  # recent ones against it
    lead: float = 0.0  # the sum of the run's leads in return in those


@dataclass(frozen=True)
class League:
    members: tuple[Member, ...] = ()  # oldest first
    widest_lead: float = 0.0  # in any game. It counts as a whole win.

    @property
    def rating(self) -> float:
        played = [each for each in self.members if each.games]
        if not played:
            return self.members[-1].rating if self.members else 0.0
        ratings, games = np.array([(each.rating, each.games) for each in played]).T
        # One draw is added, or a run that always won would have no finite rating.
        games = games * (1 + 1 / games.sum())
        score = games.sum() / 2 + sum(each.lead for each in played) / (2 * self.widest_lead or 1)
        low, high = ratings.min() - _WIDEST_GAP, ratings.max() + _WIDEST_GAP
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            expected = games @ (1 / (1 + 10 ** ((ratings - middle) / 400)))
            low, high = (middle, high) if expected < score else (low, middle)
        return float(low + high) / 2

    def before_an_update(
        self, today: Callable[[], Snapshot], env_steps: int, config: Config
    ) -> "League":
        """Today's policy joins if that is due, and earlier games count a little less."""
        members = [
            dataclasses.replace(x, games=x.games * _KEPT_SHARE, lead=x.lead * _KEPT_SHARE)
            for x in self.members
        ]
        if not members or env_steps - members[-1].env_steps >= config.steps / VERSIONS_IN_A_RUN:
            snapshot = today()
            members.append(Member(snapshot.version, env_steps, self.rating, snapshot.policies))
        while len(members) > config.agents.league:
            del members[_least_missed(members)]
        return dataclasses.replace(self, members=tuple(members))

    def opponent(self, seed: Iterable[int]) -> Opponent:
        member = self.members[np.random.default_rng([*seed]).integers(len(self.members))]
        return Opponent(member.version, member.policies)

    def after(self, matches: list[tuple[int, float]]) -> "League":
        """`matches` are as in a `Delivery`."""
        if not matches:
            return self
        members = []
        for each in self.members:
            leads = [lead for version, lead in matches if version == each.version]
            games, lead = each.games + len(leads), each.lead + sum(leads)
            members.append(dataclasses.replace(each, games=games, lead=lead))
        return League(tuple(members), max(self.widest_lead, *(abs(lead) for _, lead in matches)))


def _least_missed(members: list[Member]) -> int:
    """The one whose neighbours are closest for its age. The first and the newest stay longest."""
    steps = np.array([each.env_steps for each in members])
    if len(steps) < 3:
        return 0
    return 1 + int(np.argmin((steps[2:] - steps[:-2]) / np.sqrt(steps[-1] - steps[1:-1] + 1)))
