"""The user's functions that are called after every update, and the `Run` that they are given."""

import logging
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

from dist_pg.config import Config
from dist_pg.config.groups import MLFLOW_NAME
from dist_pg.config.settings import names_in
from dist_pg.errors import InputError, LearnerLost, in_user_code
from dist_pg.policies.loaded_policy import Policy
from dist_pg.policies.networks import ActorCritic
from dist_pg.process import user_code
from dist_pg.progress.recent_episodes import RECENT_EPISODES
from dist_pg.storage import plain_data
from dist_pg.storage.checkpoints import CallbackData
from dist_pg.storage.run_folder import RunFolder
from dist_pg.trainer.run_state import RunState
from dist_pg.trainer.steering import Steering

_MAX_NAME_LENGTH = 250  # MLflow's
# Names of dist_pg's that `Run.metrics` lacks: two columns of each row, and metrics that come late.
_RESERVED = (
    *("step", "time", "episode/return", "episode/length"),
    *("evaluation/return", "evaluation/return_std", "evaluation/length"),
)

log = logging.getLogger(__name__)


class Run:
    """A run in progress, as its callbacks see it."""

    state: dict[Any, Any]
    """Plain data of your own. It is saved with each checkpoint, and comes back on `resume`."""

    def __init__(self, live: RunState, steering: Steering, saved: CallbackData) -> None:
        self.state = plain_data.decode(saved.state)
        self._live, self._steering = live, steering
        self._env_attributes = dict(saved.env_attributes)
        self._settings_before = dict(saved.settings_before)
        self._unwritten_metrics: dict[str, float] = {}
        self._own_metrics: set[str] = set()
        self._is_stopped = saved.has_stopped

    @property
    def env_steps(self) -> int:
        """The environment steps trained on so far, over all the run's attempts."""
        return self._live.learner.env_steps

    @property
    def updates(self) -> int:
        return self._live.learner.version

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of each metric, under its name in MLflow."""
        return self._live.meter.current()

    def log(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """Add metrics of your own at this step. A NaN or an infinity leaves a gap."""
        numbers = {self._checked(name): _number(name, value) for name, value in metrics.items()}
        self._own_metrics.update(numbers)
        self._live.meter.latest |= numbers
        self._unwritten_metrics |= {
            name: value for name, value in numbers.items() if math.isfinite(value)
        }

    def set_env(self, **attributes: Any) -> None:
        """Set attributes of every training environment, on today's workers and on later ones."""
        for name in attributes:
            self._live.assignment.require_settable(name)
        encoded = {name: plain_data.encode(value, name) for name, value in attributes.items()}
        # As they will read back, so that a resumed run's environments get the very same.
        is_change = self._env_attributes | encoded != self._env_attributes
        self._live.set_env(decoded_attributes(encoded), is_change=is_change)
        self._env_attributes |= encoded

    def set(self, **settings: Any) -> None:
        """Change settings from the next update on, given as for `dist_pg.train`."""
        before, given = self._live.config.by_name(), names_in(settings)
        self._steering.change(settings)
        for name, value in self._live.config.by_name().items():
            if value != before[name] or name in given:
                self._settings_before.setdefault(name, before[name])

    def policy(self) -> Policy:
        """A copy of today's policy, as `dist_pg.load` would give it."""
        spaces, state = self._live.assignment.task.spaces, self._live.learner.state()
        if state is None:
            raise LearnerLost("It gave no policy to a callback.")
        networks = ActorCritic(spaces, self._live.config.policy, seed=0)
        networks.load_state_dict(state.part("networks"))
        return Policy(networks, spaces)

    def stop(self) -> None:
        """End the run as FINISHED, once this update's callbacks have all been called."""
        self._is_stopped = True

    def _checked(self, name: object) -> str:
        """MLflow would refuse every batch of metrics that held a name which it does not take."""
        is_text = isinstance(name, str) and len(name) <= _MAX_NAME_LENGTH
        if not (is_text and re.fullmatch(MLFLOW_NAME, str(name))):
            raise InputError(
                f"run.log: {name!r} is no name for a metric. MLflow takes up to 250 letters, "
                "digits, spaces and _-:./ with a letter or a digit after each dot or slash."
            )
        if name not in self._own_metrics and (name in _RESERVED or name in self.metrics):
            raise InputError(f"run.log: dist_pg logs '{name}' itself; choose another name.")
        return str(name)


Callback = Callable[[Run], object]


class Callbacks:
    """The trainer's side of a `Run`."""

    def __init__(
        self, functions: list[Callback], live: RunState, steering: Steering, saved: CallbackData
    ) -> None:
        self._functions, self._live, self._run = functions, live, Run(live, steering, saved)
        self.saved, self._is_first_call = saved, True

    @property
    def has_stopped(self) -> bool:
        return self._run._is_stopped

    def call(self, folder: RunFolder) -> None:
        """`stop_at_return` is the last of them. What they log goes into `folder`."""
        try:
            for function in self._functions:
                with in_user_code():
                    function(self._run)
        finally:
            metrics, self._run._unwritten_metrics = self._run._unwritten_metrics, {}
            folder.append_metrics(self._run.env_steps, metrics)
        if self._is_first_call:  # A `run.state` that cannot be saved is refused at once.
            self._is_first_call = False
            self.prepare_saving()
        self._stop_at_return()

    def prepare_saving(self) -> None:
        """Bring `saved` up to date. If `run.state` is refused, the last one stays in it."""
        run, state = self._run, self.saved.state
        try:
            state = plain_data.encode(run.state, "run.state")
        finally:
            attributes, settings = dict(run._env_attributes), dict(run._settings_before)
            self.saved = CallbackData(state, attributes, settings, run._is_stopped)

    def _stop_at_return(self) -> None:
        config, totals = self._live.config, self._live.meter.totals
        goal, reached = config.stop_at_return, totals.return_mean
        # The first episodes to end are the shortest, so their mean may be far off.
        has_enough = len(totals.returns) >= min(RECENT_EPISODES, config.parallel_envs)
        if goal is not None and reached is not None and reached >= goal and has_enough:
            log.info("The return is %.5g, which meets stop_at_return.", reached)
            self._run.stop()


def load_callbacks(config: Config) -> list[Callback]:
    functions = []
    for name in config.callbacks:
        if isinstance(name, user_code.DriverFunction) or user_code.is_importable(name):
            functions.append(user_code.load_function(name, "A callback"))
        else:
            log.warning(
                "The callback %s has no import path, so it was not stored and will not run. "
                "Give it again: dist_pg.resume(run, callbacks=[...]).",
                name.rpartition(":")[2],
            )
    return functions


def decoded_attributes(encoded: Mapping[str, Any]) -> dict[str, Any]:
    return {name: plain_data.decode(value) for name, value in encoded.items()}


def _number(name: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"run.log: '{name}' should be one number, not {value!r:.80}.") from None
