"""`evaluate`, `record`, `play` and `export`."""

from typing import Annotated

import typer

from dist_pg.cli import options, output


def evaluate(
    run: options.Run,
    episodes: options.Episodes = 10,
    opponent: Annotated[
        str | None, typer.Option(metavar="RUN|random", help="Play matches; seats alternate.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="RUN|random|module:function", help="Compare, on the same seeds."),
    ] = None,
    policy: options.PolicyName = None,
    seed: options.Seed = 0,
    best: options.Best = False,
    assignments: options.EnvKwargs = None,
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Measure a run's return, alone, beside a baseline or against an opponent."""
    from dist_pg.commands.evaluate import evaluate

    env_kwargs = options.env_kwargs(assignments)
    output.report(
        lambda: evaluate(
            run,
            episodes=episodes,
            opponent=opponent,
            baseline=baseline,
            policy=policy,
            seed=seed,
            best=best,
            env_kwargs=env_kwargs,
            tracking_uri=tracking_uri,
        ),
        as_json=as_json,
    )


def record(
    run: options.Run,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="At most this many.")] = 1000,
    seed: options.Seed = 0,
    out: options.OutFile = None,
    best: options.Best = False,
    assignments: options.EnvKwargs = None,
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Film one episode, and add the video to the run in MLflow."""
    from dist_pg.commands.record import record

    env_kwargs = options.env_kwargs(assignments)
    output.report(
        lambda: record(
            run,
            steps=steps,
            seed=seed,
            out=out,
            best=best,
            env_kwargs=env_kwargs,
            tracking_uri=tracking_uri,
        ),
        as_json=as_json,
    )


def play(
    run: options.Run,
    episodes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="By default, until you close it.")
    ] = None,
    seed: options.Seed = 0,
    best: options.Best = False,
    assignments: options.EnvKwargs = None,
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Show the policy in a window, and follow a run that is still training."""
    from dist_pg.commands.play import play

    env_kwargs = options.env_kwargs(assignments)
    output.report(
        lambda: play(
            run,
            episodes=episodes,
            seed=seed,
            best=best,
            env_kwargs=env_kwargs,
            tracking_uri=tracking_uri,
        ),
        as_json=as_json,
    )


def export(
    run: options.Run,
    policy: options.PolicyName = None,
    register: Annotated[
        str | None, typer.Option(metavar="NAME", help="Put it in MLflow's registry instead.")
    ] = None,
    out: options.OutFile = None,
    best: options.Best = False,
    tracking_uri: options.TrackingUri = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Write the policy as ONNX, with its normalizer and action scaling inside."""
    from dist_pg.commands.export import export

    output.report(
        lambda: export(
            run, policy=policy, out=out, best=best, register=register, tracking_uri=tracking_uri
        ),
        as_json=as_json,
    )
