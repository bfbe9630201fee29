"""Options that several commands share.

An option that is left out arrives as None, and `given` drops it, so that defaults live in the library alone.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)
ROWS: dict[str, Any] = {"metavar": "ROWS"}  # Kept as text, since "-" is standard input.


def together(*options: Decorator) -> Decorator:
    """Return one decorator that adds all of `options`, in order."""

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that the user typed."""
    return {name: value for name, value in values.items() if value is not None}


def _names(context: click.Context, option: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...] | None:
    return tuple(name.strip() for names in lists for name in names.split(",")) or None


def _limit_pools(context: click.Context, option: click.Parameter, threads: int | None) -> int | None:
    # These libraries size their pools on import, which has not happened yet.
    if threads:
        for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"):
            os.environ[variable] = str(threads)
    return threads


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result, or the error, as JSON.")
force = click.option("--force", is_flag=True, help="Replace output files that exist.")
threads = click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", callback=_limit_pools,
    help="Most threads to use.  [default: every core]",
)  # fmt: skip
seed = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="The same seed gives the same result.  [default: 0]"
)
binding = together(
    click.option("--label", metavar="COLUMN", help="Label column.  [default: label, target, y, or the one left over]"),
    click.option(
        "--features", metavar="A,B,...", multiple=True, callback=_names,
        help="The model's columns in its order, if the model names none.",
    ),
    click.option("--ignore", metavar="A,B,...", multiple=True, callback=_names, help="Columns that are not features."),
    click.option("--id-column", metavar="COLUMN", help="Column of ids, which is never a feature."),
    click.option("--allow-misfit", is_flag=True, default=None, help="Go on though the rows do not seem to fit the model."),
)  # fmt: skip
