"""Data that MLflow refuses. Unlike an outage that never passes, so it must hold up nothing else."""

import logging
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from dist_pg.tracking import store
from dist_pg.tracking.mlflow_run import KEY_TAG, MlflowRun

T = TypeVar("T")
_STATUSES = 400, 413, 422

log = logging.getLogger(__name__)


def is_refusal(error: BaseException) -> bool:
    status = getattr(getattr(error, "response", None), "status_code", None)
    # Of an answer that is not MLflow's own, such as a proxy's, only the text has the status.
    in_text = re.search(r"failed with error code (\d+)", str(error))
    return (
        isinstance(error, UnicodeError)
        or getattr(error, "error_code", None) in ("INVALID_PARAMETER_VALUE", "BAD_REQUEST")
        or (int(in_text[1]) if in_text else status) in _STATUSES
        or (error.__cause__ is not None and is_refusal(error.__cause__))
    )


def unless_refused(what: str, call: Callable[[], T], *, instead: Callable[[], T]) -> T:
    try:
        return call()
    except Exception as error:
        if not is_refusal(error):
            raise
        answer = instead()
        _warn(what, error)
        return answer


def _warn(what: str, error: Exception) -> None:
    cause = store.without_password(" ".join(str(error).split()))[:200]
    text = f"MLflow refuses {what} ({cause}), so only the run's folder has that."
    log.warning("%s", text.encode(errors="backslashreplace").decode())


class Refusals:
    def __init__(self) -> None:
        self._known: set[str] = set()

    def send(
        self, run: MlflowRun, items: Mapping[str, T], send: Callable[[list[T]], object]
    ) -> None:
        """`items` go by what a warning calls them: together if possible, and else one by one."""
        singly = [what for what in items if what in self._known]
        try:
            if together := [item for what, item in items.items() if what not in self._known]:
                send(together)
        except Exception as error:
            if not is_refusal(error):
                raise
            singly = list(items)
        for what in singly:
            try:
                send([items[what]])
            except Exception as error:
                if not is_refusal(error):
                    raise
                self._note(run, what, error)

    def _note(self, run: MlflowRun, what: str, error: Exception) -> None:
        # A run that has just been deleted refuses everything, and then this raises.
        run.client.set_tag(run.id, KEY_TAG, run.tags.get(KEY_TAG, ""))
        if what not in self._known:
            self._known.add(what)
            _warn(what, error)
