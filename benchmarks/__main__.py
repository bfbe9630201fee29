"""Print the benchmarks' tables as Markdown. A run that is stopped resumes from its cache."""

import argparse
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from benchmarks.workspace import Workspace

BENCHMARKS = {
    "quality": "forgetting on the paper's grid, against retraining and the libraries' own refits",
    "grid": "the default method on many recipes, at each level of data",
    "constants": "fit the method's constants on half of that grid, and ablate each on the other",
    "leaks": "what someone who holds the edited file can read from it",
    "requests": "a year of weekly requests",
    "rehearsal": "false alarms and misses of the verdict on a small request",
    "speed": "time and memory, against retraining",
}
SPEED_PARTS = ("process", "warm", "cold", "threads", "scale", "interfaces", "features", "tricks", "surrogate")
_OWN_OPTIONS = ("plot", "parts", "half", "names", "rounds", "trials")


def parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add("--data", type=Path, required=True, help="folder of the public tables, such as adult.csv.gz")
    add("--cache", type=Path, required=True, help="folder for models, retrains and results")
    add("--only", nargs="+", default=[], metavar="TEXT", help="run the cases whose names hold any TEXT")
    add("--redo", nargs="*", metavar="TEXT", help="measure our methods again: all, or those named by a TEXT")
    add("--prepare", action="store_true", help="train and cache the models and baselines, and stop")
    add("--rows", type=int, help="cut every table to this many rows; `scale` otherwise has ten million")
    add("--seed", type=int, default=0)

    top = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    choices = top.add_subparsers(dest="benchmark", required=True)
    each = {name: choices.add_parser(name, parents=[shared], help=text) for name, text in BENCHMARKS.items()}
    each["quality"].add_argument("--plot", type=Path, metavar="PNG", help="draw the grid here")
    each["grid"].add_argument("--half", choices=("evaluation", "tuning"), default="evaluation")
    each["constants"].add_argument("--names", nargs="+", default=[], help="only these constants")
    each["constants"].add_argument("--rounds", type=int, default=1, help="of fitting; 0 only ablates")
    each["rehearsal"].add_argument("--trials", type=int, default=50, help="for each model")
    each["speed"].add_argument("--parts", nargs="+", choices=SPEED_PARTS, default=SPEED_PARTS)
    return top


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(parser().parse_args(arguments))
    benchmark = import_module(f"benchmarks.{options.pop('benchmark')}")
    own = {name: options.pop(name) for name in _OWN_OPTIONS if name in options}
    benchmark.run(Workspace(**options | {"cache": options["cache"].resolve()}), **own)


if __name__ == "__main__":
    main()
