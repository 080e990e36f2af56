"""The `dist-pg` command. Each command imports what it needs only when it runs."""

import gc
import sys
import traceback
from collections.abc import Callable
from typing import Annotated

import typer

from dist_pg.cli import experiments, live_runs, options, recorded_data, trained_policy, training
from dist_pg.distributed import job_secrets
from dist_pg.errors import InputError, TrainingError, is_from_user_code
from dist_pg.process import interrupts, secret_values
from dist_pg.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"dist-pg {__version__}")
        raise typer.Exit


@app.callback()
def _for_every_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Distributed policy gradients from stale, reused batches."""


app.command(cls=options.ListsSettings)(training.train)
_COMMANDS: list[Callable[..., None]] = [
    training.config,
    training.resume,
    training.check,
    training.submit,
    live_runs.status,
    live_runs.logs,
    live_runs.scale,
    live_runs.stop,
    trained_policy.evaluate,
    trained_policy.record,
    trained_policy.play,
    trained_policy.export,
    experiments.ui,
    experiments.sweep,
    experiments.compare,
    experiments.study,
    recorded_data.collect,
    recorded_data.imitate,
    recorded_data.ope,
]
for command in _COMMANDS:
    app.command()(command)


def main() -> None:
    interrupts.exit_after_a_second_ctrl_c()
    try:
        run()
    finally:
        gc.freeze()  # or the exit would search all of torch and MLflow for garbage


def run() -> None:
    """Exit status: 0 done, 2 bad input, 1 anything else."""
    # With the default of 700, a fifth of importing torch and MLflow is spent collecting nothing.
    gc.set_threshold(50_000)
    try:
        job_secrets.receive()
        with interrupts.raising():
            app(prog_name="dist-pg")
    except (InputError, TrainingError, OSError) as error:
        if is_from_user_code(error):
            _print_error("".join(traceback.format_exception(error)))
        _print_error(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception:
        _print_error(traceback.format_exc())
        sys.exit(1)


def _print_error(text: str) -> None:
    print(secret_values.hidden(text).rstrip(), file=sys.stderr)
