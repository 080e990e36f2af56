"""`train`, `config`, `submit`, `resume` and `check`."""

from pathlib import Path
from typing import Any

from dist_pg.cli import options, output
from dist_pg.errors import InputError


@options.with_settings(*options.ALL_SETTING_FLAGS)
def train(
    target: options.Target,
    settings: dict[str, Any],
    out: options.Out = None,
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Train a policy. Ctrl-C saves and exits."""
    from dist_pg.commands.train import start

    output.report(
        lambda: start(target, settings, out=out, tracking_uri=tracking_uri), as_json=as_json
    )


@options.with_settings(*options.ALL_SETTING_FLAGS)
def config(
    target: options.Target,
    settings: dict[str, Any],
    out: options.Out = None,  # unused, but any `train` command line can be tried here
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Print the settings that train would use, as a config file."""
    from dist_pg.commands.config import config
    from dist_pg.config import yaml_text

    with output.stdout_to_stderr():
        resolved = config(target, settings, tracking_uri)
    if as_json:
        output.show(resolved, as_json=True)
    else:
        print(yaml_text.dump(resolved), end="")


@options.with_settings(*options.ALL_SETTING_FLAGS)
def submit(
    target: options.Target,
    settings: dict[str, Any],
    address: options.Address = None,
    out: options.Out = None,
    tracking_uri: options.TrackingUri = None,
    no_wait: options.NoWait = False,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Train as a job on a Ray cluster, and follow its log."""
    from dist_pg.commands.submit import submit

    output.report(
        lambda: submit(
            target, settings, address=address, out=out, tracking_uri=tracking_uri, wait=not no_wait
        ),
        as_json=as_json,
    )


@options.with_settings("steps", "workers", "device")
def resume(
    run: options.Run,
    settings: dict[str, Any],
    address: options.Address = None,
    tracking_uri: options.TrackingUri = None,
    no_wait: options.NoWait = False,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Go on from the newest checkpoint, here or as a job. --steps is the new total."""

    def work() -> object:
        if address:
            from dist_pg.commands.submit import resubmit

            return resubmit(
                run, settings, address=address, tracking_uri=tracking_uri, wait=not no_wait
            )
        from dist_pg.commands.resume import resume_with
        from dist_pg.storage.sweep_folder import SweepFolder

        if (folder := SweepFolder(Path(run))).exists:
            from dist_pg.commands import sweep

            if settings:
                raise InputError("A sweep resumes with the settings that it started with.")
            return sweep.resume(folder, tracking_uri)
        return resume_with(run, settings, tracking_uri=tracking_uri)

    output.report(work, as_json=as_json)


@options.with_settings()
def check(
    target: options.Target,
    settings: dict[str, Any],
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Look for an environment's faults, time it, and suggest a number of workers."""
    from dist_pg.commands.check import check

    output.report(lambda: check(target, settings), as_json=as_json)
