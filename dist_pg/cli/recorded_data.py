"""`collect`, `imitate` and `ope`."""

from typing import Annotated, Any

import typer

from dist_pg.cli import options, output

Dataset = Annotated[
    str, typer.Argument(metavar="DATASET", help="A Minari dataset's folder, or a local one's id.")
]


def collect(
    run: options.Run,
    episodes: options.Episodes = 100,
    seed: options.Seed = 0,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="By default in runs/datasets/.")
    ] = None,
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Record a run's episodes, with their log-probabilities, as a Minari dataset."""
    from dist_pg.commands.collect import collect

    output.report(
        lambda: collect(run, episodes=episodes, seed=seed, out=out, tracking_uri=tracking_uri),
        as_json=as_json,
    )


@options.with_settings("seed", "device")
def imitate(
    dataset: Dataset,
    settings: dict[str, Any],
    env: Annotated[
        str | None, typer.Option(metavar="TARGET", help="By default the dataset's own.")
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, metavar="N", help="Passes over the data.")] = 100,
    out: options.Out = None,
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Clone a dataset's policy by maximum likelihood, into a new run."""
    from dist_pg.commands.imitate import imitate

    output.report(
        lambda: imitate(
            dataset, settings, target=env, epochs=epochs, out=out, tracking_uri=tracking_uri
        ),
        as_json=as_json,
    )


def ope(
    run: options.Run,
    dataset: Dataset,
    gamma: Annotated[float, typer.Option(min=0, max=1, metavar="X", help="The discount.")] = 1.0,
    seed: options.Seed = 0,
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Estimate a run's return from a dataset, with no simulator."""
    from dist_pg.commands.ope import ope

    output.report(
        lambda: ope(run, dataset, gamma=gamma, seed=seed, tracking_uri=tracking_uri),
        as_json=as_json,
    )
