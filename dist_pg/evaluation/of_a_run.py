"""How a run is judged unless its user says otherwise."""

from dist_pg.evaluation import in_environment, matches
from dist_pg.evaluation.episodes_played import Stage, random_cast
from dist_pg.evaluation.in_environment import Evaluation
from dist_pg.policies.player import Cast


def evaluate(
    cast: Cast, stage: Stage, episodes: int, baseline: Cast | None = None, *, is_self_play: bool
) -> Evaluation:
    if not is_self_play:
        return in_environment.evaluate(cast, stage, episodes, baseline)
    sides = [frozenset([player]) for player in stage.task.players]
    return matches.play(cast, random_cast(stage.task), stage, sides, episodes, baseline)


def metrics(found: Evaluation) -> dict[str, float]:
    own = {
        "return": found.return_mean,
        "return_std": found.return_std,
        "length": found.length_mean,
    }
    by_policy = {}
    if found.cut_episodes:
        own["cut_episodes"] = found.cut_episodes
    if isinstance(found, in_environment.TeamEvaluation):
        own["team_return"] = found.team_return_mean
        by_policy = {
            f"{x}/evaluation/return": mean for x, mean in found.policy_return_means.items()
        }
    if isinstance(found, matches.MatchEvaluation):
        own |= {"win_rate": found.win_rate, "loss_rate": found.loss_rate}
        own["score_against_random"] = found.win_rate + found.draw_rate / 2
    return {f"evaluation/{name}": value for name, value in own.items()} | by_policy
