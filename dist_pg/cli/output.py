"""Standard output carries the result and nothing else."""

import dataclasses
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer


def report(work: Callable[[], Any], *, as_json: bool) -> None:
    """Print the dataclass that `work` returns; a run that ends early still prints its own."""
    try:
        with stdout_to_stderr():
            result = work()
    except BaseException as error:
        if hasattr(error, "result"):
            show(dataclasses.asdict(error.result), as_json=as_json)
        if isinstance(error, KeyboardInterrupt):
            print("Stopped.", file=sys.stderr)
            raise typer.Exit(1) from None
        raise
    show(dataclasses.asdict(result), as_json=as_json)


def show(fields: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(_finite(fields), allow_nan=False))
        return
    width = max(map(len, fields))
    for name, value in fields.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            table(value, tuple(key for key in value[0] if key != "error"))
            continue
        for item in value or [None] if isinstance(value, list) else [value]:
            print(f"{name:<{width}}  {_text(item)}")


def table(rows: list[dict[str, Any]], columns: tuple[str, ...]) -> None:
    lines = [columns, *([_text(row[name]) for name in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "  ".join(f"{name} {_text(item)}" for name, item in value.items())
    return f"{value:.6g}" if isinstance(value, float) else "-" if value is None else str(value)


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
