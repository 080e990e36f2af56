"""Taking actors from other runs: frozen policies, a teacher, an opponent."""

import dataclasses
from collections.abc import Iterable

from dist_pg.commands._stored_run import open_run
from dist_pg.config import Config
from dist_pg.config.settings import RANDOM
from dist_pg.envs.task import Task
from dist_pg.policies.player import Borrowed, Player
from dist_pg.process import user_code


def borrow(config: Config, task: Task, tracking_uri: str | None) -> tuple[Borrowed, Task]:
    """The task then also has the folders of their own networks' code."""
    borrowed, folders = Borrowed(), list(task.folders)
    for name, run in config.agents.frozen.items():
        if run != RANDOM:
            borrowed.frozen.update(players_of(run, [name], task, tracking_uri))
    if config.teacher:
        borrowed.teachers.update(players_of(config.teacher, task.learning, task, tracking_uri))
    for policy in borrowed.settings():
        folders += map(str, user_code.source_folders([policy["network"] or ""]))
    return borrowed, dataclasses.replace(task, folders=tuple(dict.fromkeys(folders)))


def players_of(
    run: str, policies: Iterable[str], task: Task, tracking_uri: str | None
) -> dict[str, Player]:
    """For each of these policies of the task, the run's of that name, or else its only one."""
    source, name = open_run(run, tracking_uri)[1], f"the run {run}"
    return {
        policy: source.player(source.namesake_of(policy, name)).for_spaces(
            task.policies[policy], name
        )
        for policy in policies
    }
