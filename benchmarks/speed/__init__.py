"""Time and memory against retraining. Each part is a module with a `run`."""

import compileall
from collections.abc import Sequence
from importlib import import_module

from benchmarks.workspace import Workspace


def run(workspace: Workspace, parts: Sequence[str]) -> None:
    from benchmarks.speed.child import PACKAGES

    for package in PACKAGES:  # An installed copy has its bytecode, and a checkout may not.
        compileall.compile_dir(package, quiet=1)
    for part in parts:
        import_module(f"benchmarks.speed.{part}").run(workspace)
