"""The command line: it parses, calls one job and prints. Jobs are imported late, to keep `--help` instant."""

import gc
import os
import signal
import sys
from contextlib import suppress
from io import TextIOWrapper
from typing import NoReturn

import click

from future_onnx.cli import audit, convert, fleet, forget, inspect, predict, verify
from future_onnx.cli.failures import Program, Terminated
from future_onnx.cli.heap import reuse_memory


@click.group(
    "future-onnx",
    cls=Program,
    commands=[module.command for module in (forget, verify, audit, inspect, predict, convert, fleet)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit status: 0 done, 1 a gate failed, 2 could not run, 3 no firm verdict under --strict.",
)
@click.version_option(package_name="future-onnx")
def program() -> None:
    """Make an ONNX, Treelite, XGBoost or LightGBM tree ensemble forget training rows."""


def main() -> NoReturn:
    """Run the program in a process of its own."""
    signal.signal(signal.SIGTERM, _terminate)
    reuse_memory()
    gc.set_threshold(2_000_000)  # Imports allocate many objects and free none.
    if isinstance(sys.stdout, TextIOWrapper):  # A name that the locale cannot spell must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = 0
    try:
        program(prog_name="future-onnx")
    except SystemExit as stop:
        status = int(stop.code or 0)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    # Every file is closed and every worker joined. Freeing a large model piece by piece would only take time.
    os._exit(status)


def _terminate(*_: object) -> NoReturn:
    raise Terminated
