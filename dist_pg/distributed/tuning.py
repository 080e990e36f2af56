"""Ray Tune: drawing from a search space, and running trials side by side."""

import functools
import itertools
import logging
import math
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from dist_pg.distributed.connection import Connection
from dist_pg.distributed.trial_stops import TrialStops
from dist_pg.errors import InputError, suggest, summary
from dist_pg.process import interrupts, user_code
from dist_pg.process.extras import require_extra
from dist_pg.process.variables import environment

MAX_TRIALS = 10_000
_DISTRIBUTIONS = ("uniform", "loguniform", "randint", "choice")

log = logging.getLogger(__name__)


def draw(
    space: dict[str, Any], *, samples: int, repeats: int, seed: int = 0
) -> list[dict[str, Any]]:
    """Every combination of the lists, each with `samples` draws from the distributions."""
    require_extra("tune", "tensorboardX")
    grid = {name: values for name, values in space.items() if isinstance(values, list) and values}
    random = {name: _distribution(name, spec) for name, spec in space.items() if name not in grid}
    samples = samples if random else 1
    if (count := math.prod(map(len, grid.values())) * samples * repeats) > MAX_TRIALS:
        raise InputError(f"This sweep has {count:,} runs, and the limit is {MAX_TRIALS:,}.")
    generator = np.random.default_rng(seed)
    return [
        dict(zip(grid, values, strict=True))
        | {name: domain.sample(random_state=generator) for name, domain in random.items()}
        for values in itertools.product(*grid.values())
        for _ in range(samples)
    ]


def run_all(
    trial: Callable[[int], dict[str, Any]],
    indices: Sequence[int],
    connection: Connection,
    gpus: float,
    *,
    is_stop_requested: Callable[[], bool],
    stop_trial: Callable[[int], None],
) -> dict[int, dict[str, Any]]:
    """Each trial takes one CPU and `gpus`. Those that die give no result.

    On a signal or a request, each trial's process calls `stop_trial` until the trial has ended.
    Then `KeyboardInterrupt` is raised.
    """
    from ray import tune

    ended, stops = itertools.count(1), TrialStops()

    class OnceSaved(tune.Stopper):
        def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
            return False

        def stop_all(self) -> bool:
            return (interrupts.seconds_held() > 0 or is_stop_requested()) and stops.stop_all()

    class Progress(tune.Callback):
        def on_trial_complete(self, *arguments: Any, **options: Any) -> None:
            log.info("%d of %d runs have ended.", next(ended), len(indices))

        def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
            stops.leave(trial.config["index"])

    # Tune would otherwise move each trial into a folder of its own, and catch Ctrl-C itself.
    variables = {"RAY_CHDIR_TO_TRIAL_DIR": "0", "TUNE_DISABLE_SIGINT_HANDLER": "1"}
    variables |= {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"}
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    path = list(sys.path) if connection.embedded else []
    # Ray leaves the GPUs in sight of a process that has reserved none.
    own_variables = connection.worker_variables | ({} if gpus else {"CUDA_VISIBLE_DEVICES": ""})
    in_worker = functools.partial(_in_worker, trial, stop_trial, stops, own_variables, path)
    with (
        interrupts.deferred(),
        stops.serving(),
        tempfile.TemporaryDirectory() as storage,
        environment(variables),
        redirect_stdout(None),
    ):
        results = tune.Tuner(
            tune.with_resources(in_worker, {"cpu": 1, "gpu": gpus}),
            param_space={"index": tune.grid_search(list(indices))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=storage,
                verbose=0,
                callbacks=[Progress()],
                stop=OnceSaved(),
            ),
        ).fit()
        if stops.was_asked():
            raise KeyboardInterrupt
    reports = (results[index].metrics or {} for index in range(len(results)))
    return {report["index"]: report["outcome"] for report in reports if "outcome" in report}


def _in_worker(
    trial: Callable[[int], dict[str, Any]],
    stop_trial: Callable[[int], None],
    stops: TrialStops,
    variables: dict[str, str],
    path: list[str],
    config: dict[str, Any],
) -> dict[str, Any]:
    os.environ.update(variables)
    index = config["index"]
    with (
        user_code.importing_from(path),
        stops.taking_part(index, functools.partial(stop_trial, index)) as may_begin,
    ):
        return {"index": index} | ({"outcome": trial(index)} if may_begin else {})


def _distribution(name: str, spec: Any) -> Any:
    from ray import tune

    if not (isinstance(spec, dict) and [type(value) for value in spec.values()] == [list]):
        raise InputError(f"--search {name} takes a list, or one like {{loguniform: [1e-4, 1e-2]}}.")
    [(kind, arguments)] = spec.items()
    if kind not in _DISTRIBUTIONS:
        hint = suggest(str(kind), _DISTRIBUTIONS) or f" Choose from {', '.join(_DISTRIBUTIONS)}."
        raise InputError(f"--search {name}: unknown distribution '{kind}'.{hint}")
    try:
        domain = tune.choice(arguments) if kind == "choice" else getattr(tune, kind)(*arguments)
        domain.sample(random_state=np.random.default_rng(0))
    except (TypeError, ValueError, AssertionError, OverflowError) as error:
        raise InputError(f"--search {name}: {summary(error)}") from None
    return domain
