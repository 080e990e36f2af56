"""`dist_pg.load`: a run's policy, to act with."""

from dist_pg.commands._stored_run import open_run
from dist_pg.planning.trust import granted
from dist_pg.policies.loaded_policy import Policy
from dist_pg.process import caller_state
from dist_pg.trainer.result import RunReference, as_text


def load(
    run: RunReference,
    *,
    policy: str | None = None,
    best: bool = False,
    trust: bool = False,
    tracking_uri: str | None = None,
) -> Policy:
    """A run's newest policy, or its best in evaluation, on the CPU.

    `run` is a folder, an MLflow run id or a `Result`. `policy` names one of several.
    `trust` allows whatever network it names.
    """
    with caller_state.preserved(), granted(trust):
        checkpoint = open_run(as_text(run), tracking_uri, best)[1].only(policy)
        return Policy(checkpoint.networks(), checkpoint.spaces)
