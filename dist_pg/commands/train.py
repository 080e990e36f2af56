"""`train`: a new run. Everything that can be wrong is checked before anything is written.

torch is imported late, so that bad input is refused without the seconds that it takes.
"""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from dist_pg.commands._continuing import continue_run, downloaded, require_trusted
from dist_pg.commands._new_run import resolve
from dist_pg.config import Config
from dist_pg.config.fields import PER_ATTEMPT
from dist_pg.config.layers import Settings
from dist_pg.config.settings import dotted
from dist_pg.config.typed import TrainSettings
from dist_pg.distributed.address import has_cluster
from dist_pg.distributed.embedded import EmbeddedRay
from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.planning import asking, choosing, targets
from dist_pg.planning.trust import granted, of_training, remember
from dist_pg.process import caller_state, user_code
from dist_pg.progress import display
from dist_pg.storage import locations
from dist_pg.storage.run_folder import RunFolder, require_free_for_a_run
from dist_pg.tracking import lookup, store
from dist_pg.tracking.mlflow_run import MlflowRun
from dist_pg.trainer.joining import building_on_the_cluster
from dist_pg.trainer.result import Result

if TYPE_CHECKING:
    from dist_pg.trainer.callbacks import Callback

log = logging.getLogger(__name__)


def train(
    target: str | os.PathLike[str] | Callable[..., Any],
    *,
    out: str | os.PathLike[str] | None = None,
    tracking_uri: str | None = None,
    callbacks: "Sequence[Callback | str] | None" = None,
    stop_at_return: float | None = None,
    trust: bool = False,
    **settings: Unpack[TrainSettings],
) -> Result:
    """Train on `target`: a Gymnasium id, `module:EnvId`, a YAML config, a class or a function.

    Any setting can be a keyword, and a group of them a dict: `learner={"passes": 8}`. Each of the
    `callbacks` is called with a `dist_pg.Run` after every update. `trust` allows whatever code
    someone else's run names, as the source of `init_from` may.

    Raises `InputError` before the run starts, and `TrainingError` if the run fails. A callback's
    own exception, and `KeyboardInterrupt` if the run is stopped, are raised after saving.
    """
    if not (callable(target) or isinstance(target, str | os.PathLike)):
        raise InputError(
            f"train takes an id, a config file, or a class or function that builds the "
            f"environment, since it needs many. It got a {type(target).__name__}."
        )
    name = user_code.name_of(target) if callable(target) else os.fspath(target)
    named = {"callbacks": callbacks, "stop_at_return": stop_at_return}
    given = {**settings, **{key: value for key, value in named.items() if value is not None}}
    with caller_state.preserved(), granted(trust):
        return start(name, given, out=out, tracking_uri=tracking_uri)


@display.notices()
@building_on_the_cluster()
def start(
    target: str,
    settings: dict[str, Any],
    *,
    out: str | os.PathLike[str] | None,
    tracking_uri: str | None,
) -> Result:
    config, task = resolve(target, settings, tracking_uri)
    uri, path = store.choose_uri(tracking_uri), None if out is None else locations.place(out)
    return begin(
        config, asking.asked_for(target, settings, task.outline, quietly=True), task, path, uri
    )


def begin(config: Config, given: Settings, task: Task, path: Path | None, uri: str) -> Result:
    """`given` has the settings of `config` that the user gave."""
    earlier = lookup.by_key(config.run.key, config.run.experiment, uri) if config.run.key else None
    if earlier and earlier.checkpoints:
        return _pick_up(earlier, config, given, task, path, uri)
    if path:
        require_free_for_a_run(path)

    with ExitStack() as stack:
        embedded = None
        # Ray starts while this process imports torch. Several learners need torch's GPU count.
        if config.workers and config.learners == 1 and not has_cluster():
            embedded = stack.enter_context(closing(EmbeddedRay(config.worker_count)))

        from dist_pg.commands._borrowing import borrow
        from dist_pg.storage import checkpoints
        from dist_pg.trainer.attempt import Attempt
        from dist_pg.trainer.beginning import afresh

        source = None
        if config.init_from:
            source = checkpoints.read_newest(lookup.find(config.init_from, uri))
        borrowed, task = borrow(config, task, uri)
        attempt = earlier.attempt + 1 if earlier else 0
        beginning = afresh(config, task, attempt, source, borrowed=borrowed)
        folder = RunFolder.create(path, config.env)
        with folder.owned():
            if folder.has_checkpoint:
                raise InputError(f"Another run has just taken {folder.path}.")
            return Attempt(beginning, folder, uri).run(embedded)


def _pick_up(
    run: MlflowRun, config: Config, given: Settings, task: Task, out: Path | None, uri: str
) -> Result:
    """A restarted job takes its run over at once. If the old attempt lives, it stops itself."""
    from dist_pg.storage import checkpoints

    log.info("Picking up run %s, which has run.key %s.", run.id, config.run.key)
    here, place = lookup.local_folder(run), None if out and out.exists() else out
    at_hand = (
        nullcontext(here)
        if here and here.has_checkpoint and not here.is_owned
        else downloaded(run, place)
    )
    with at_hand as folder, folder.owned():
        checkpoint = checkpoints.read_newest(folder)
        stored, per_attempt = checkpoint.config_before_callbacks, Config.named_with(PER_ATTEMPT)
        # What is not given stays as stored, since today's defaults may be other than the run's.
        for name in choosing.differences(stored, stored.changed(**given)):
            if name not in per_attempt:
                raise InputError(
                    f"Run {run.id} has run.key {config.run.key} but another '{name}'; "
                    "a new run needs a new key."
                )
        settings = dotted(given) | {name: config.by_name()[name] for name in per_attempt}
        for name in checkpoint.callback_data.settings_before:  # A callback's word stands.
            settings.pop(name, None)
        remember(of_training(config), task.folders)
        require_trusted(folder, checkpoint, settings)
        goes_further = config.steps > stored.steps
        config, task = targets.resolve_again(checkpoint.config_for, settings, task.folders)
        checkpoint.require_same_spaces(task.policies, config.env)
        return continue_run(folder, checkpoint, config, task, uri, past_a_stop=goes_further)
