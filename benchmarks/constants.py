"""Fits the method's constants on the grid's tuning half, and ablates each on its evaluation half."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

import numpy as np

from benchmarks.grid.bars import LEVELS
from benchmarks.grid.cases import Half, cases
from benchmarks.grid.trial import Trial
from benchmarks.markdown import print_row, start_table
from benchmarks.workspace import Workspace
from future_onnx.unlearn import constants

_STEP = 1.4
_WORTH_A_CHANGE = 0.02  # of the loss, which chance moves by about as much
ALL, HOLDOUT, TENTH, NONE = LEVELS


@dataclass(frozen=True)
class Role:
    """Where a constant matters, and the value at which it has no effect."""

    recipes: str  # "forest", "booster", or what the recipes' names hold
    levels: tuple[str, ...]
    off: float | str  # a number, or the constant that would serve in its place
    is_edit: bool = False  # Otherwise the estimate is judged alone, which is quicker.


# The grid's requests are large, and it does not read files. So it cannot judge the constants for a few rows
# (RATE_FROM_ANCHORS, CLASS_DISPERSION, NOISE_TO_SIGNAL, NEARBY_WEIGHT, two error weights, two varieties),
# or those that keep a file natural (VISIBLE_CHANGE, THRESHOLD_WEIGHT, LAST_SPLIT_SHARE).
ROLES = {
    "CANDIDATE_POWER": Role("booster", (ALL,), 0.15),
    "BOOSTER_GAIN": Role("booster", (ALL,), 1),
    "BLIND_GAIN": Role("booster", (NONE,), 1),
    "LATE_STRENGTH": Role("booster", (TENTH,), 2),
    "COUNTED_DOUBT": Role("booster", (ALL,), 0),
    "GUESSED_DOUBT": Role("booster", (TENTH,), "COUNTED_DOUBT"),
    "LATE_DOUBT": Role("booster", (ALL,), 0),
    "SIGNAL_AGE": Role("booster", (ALL,), 0),
    "SIGNAL_DOUBT": Role("booster", (ALL,), 0),
    "HOLDOUT_NOISE_POWER": Role("booster", (HOLDOUT,), 1),
    "FOREST_GAIN": Role("forest", (TENTH,), 1),
    "LIMITED_GAIN": Role("forest", (TENTH,), 1),
    "RANDOM_CUT_GAIN": Role("extra", (TENTH, NONE), "FOREST_GAIN"),
    "RANDOM_CUT_SEARCH": Role("extra", (TENTH, NONE), 0),
    "FOREST_NOISE_Z2": Role("forest", (TENTH,), 1e6),
    "FOREST_MEDIAN_Z2": Role("forest", (TENTH,), 1),
    "DRAWN_SHARE": Role("drawn", (TENTH, NONE), 1),
    "SHAPE_WORTH": Role("forest", (TENTH,), 1e3),
    "MADE_UP_WORTH": Role("booster", (NONE,), 0),
    "CROSS_WORTH": Role("forest", (TENTH,), 0),
    "LEAF_WEIGHT": Role("booster", (TENTH,), 1, is_edit=True),
    "LEAF_RIDGE": Role("booster", (TENTH,), 1e-3, is_edit=True),
    "REGRESSOR_AIM": Role("booster", (TENTH,), 1, is_edit=True),
    "BLIND_AIM": Role("booster", (NONE,), 1, is_edit=True),
    "STRANGERS_SHARE": Role("booster", (TENTH,), 0, is_edit=True),
    "PURE_WEIGHT": Role("forest", (TENTH,), "MIXED_WEIGHT", is_edit=True),
    "MIXED_WEIGHT": Role("forest", (TENTH,), "PURE_WEIGHT", is_edit=True),
    "MOST_STEP_COST": Role("forest", (TENTH,), 1e9, is_edit=True),
    "MOST_SHARED": Role("forest", (TENTH,), 0, is_edit=True),
}


def run(workspace: Workspace, names: Sequence[str] = (), rounds: int = 1) -> None:
    @cache
    def trials(half: Half, recipes: str, level: str) -> list[Trial]:
        kinds = {"forest": lambda case: case.is_forest, "booster": lambda case: not case.is_forest}
        chosen = list(filter(kinds.get(recipes, lambda case: recipes in case.recipe), cases(workspace, half)))
        return [Trial(case, LEVELS[level]) for case in chosen]

    @cache
    def measure(half: Half, recipes: str, level: str, is_edit: bool, values: tuple) -> list[float]:
        with patch.multiple(constants, **dict(values)):
            return [trial.loss(is_edited=is_edit) for trial in trials(half, recipes, level)]

    def loss(half: Half, name: str, values: dict[str, float]) -> float:
        role, frozen = ROLES[name], tuple(values.items())
        return float(
            np.mean([measure(half, role.recipes, level, role.is_edit, frozen) for level in role.levels])
        )

    shipped = {name: value for name, value in vars(constants).items() if name.isupper()}
    fitted, names = dict(shipped), names or list(ROLES)
    for name in [*names] * rounds:
        now, *others = (
            fitted | {name: float(f"{fitted[name] * step:.2g}")} for step in (1, _STEP, 1 / _STEP)
        )
        best = min(others, key=lambda values, name=name: loss("tuning", name, values))
        if loss("tuning", name, best) < (1 - _WORTH_A_CHANGE) * loss("tuning", name, now):
            fitted = best

    method = "The loss is the mean over runs of the sum of log(1 + (figure / bar)²), on the evaluation half."
    start_table(
        "Constants", method, "Constant", "Value", "Fitted again", "Ablated to", "Loss", "Loss ablated"
    )
    for name in names:
        off = shipped.get(ROLES[name].off, ROLES[name].off)
        losses = (loss("evaluation", name, values) for values in (shipped, shipped | {name: off}))
        print_row(name, *(f"{value:.3g}" for value in (shipped[name], fitted[name], off)), *losses)
