"""`resume`: a further attempt at a run, from its newest checkpoint."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Unpack

from dist_pg.commands._continuing import continue_run, downloaded, require_trusted
from dist_pg.config.typed import ResumeSettings
from dist_pg.errors import InputError
from dist_pg.planning import targets
from dist_pg.planning.trust import granted
from dist_pg.process import caller_state
from dist_pg.progress import display
from dist_pg.storage.run_folder import RunFolder
from dist_pg.storage.status_report import STALE_SECONDS
from dist_pg.tracking import lookup, store
from dist_pg.tracking.mlflow_run import RUN_DIR_TAG, MlflowRun
from dist_pg.trainer.joining import building_on_the_cluster
from dist_pg.trainer.result import Result, RunReference, as_text

if TYPE_CHECKING:
    from dist_pg.trainer.callbacks import Callback

log = logging.getLogger(__name__)


def resume(
    run: RunReference,
    /,
    *,
    steps: int | str | None = None,
    callbacks: "Sequence[Callback | str] | None" = None,
    trust: bool = False,
    tracking_uri: str | None = None,
    **settings: Unpack[ResumeSettings],
) -> Result:
    """Go on from a run's newest checkpoint. `run` is a folder, an MLflow run id or a `Result`.

    `steps` is the new total, and `callbacks` take the place of the run's own. Any other setting
    that can safely change is a keyword, as for `train`, which raises the same errors. `trust`
    allows whatever code someone else's run names.
    """
    named = {"steps": steps, "callbacks": callbacks}
    given = {**settings, **{name: value for name, value in named.items() if value is not None}}
    with caller_state.preserved(), granted(trust):
        return resume_with(as_text(run), given, tracking_uri=tracking_uri)


@display.notices()
@building_on_the_cluster()
def resume_with(run: str, settings: dict[str, Any], *, tracking_uri: str | None) -> Result:
    found = lookup.locate(run, tracking_uri)
    if isinstance(found, RunFolder):
        found.require_checkpoint()
        return _resume_folder(found, settings, lookup.store_of(run, found, tracking_uri))
    _require_not_live(found)
    latest = lookup.in_mlflow(found.id, store.choose_uri(tracking_uri))  # It may just have ended.
    with downloaded(latest, None) as folder:
        return _resume_folder(folder, settings, store.choose_uri(tracking_uri))


def _resume_folder(folder: RunFolder, settings: dict[str, Any], uri: str) -> Result:
    from dist_pg.storage import checkpoints

    with folder.owned():
        _require_latest(folder, uri)
        checkpoint = checkpoints.read_newest(folder)
        folders = require_trusted(folder, checkpoint, settings)
        config, task = targets.resolve_again(checkpoint.config_for, settings, folders)
        checkpoint.require_same_spaces(task.policies, config.env)
        done = checkpoint.state.env_steps
        if "steps" in settings and config.steps < done:
            raise InputError(f"--steps is the run's total, and it is at {done:,} already.")
        return continue_run(folder, checkpoint, config, task, uri, past_a_stop=bool(settings))


def _require_not_live(run: MlflowRun) -> None:
    if run.run.info.status == "RUNNING":
        log.info("Listening for up to %g s for a heartbeat of this run.", STALE_SECONDS)
    if lookup.report_of(run).status == "RUNNING":
        raise InputError(f"Run {run.id} is still training (attempt {run.attempt}). Stop it first.")


def _require_latest(folder: RunFolder, uri: str) -> None:
    """A folder must not be resumed once its run has gone on elsewhere."""
    link, run = folder.read_link(), None
    if link and link.run_id and uri != store.NONE:
        with suppress(InputError):  # with MLflow away, the tracker checks when it is back
            run = lookup.in_mlflow(link.run_id, uri)
    if run and run.attempt > folder.read_manifest().attempt:
        raise InputError(f"This run has gone on elsewhere; resume it by its id, {run.id}.")
    if run and run.tags.get(RUN_DIR_TAG) != str(folder.path):  # This may be a live run's copy.
        _require_not_live(run)
