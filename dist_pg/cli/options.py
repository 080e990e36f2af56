"""The arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from dist_pg.errors import InputError


def _text(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help)


Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="A Gymnasium id, module:EnvId or a YAML config.")
]
Run = Annotated[
    str,
    typer.Argument(
        metavar="RUN", help="A run's folder, its MLflow run id, or models:/NAME/VERSION."
    ),
]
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
Address = Annotated[
    str | None,
    _text("--address", "URL", "A Ray cluster's dashboard, such as http://localhost:8265."),
]
EnvKwargs = Annotated[
    list[str] | None,
    _text("--set", "env_kwargs.NAME=VALUE", "Another argument for the environment than the run's."),
]
PolicyName = Annotated[str | None, _text("--policy", "NAME", "One of the run's several policies.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once the job has its run id.")]
OutFile = Annotated[str | None, _text("--out", "FILE", "By default in the run's folder.")]
Best = Annotated[bool, typer.Option("--best", help="The best policy in evaluation, not the last.")]
Episodes = Annotated[int, typer.Option("--episodes", min=1, metavar="N", help="Episodes to play.")]
Seed = Annotated[
    int, typer.Option("--seed", min=0, max=2**63 - 1, metavar="N", help="The random seed.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def _grant_trust(context: typer.Context, is_granted: bool) -> None:
    if is_granted:
        from dist_pg.planning import trust

        context.with_resource(trust.granted(True))


Trust = Annotated[
    bool,
    typer.Option(
        "--trust", callback=_grant_trust, help="Run whatever code someone else's file names."
    ),
]


class ListsSettings(TyperCommand):
    """A command whose help ends with every setting. Other help need not wait for the import."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from dist_pg.config.reference import rows_by_heading

        for heading, rows in rows_by_heading().items():
            with formatter.section(heading):
                formatter.write_dl([(f"{row.name}={row.default}", row.text) for row in rows])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A setting that is typed as a flag is answered with the way to give it."""
        from dist_pg.config import Config
        from dist_pg.config.other_trainers import answer_to

        own = {flag for each in self.get_params(ctx) for flag in each.opts}
        for flag in (argument.partition("=")[0] for argument in args):
            if flag.startswith("--") and flag not in own:
                name = flag.removeprefix("--").replace("-", "_")
                if (hint := answer_to(name)) or name in Config.settings():
                    raise InputError(f"No option {flag}.{hint} Give a setting as --set KEY=VALUE.")
        return super().parse_args(ctx, args)


# The settings that have a flag of their own. Its value is text, so that it is checked by the same
# rules as a config file's.
_SETTING_FLAGS = {
    "steps": _text("--steps", "N", "Environment steps in all, such as 1M."),
    "workers": _text("--workers", "N", "Rollout workers, or auto; 0 needs no Ray."),
    "seed": _text("--seed", "N", "The random seed."),
    "estimator": _text("--estimator", "NAME", "The gradient estimator."),
    "update": _text("--update", "NAME", "The update rule."),
    "device": _text("--device", "auto|cpu|cuda", "The learner's device."),
}
_SET = Annotated[list[str] | None, _text("--set", "KEY=VALUE", "Any setting; may be repeated.")]
ALL_SETTING_FLAGS = tuple(_SETTING_FLAGS)

Command = Callable[..., None]


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Give a command `--set` and these settings' flags. It gets them as one dict, `settings`."""
    types = {name: Annotated[str | None, _SETTING_FLAGS[name]] for name in names}
    flags = [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=annotation)
        for name, annotation in (types | {"assignments": _SET}).items()
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(assignments: list[str] | None, **arguments: Any) -> None:
            by_flag = {name: arguments.pop(name) for name in names}
            command(settings=_settings(assignments, by_flag), **arguments)

        parameters = []
        for parameter in inspect.signature(command).parameters.values():
            parameters += flags if parameter.name == "settings" else [parameter]
        # Typer reads a command's flags from these two.
        vars(with_flags)["__signature__"] = inspect.Signature(parameters)
        with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_flags

    return decorate


def env_kwargs(assignments: list[str] | None) -> dict[str, Any]:
    from dist_pg.config.layers import nested

    given = nested(parse(assignments))
    kwargs = given.pop("env_kwargs", {})
    if given:
        raise InputError(f"Here --set takes env_kwargs.NAME=VALUE, not '{next(iter(given))}'.")
    return kwargs


def parse(assignments: list[str] | None) -> dict[str, Any]:
    from dist_pg.planning.asking import parse_assignments

    return parse_assignments(assignments or [])


def _settings(assignments: list[str] | None, by_flag: dict[str, str | None]) -> dict[str, Any]:
    given = parse(assignments)
    for name, value in by_flag.items():
        if value is None:
            continue
        if name in given:
            raise InputError(f"The setting '{name}' is given twice, by --{name} and by --set.")
        given[name] = value
    return given
