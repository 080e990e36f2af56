"""`train`, `config` and `resume`."""

from dist_pg.cli import options, output


def train(
    target: options.Target,
    steps: options.Steps = None,
    workers: options.Workers = None,
    seed: options.Seed = None,
    estimator: options.Estimator = None,
    update: options.Update = None,
    device: options.Device = None,
    out: options.Out = None,
    tracking_uri: options.TrackingUri = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Train a policy. Ctrl-C saves and exits."""
    from dist_pg.launch import training

    flags = {"steps": steps, "workers": workers, "seed": seed, "device": device}
    settings = options.settings(assignments, estimator=estimator, update=update, **flags)
    output.report(
        lambda: training.start(target, settings, out=out, tracking_uri=tracking_uri),
        as_json=as_json,
    )


def config(
    target: options.Target,
    steps: options.Steps = None,
    workers: options.Workers = None,
    seed: options.Seed = None,
    estimator: options.Estimator = None,
    update: options.Update = None,
    device: options.Device = None,
    out: options.Out = None,
    tracking_uri: options.TrackingUri = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Print the settings that train would use, as a config file."""
    from dist_pg import yaml_text
    from dist_pg.launch.settings import resolve

    flags = {"steps": steps, "workers": workers, "seed": seed, "device": device}
    settings = options.settings(assignments, estimator=estimator, update=update, **flags)
    with output.stdout_to_stderr():
        resolved = resolve(target, settings)[0].resolved()
    if as_json:
        output.show(resolved, as_json=True)
    else:
        print(yaml_text.dump(resolved), end="")


def resume(
    run: options.Run,
    steps: options.Steps = None,
    workers: options.Workers = None,
    device: options.Device = None,
    tracking_uri: options.TrackingUri = None,
    as_json: options.Json = False,
) -> None:
    """Go on from the newest checkpoint, in the same MLflow run. --steps is the new total."""
    from dist_pg.launch import training

    settings = options.settings(steps=steps, workers=workers, device=device)
    output.report(
        lambda: training.resume(run, settings, tracking_uri=tracking_uri), as_json=as_json
    )
