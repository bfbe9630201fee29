"""Many recipes on real and made-up tables, in two halves: one to fit constants on, and one to report."""

from dataclasses import replace
from typing import Literal

from benchmarks.case import Case
from benchmarks.workspace import Workspace

Half = Literal["tuning", "evaluation"]

_ROWS, _FRACTION = 12_000, 0.08
_SEEDS = {"tuning": 100, "evaluation": 200}
_BOOSTERS = "xgboost xgboost-slow xgboost-deep lightgbm-100 lightgbm lightgbm-bagged catboost gbdt hist"
_SHORT = "xgboost-20 xgboost-50"
_FORESTS = "forest-light forest-shallow forest-leaf5 forest-drawn30 extra"
_WEIGHTED = "lightgbm-balanced xgboost-weighted forest-balanced"
_ROBUST = "lightgbm-l1 lightgbm-quantile gbdt-huber xgboost-l1 gbdt-l1"
_LOG_LINK = "lightgbm-poisson lightgbm-tweedie xgboost-tweedie"
_GRID = {
    "adult": f"{_BOOSTERS} {_FORESTS} {_WEIGHTED} extra-grown {_SHORT}",
    "diabetes": f"{_BOOSTERS} {_FORESTS}",
    "2-classes": f"{_BOOSTERS} {_FORESTS} {_SHORT}",
    "letter": "xgboost-20 forest12 forest-30 extra lightgbm-30 xgboost-50",
    "5-classes": "xgboost lightgbm-100 xgboost-slow catboost forest-light forest-shallow",
    "california": f"{_BOOSTERS} {_ROBUST} {_LOG_LINK} lightgbm-gamma forest-light forest-shallow extra "
    f"extra-grown {_SHORT}",
    "smooth": f"{_BOOSTERS} {_ROBUST} forest-light forest-shallow forest-drawn30 lightgbm-huber",
    "skewed": "lightgbm-gamma lightgbm-tweedie lightgbm-l1 xgboost-slow",
    "claims": f"{_LOG_LINK} forest-light",
}


def cases(workspace: Workspace, half: Half) -> list[Case]:
    """A table's recipes go to the halves in turn, so no pair is in both. Their rows are drawn apart too."""
    space = replace(workspace, seed=workspace.seed + _SEEDS[half], rows=workspace.rows or _ROWS)
    found = []
    for number, (table, recipes) in enumerate(_GRID.items()):
        for recipe in recipes.split()[(number + (half == "evaluation")) % 2 :: 2]:
            found.append(
                Case(
                    space,
                    table,
                    recipe,
                    _FRACTION,
                    suffix=_suffix(table, recipe, number + recipes.split().index(recipe) // 2),
                )
            )
    return workspace.chosen(found)


def _suffix(table: str, recipe: str, number: int) -> str:
    """Take every third model as a checkpoint, and those that only one format can hold in that format."""
    if recipe == "catboost":
        return "onnx"
    needs_checkpoint = recipe in ("hist", "lightgbm-huber") or table == "letter"
    return "tl" if needs_checkpoint or number % 3 == 2 else "onnx"
