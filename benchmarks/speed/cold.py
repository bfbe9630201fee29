"""A first run in a fresh container, where nothing is compiled yet and nothing can be cached."""

import compileall
import os
import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.datasets import SAMPLES
from benchmarks.markdown import duration, print_row, start_table, times
from benchmarks.speed.child import PACKAGES, Cost, middle, run_forget
from benchmarks.workspace import Workspace

_METHOD = (
    "`forget` on the samples; medians of three. A cold run uses a read-only copy of the packages, with "
    "bytecode as an installer leaves it, no compiled kernels and no home folder to write to."
)


def run(workspace: Workspace) -> None:
    if workspace.prepare:
        return
    start_table("First run", _METHOD, "Model", "Given", "Warm", "Cold", "Cold / warm")
    for model in workspace.chosen(["model.onnx", "model.tl"]):
        for given, retain in ("retained rows", Path("retain.csv")), ("forget rows alone", None):
            measure = partial(_measure, Path(model), Path("forget.csv"), retain)
            warm, cold = workspace.ours(workspace.cache / f"cold {model} {given}", measure)
            print_row(
                model,
                given,
                duration(warm.seconds),
                duration(cold.seconds),
                times(cold.seconds / warm.seconds),
            )


def _measure(*files: Path | None) -> tuple[Cost, Cost]:
    _, *warm = (run_forget(*files, cwd=SAMPLES) for _ in range(4))
    with TemporaryDirectory() as name:
        _install(folder := Path(name))
        # Root can write to a read-only folder, so Numba is also left with no place for a cache.
        nowhere = {
            "HOME": name,
            "NUMBA_CACHE_DIR": "",
            "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        }
        cold = [run_forget(*files, cwd=folder, env=os.environ | nowhere) for _ in range(3)]
        if any(folder.rglob("*.nbi")):
            raise SystemExit("The read-only copy was written to, so the later runs were not cold.")
    return middle(warm), middle(cold)


def _install(folder: Path) -> None:
    """Fill the folder in which `python -m` will look first."""
    shutil.copytree(SAMPLES, folder, dirs_exist_ok=True)
    for package in PACKAGES:
        copy = shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns("__pycache__"))
        compileall.compile_dir(copy, quiet=1)
    for path in folder, *folder.rglob("*"):
        path.chmod(0o555 if path.is_dir() else 0o444)
