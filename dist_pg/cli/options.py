"""The arguments and options that several commands share."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from dist_pg.errors import InputError


def _text(flag: str, metavar: str, help: str) -> Any:
    """Settings' flags are text, so that they are checked by the same rules as a config file."""
    return typer.Option(flag, metavar=metavar, help=help)


Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="A Gymnasium id, module:EnvId or a YAML config.")
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or its MLflow run id.")]
Steps = Annotated[str | None, _text("--steps", "N", "Environment steps in all, such as 1M.")]
Workers = Annotated[
    str | None, _text("--workers", "N", "Rollout workers, or auto; 0 needs no Ray.")
]
Seed = Annotated[str | None, _text("--seed", "N", "The random seed.")]
Estimator = Annotated[str | None, _text("--estimator", "NAME", "The gradient estimator.")]
Update = Annotated[str | None, _text("--update", "NAME", "The update rule.")]
Device = Annotated[str | None, _text("--device", "auto|cpu|cuda", "The learner's device.")]
Out = Annotated[str | None, _text("--out", "DIR", "The run's folder; by default in runs/.")]
TrackingUri = Annotated[
    str | None,
    _text(
        "--tracking-uri",
        "URI",
        "An MLflow server or database, or none; by default MLFLOW_TRACKING_URI, "
        "else runs/mlflow.db.",
    ),
]
Set = Annotated[list[str] | None, _text("--set", "KEY=VALUE", "Any setting; may be repeated.")]
Address = Annotated[
    str | None,
    _text("--address", "URL", "A Ray cluster's dashboard, such as http://localhost:8265."),
]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once the job has its run id.")]
OutFile = Annotated[str | None, _text("--out", "FILE", "By default in the run's folder.")]
Best = Annotated[bool, typer.Option("--best", help="The best policy in evaluation, not the last.")]
Episodes = Annotated[int, typer.Option("--episodes", min=1, metavar="N", help="Episodes to play.")]
PlainSeed = Annotated[
    int, typer.Option("--seed", min=0, max=2**63 - 1, metavar="N", help="The random seed.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


class ListsSettings(TyperCommand):
    """A command whose help ends with every setting. Other help need not wait for the import."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from dist_pg.config import describe

        with formatter.section("Settings, for --set and config files"):
            formatter.write_dl([(f"{name}={default}", text) for name, default, text in describe()])


def settings(assignments: list[str] | None = None, **flags: str | None) -> dict[str, Any]:
    from dist_pg import presets

    given = presets.parse_assignments(assignments or [])
    for name, value in flags.items():
        if value is None:
            continue
        if name in given:
            raise InputError(f"The setting '{name}' is given twice, by --{name} and by --set.")
        given[name] = value
    return given
