"""The user's functions that are called after every update, and the `Run` that they are given."""

import logging
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

from dist_pg.config.running_groups import MLFLOW_NAME
from dist_pg.config.settings import names_in
from dist_pg.errors import InputError, LearnerLost, in_user_code
from dist_pg.policies.loaded_policy import Policy
from dist_pg.policies.networks import ActorCritic
from dist_pg.storage import plain_data
from dist_pg.storage.checkpoints import CallbackData
from dist_pg.storage.run_folder import CLONE_METRIC, RunFolder
from dist_pg.trainer.env_attributes import EnvAttributes
from dist_pg.trainer.run_state import RunState
from dist_pg.trainer.steering import Steering

_MAX_NAME_LENGTH = 250  # MLflow's
# Names of dist_pg's that `Run.metrics` lacks: two columns of each row, and metrics that come late.
_RESERVED = (
    *("step", "time", CLONE_METRIC, "episode/return", "episode/length", "episode/success"),
    *("episode/spoiled", "episode/team_return", "evaluation/return", "evaluation/return_std"),
    *("evaluation/length", "evaluation/team_return", "evaluation/cut_episodes"),
    *("evaluation/win_rate", "evaluation/loss_rate", "evaluation/score_against_random"),
)

log = logging.getLogger(__name__)


class _Metrics(dict[str, float]):
    """One that is away since the task changed reads as a NaN, which meets no threshold."""

    def __init__(self, latest: dict[str, float], earlier_names: set[str]) -> None:
        super().__init__(latest)
        self._earlier_names = earlier_names

    def __missing__(self, name: str) -> float:
        if name not in self._earlier_names:
            raise KeyError(name)
        return math.nan


class Run:
    """A run in progress, as its callbacks see it."""

    state: dict[Any, Any]
    """Plain data of your own. It is saved with each checkpoint, and comes back on `resume`."""

    def __init__(self, live: RunState, steering: Steering, saved: CallbackData) -> None:
        self.state = plain_data.decode(saved.state)
        self._live, self._steering = live, steering
        self._env_attributes = EnvAttributes(live, saved.env_attributes, saved.earlier_attributes)
        self._settings_before = dict(saved.settings_before)
        self._unwritten_metrics: dict[str, float] = {}
        self._own_metrics: dict[str, float] = {}
        self._is_stopped, totals = saved.has_stopped, live.meter.totals
        self._earlier_names = {"episode/return", "episode/length"} if totals.returns else set()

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
        own = {name: value for name, value in self._own_metrics.items() if math.isfinite(value)}
        latest = own | self._live.meter.current()
        self._earlier_names.update(latest)
        return _Metrics(latest, self._earlier_names)

    def log(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """Add metrics of your own at this step. A NaN or an infinity leaves a gap."""
        numbers = {self._checked(name): _number(name, value) for name, value in metrics.items()}
        self._own_metrics |= numbers
        self._unwritten_metrics |= {
            name: value for name, value in numbers.items() if math.isfinite(value)
        }

    def set_env(self, **attributes: Any) -> None:
        """Set attributes of every training environment, on today's workers and on later ones."""
        self._env_attributes.set(attributes)

    def set(self, **settings: Any) -> None:
        """Change settings from the next update on, given as for `dist_pg.train`."""
        before, given = self._live.config.by_name(), names_in(settings)
        self._steering.change(settings)
        for name, value in self._live.config.by_name().items():
            if value != before[name] or name in given:
                self._settings_before.setdefault(name, before[name])

    def policy(self, name: str | None = None) -> Policy:
        """A copy of today's policy, as `dist_pg.load` would give it. Of several, name one."""
        learning = self._live.assignment.task.learning
        if name not in learning and (name or len(learning) > 1):
            raise InputError(f"run.policy takes the name of one of: {', '.join(learning)}.")
        name = name or next(iter(learning))
        spaces, state = learning[name], self._live.learner.state()
        if state is None:
            raise LearnerLost("It gave no policy to a callback.")
        networks = ActorCritic(spaces, self._live.config.policy, seed=0)
        networks.load_state_dict(state.part("networks", name))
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
        if name in _RESERVED or self._live.meter.has_logged(str(name)):
            raise InputError(f"run.log: dist_pg logs '{name}' itself; choose another name.")
        return str(name)


Callback = Callable[[Run], object]


class Callbacks:
    """The trainer's side of a `Run`."""

    def __init__(
        self, functions: list[Callback], live: RunState, steering: Steering, saved: CallbackData
    ) -> None:
        self._functions, self._live, self._run = functions, live, Run(live, steering, saved)
        self._saved_state, self._fingerprints = saved.state, saved.fingerprints
        self._measured_attributes, self._is_first_call = saved.measured_attributes, True

    @property
    def has_stopped(self) -> bool:
        return self._run._is_stopped

    def call(self, folder: RunFolder, before_a_change: Callable[[], None]) -> None:
        """`stop_at_return` is the last of them. What they log goes into `folder`."""
        live, revision = self._live, self._live.env_revision
        if live.meter.has_return:
            self._measured_attributes = self._run._env_attributes.present
        try:
            for function in self._functions:
                with in_user_code():
                    function(self._run)
        finally:
            if live.env_revision != revision:
                before_a_change()
                self._run._earlier_names.update(live.meter.current())
                live.meter.note_change(live.env_revision)
            metrics, self._run._unwritten_metrics = self._run._unwritten_metrics, {}
            folder.append_metrics(self._run.env_steps, metrics)
        if self._is_first_call:  # A `run.state` that cannot be saved is refused at once.
            self._is_first_call = False
            self.prepare_saving()
        self._stop_at_return()

    def prepare_saving(self) -> None:
        """Bring the saved `run.state` up to date. If a part is refused, the rest still is."""
        state = self._run.state
        try:
            self._saved_state = plain_data.stored(state, "run.state")
        except InputError:
            if isinstance(state, dict):
                self._saved_state = _storable_part(state, plain_data.decode(self._saved_state))
            raise

    @property
    def saved(self) -> CallbackData:
        run, has_return = self._run, self._live.meter.has_return
        return CallbackData(
            state=self._saved_state,
            env_attributes=run._env_attributes.present,
            settings_before=dict(run._settings_before),
            has_stopped=run._is_stopped,
            earlier_attributes=run._env_attributes.earlier(),
            attributes_at_last_return=None if has_return else self._measured_attributes,
            fingerprints=self._fingerprints,
        )

    def _stop_at_return(self) -> None:
        goal, reached = self._live.config.stop_at_return, self._live.meter.dependable_return
        if goal is not None and reached is not None and reached >= goal:
            log.info("The return is %.5g, which meets stop_at_return.", reached)
            self._run.stop()


def _storable_part(state: dict[Any, Any], before: Any) -> Any:
    """An entry that is refused keeps the value that it was last saved with."""
    kept = {}
    for key, value in state.items():
        try:
            plain_data.stored({key: value}, "run.state")
            kept[key] = value
        except InputError:
            if isinstance(before, dict) and key in before:
                kept[key] = before[key]
    return plain_data.stored(kept, "run.state")


def _number(name: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise InputError(f"run.log: '{name}' should be one number, not {value!r:.80}.") from None
