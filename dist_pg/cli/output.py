"""Standard output carries the result and nothing else."""

import dataclasses
import json
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import typer

from dist_pg.errors import exits_as_failures

_ONLY_IN_JSON = "error", "settings"  # too long for a table


def report(work: Callable[[], Any], *, as_json: bool) -> None:
    """Print the dataclass that `work` returns; a run that ends early still prints its own."""
    try:
        with stdout_to_stderr(), exits_as_failures():
            result = work()
    except BaseException as error:
        if hasattr(error, "result"):
            with suppress(OSError):  # The terminal may be what has gone.
                show(dataclasses.asdict(error.result), as_json=as_json)
        if isinstance(error, KeyboardInterrupt):
            with suppress(OSError):
                print("Stopped.", file=sys.stderr)
            raise typer.Exit(1) from None
        raise
    show(dataclasses.asdict(result), as_json=as_json)


def show(fields: dict[str, Any], *, as_json: bool) -> None:
    """As text, a list of dicts becomes a table, and any other list gets a line for each item."""
    if as_json:
        print(json.dumps(_finite(fields), allow_nan=False))
        return
    lines, tables = [], []
    for name, value in fields.items():
        if not isinstance(value, list):
            lines.append([name, value])
        elif value and isinstance(value[0], dict):
            tables.append(value)
        else:
            lines += [[name, item] for item in value or [None]]
    _print_columns(lines)
    for rows in tables:
        table(rows, [name for name in rows[0] if name not in _ONLY_IN_JSON])


def table(rows: list[dict[str, Any]], columns: Sequence[str]) -> None:
    _print_columns([columns, *([row[name] for name in columns] for row in rows)])


def _print_columns(lines: Sequence[Sequence[Any]]) -> None:
    from tabulate import tabulate

    texts = [[_text(cell) for cell in line] for line in lines]
    print(tabulate(texts, tablefmt="plain", disable_numparse=True))


def _text(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, tuple):
        return " to ".join(map(_text, value))
    if isinstance(value, dict):
        return "  ".join(f"{name} {_text(item)}" for name, item in value.items())
    return f"{value:.6g}" if isinstance(value, float) else str(value)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """By descriptor too, because an environment may print from C."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def _finite(value: Any) -> Any:
    """JSON has no infinity; settings read the text "inf" back as one."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
