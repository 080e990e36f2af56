"""Changes to how `ray.init` starts a Ray, for which it has no switches."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ray._private import ray_constants, services, utils
from ray._private.node import Node

from dist_pg.distributed import idle_agent
from dist_pg.process.variables import replaced

# These report usage, scale nodes and forward logs.
_UNUSED_SERVICES = "start_api_server", "start_monitor", "start_log_monitor"
_AGENTS = ray_constants.PROCESS_TYPE_DASHBOARD_AGENT, ray_constants.PROCESS_TYPE_RUNTIME_ENV_AGENT


@contextmanager
def without_unused_services() -> Iterator[None]:
    python_for = services._build_python_executable_command_memory_profileable

    def idle_if_an_agent(component: str, *arguments: Any, **options: Any) -> list[str]:
        stand_in = [sys.executable, "-I", "-S", idle_agent.__file__, component]
        python = python_for(component, *arguments, **options)
        return [*stand_in, *python] if component in _AGENTS else python

    with ExitStack() as stack:
        stack.enter_context(replaced(services, python_for.__name__, idle_if_an_agent))
        # It imports a web server, only to choose an option for the dashboard's agent.
        stack.enter_context(replaced(utils, "get_dashboard_dependency_error", lambda: None))
        for name in _UNUSED_SERVICES:
            stack.enter_context(replaced(Node, name, lambda *arguments, **options: None))
        yield


@contextmanager
def instead_of_waiting(work: Callable[[], object]) -> Iterator[None]:
    """Having launched its processes, `ray.init` would sleep a second or more until they answer."""
    launch = Node.start_ray_processes

    def launch_and_work(node: Node) -> None:
        launch(node)
        work()

    with replaced(Node, launch.__name__, launch_and_work):
        yield
