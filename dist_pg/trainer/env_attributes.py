"""What `run.set_env` has set, and the way back from a value that the environment fails on."""

import functools
import logging
from typing import Any

from dist_pg.errors import exits_as_failures, summary
from dist_pg.experience.snapshot import Snapshot
from dist_pg.planning import elsewhere
from dist_pg.process import child_process
from dist_pg.sampling.rehearsal import rehearse
from dist_pg.sampling.sampler import Assignment
from dist_pg.storage import plain_data
from dist_pg.trainer.run_state import RunState

Attributes = dict[str, Any]  # encoded by `plain_data`
_MOST_REVISIONS = 16

log = logging.getLogger(__name__)


class EnvAttributes:
    def __init__(self, live: RunState, present: Attributes, earlier: list[Attributes]) -> None:
        self.present, self._live, self._of_earlier_attempts = present, live, earlier
        self._by_revision = {live.env_revision: present}

    def set(self, attributes: dict[str, Any]) -> None:
        live = self._live
        for name in attributes:
            live.assignment.require_settable(name)
        encoded = {name: plain_data.stored(value, name) for name, value in attributes.items()}
        changed = self.present | encoded
        # As they will read back, so that a resumed run's environments get the very same.
        live.set_env(plain_data.decoded_by_name(encoded), is_change=changed != self.present)
        self.present = self._by_revision[live.env_revision] = changed
        played = self._last_up_to(live.meter.played_revision)
        later = [revision for revision in self._by_revision if revision > played]
        self._by_revision = {n: self._by_revision[n] for n in (played, *later[-_MOST_REVISIONS:])}

    def earlier(self) -> list[Attributes]:
        """The last before the present ones to have got through a batch, and through an episode."""
        meter, present = self._live.meter, max(self._by_revision)
        if min(self._by_revision) == present:
            return self._of_earlier_attempts
        proved = min(meter.sampled_revision, present - 1), meter.played_revision
        revisions = sorted(set(map(self._last_up_to, proved)) - {present}, reverse=True)
        return [self._by_revision[revision] for revision in revisions]

    def _last_up_to(self, revision: int) -> int:
        known = self._by_revision
        return max((each for each in known if each <= revision), default=min(known))


def first_that_works(
    candidates: list[Attributes], assignment: Assignment, snapshot: Snapshot
) -> Attributes:
    """No callback runs before the first update, so none could mend a value that fails there."""
    wanted = candidates[0]
    if not wanted or (failure := _failure(wanted, assignment, snapshot)) is None:
        return wanted
    for earlier in [*candidates[1:], {}]:
        if earlier != wanted and _failure(earlier, assignment, snapshot) is None:
            undone = [
                name for name in wanted if name not in earlier or earlier[name] != wanted[name]
            ]
            log.warning(
                "The environment fails with the %s that a callback had set, so that is undone: %s",
                ", ".join(undone),
                failure,
            )
            return earlier
    return wanted  # They are not at fault.


def _failure(attributes: Attributes, assignment: Assignment, snapshot: Snapshot) -> str | None:
    """In a process of its own where possible, since a simulator may crash or hang."""
    work = functools.partial(rehearse, assignment, snapshot, plain_data.decoded_by_name(attributes))
    try:
        try:
            if elsewhere.is_only_for_workers(assignment.task, assignment.config):
                elsewhere.call(assignment.config, assignment.task, work)
            else:
                child_process.call(work, timeout=assignment.config.sampling.timeout)
        except child_process.CannotBeSent:
            with exits_as_failures():
                work()
    except child_process.TookTooLong:
        return "no batch within sampling.timeout"
    except Exception as error:
        return summary(error).removeprefix("TrainingError: ")
    return None
