"""`sweep`, `compare`, `study` and `ui`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dist_pg.cli import options, output


@options.with_settings("steps", "seed", "estimator", "update")
def sweep(
    target: options.Target,
    settings: dict[str, Any],
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=SPACE",
            help="A list, as in lr=[1e-3,3e-4], or uniform, loguniform, randint or choice, "
            "as in 'lr={loguniform: [1e-4, 1e-2]}'. May be repeated.",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="Seeds for each point.")] = 3,
    samples: Annotated[int, typer.Option(min=1, metavar="N", help="Draws per combination.")] = 8,
    out: options.Out = None,
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Train over seeds and a search space on Ray Tune. `resume` takes the sweep's folder."""
    from dist_pg.commands import sweep

    space = options.parse(search)
    output.report(
        lambda: sweep.start(
            target,
            settings,
            space,
            seeds=seeds,
            samples=samples,
            out=out,
            tracking_uri=tracking_uri,
        ),
        as_json=as_json,
    )


def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help="Runs, or sweeps' folders.")],
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="By default a new one in runs/.")
    ] = None,
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Draw learning curves with intervals, and tabulate the interquartile mean over seeds."""
    from dist_pg.commands import compare

    output.report(
        lambda: compare.compare(runs, out=out, tracking_uri=tracking_uri), as_json=as_json
    )


def study(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="reward-shift, natural-gradient, bias-variance, weight-collapse or aliased-fork.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For NAME.png and NAME.csv.")] = Path(
        "runs/studies"
    ),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Run a small experiment on the estimators, and write its plot and data."""
    from dist_pg.commands.study import study

    output.report(lambda: study(name, out, seed), as_json=as_json)


def ui(
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="By default the one that began last.")
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="On localhost.")] = 5000,
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
) -> None:
    """Serve MLflow's UI on the local runs, and print the link to a run's curves."""
    from dist_pg.commands.ui import ui

    ui(run, tracking_uri, port)
