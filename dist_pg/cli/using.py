"""`evaluate` and `ui`."""

from typing import Annotated

import typer

from dist_pg.cli import options, output


def evaluate(
    run: options.Run,
    episodes: options.Episodes = 10,
    seed: options.PlainSeed = 0,
    tracking_uri: options.TrackingUri = None,
    as_json: options.Json = False,
) -> None:
    """Measure a run's return, with deterministic actions."""
    from dist_pg.launch import using

    output.report(
        lambda: using.evaluate(run, episodes=episodes, seed=seed, tracking_uri=tracking_uri),
        as_json=as_json,
    )


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="On localhost.")] = 5000,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Serve MLflow's UI on the local runs."""
    from dist_pg.runs import ui

    ui.serve(tracking_uri, port)
