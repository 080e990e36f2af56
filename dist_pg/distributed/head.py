"""The script that is an embedded Ray's head: head.py CPUS GPUS HOME.

It prints one line of JSON, with Ray's `port` or an `error`. A line on its input, or the end of
that, makes it end all of Ray's processes and remove their files.
"""

import json
import logging
import os
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil


def main(cpus: int, gpus: int, home: Path) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Ray's processes must neither write to the answers' pipe nor hold it open.
    ending = threading.Thread(target=_end_when_told, args=[home])
    ending.start()
    try:
        import ray

        context: Any = ray.init(
            "local",
            num_cpus=cpus,
            num_gpus=gpus,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
        answer = {"port": context.address_info["gcs_address"].rpartition(":")[2]}
    except Exception as error:
        answer = {"error": " ".join(str(error).split())[:300]}
    with suppress(BrokenPipeError):
        print(json.dumps(answer), file=answers, flush=True)
    ending.join()


def _end_when_told(home: Path) -> None:
    """Ray's own shutdown takes seconds, and a start that has failed leaves no handle to it."""
    sys.stdin.readline()
    while family := psutil.Process().children(recursive=True):
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(psutil.Process().children(), timeout=5)
    shutil.rmtree(home, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
