"""How a command ends when it cannot run: one line on stderr, a stable code for `--json`, and status 2."""

import signal
import sys
from contextlib import suppress
from typing import Any

import click

from future_onnx.cli.display import say, show_json
from future_onnx.errors import OutputError, describe

COULD_NOT_RUN = 2


class Terminated(BaseException):
    """SIGTERM, raised so that the stack unwinds and unfinished output is removed."""


class Program(click.Group):
    """A group whose commands all fail in the same way. Status 1 is left to mean a failed gate."""

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, SystemExit):
            raise
        except BaseException as error:  # A panic in compiled code is no Exception.
            code, message, status = _explain(error)
        with suppress(OutputError):  # The failure may be that nothing can be printed.
            say(f"Error: {message}", err=True, fg="red")
            if as_json:
                show_json({"status": "error", "error": {"code": code, "message": message}})
        sys.exit(status)


def _explain(error: BaseException) -> tuple[str, str, int]:
    """Return the code, the message and the exit status."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted", "Interrupted.", 128 + signal.SIGINT
    if isinstance(error, Terminated):
        return "interrupted", "Terminated.", 128 + signal.SIGTERM
    if isinstance(error, click.UsageError):
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        message = error.format_message()
        if message.startswith("Got unexpected extra"):  # Click would quote them, and they may be ids.
            message = "Too many arguments. Rows and ids are given as files, after a flag such as --forget."
        return "bad_usage", message + hint, COULD_NOT_RUN
    return *describe(error), COULD_NOT_RUN
