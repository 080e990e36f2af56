"""A script that takes the place of Ray's two agents in an embedded Ray.

A raylet insists on both, and waits until they have written their ports to files. The real ones
take seconds to import. The dashboard's is never needed. The other builds runtime environments,
which the user's code may ask for, so this process turns into it at the first request.

Usage: idle_agent.py COMPONENT THE_REAL_COMMAND... It imports only the standard library.
"""

import os
import select
import socket
import sys
from pathlib import Path

_DASHBOARD_PORTS = "metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port"
_NOT_IN_USE = -1


def main(component: str, *command: str) -> None:
    options = dict(part.split("=", 1) for part in command if part.startswith("--") and "=" in part)
    raylet = os.getppid()
    if component == "dashboard_agent":
        for name in _DASHBOARD_PORTS:
            _write_port(options, name, _NOT_IN_USE)
        _wait_for_a_request([], raylet)
    else:
        address = options["--node-ip-address"]
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with socket.create_server((address, 0), family=family) as server:
            port = server.getsockname()[1]
            _write_port(options, "runtime_env_agent_port", port)
            _wait_for_a_request([server], raylet)
        # The raylet repeats the request that has just been dropped.
        os.execv(command[0], [*command, f"--runtime-env-agent-port={port}"])


def _write_port(options: dict[str, str], name: str, port: int) -> None:
    file = Path(options["--session-dir"]) / f"{name}_{options['--node-id']}"
    partial = file.with_suffix(".partial")
    partial.write_text(str(port))
    partial.replace(file)


def _wait_for_a_request(servers: list[socket.socket], raylet: int) -> None:
    while not select.select(servers, [], [], 0.5)[0]:
        if os.getppid() != raylet:
            sys.exit()


if __name__ == "__main__":
    main(*sys.argv[1:])
