"""The arguments and options that several commands share."""

from typing import Annotated, Any

import typer

from dist_pg import presets
from dist_pg.config import Config, fields
from dist_pg.errors import InputError


def _setting(name: str, metavar: str) -> Any:
    """Flags are text, so that they are checked by the same rules as a config file."""
    return typer.Option(f"--{name}", metavar=metavar, help=Config.model_fields[name].description)


Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="A Gymnasium id, module:EnvId or a YAML config.")
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or its MLflow run id.")]
Steps = Annotated[str | None, _setting("steps", "N")]
Workers = Annotated[str | None, _setting("workers", "N")]
Seed = Annotated[str | None, _setting("seed", "N")]
Estimator = Annotated[str | None, _setting("estimator", "NAME")]
Update = Annotated[str | None, _setting("update", "NAME")]
Device = Annotated[str | None, _setting("device", "auto|cpu|cuda")]
Out = Annotated[
    str | None,
    typer.Option("--out", metavar="DIR", help="The run's folder; by default a new one in runs/."),
]
TrackingUri = Annotated[
    str | None,
    typer.Option(
        "--tracking-uri",
        metavar="URI",
        help="An MLflow server or database, or none; by default MLFLOW_TRACKING_URI, "
        "else runs/mlflow.db.",
    ),
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any setting; may be repeated."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def settings(assignments: list[str] | None = None, **flags: str | None) -> dict[str, Any]:
    given = presets.parse_assignments(assignments or [])
    for name, value in flags.items():
        if value is None:
            continue
        if name in given:
            raise InputError(f"The setting '{name}' is given twice, by --{name} and by --set.")
        given[name] = value
    return given


def settings_help() -> str:
    """Every setting, with its default and its description."""
    entries = [
        f"{name}{'' if field.is_required() else f' = {field.default}'}: {field.description}"
        for name, field in fields()
    ]
    return "\b\nSettings, for --set and config files:\n" + "\n".join(entries)
