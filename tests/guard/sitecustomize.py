"""Put on PYTHONPATH, this refuses and records each attempt to reach beyond loopback."""

import os
import socket
import sys

LOCAL = (None, "", "localhost", "::1", "::", "0.0.0.0", socket.gethostname())


def guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in LOCAL and not str(host).startswith(("127.", "::ffff:127.")):
        with open(os.environ["GUARD_LOG"], "a") as log:  # noqa: PTH123
            log.write(f"{sys.argv[0]}: {event} {host}\n")
        raise OSError(f"refused: {host}")


sys.addaudithook(guard)
