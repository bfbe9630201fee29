"""Extrapolate a long fit: `python -m benchmarks.speed.first_rounds RECIPE TABLE.parquet ROUNDS`."""

import json
import sys
from time import perf_counter

import polars as pl
from xgboost.callback import TrainingCallback

from benchmarks.datasets import arrays
from benchmarks.recipes import RECIPES, fit


class Laps(TrainingCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def after_iteration(self, *_: object) -> bool:
        self.ends.append(perf_counter())
        return False


if __name__ == "__main__":
    recipe, table, n_rounds = sys.argv[1:]
    rows, laps = arrays(pl.read_parquet(table)), Laps()
    start = perf_counter()
    fit(recipe, *rows, 0, n_estimators=int(n_rounds), callbacks=[laps])
    first, *_, last = laps.ends  # The first round also bins the data.
    per_round = (last - first) / (len(laps.ends) - 1)
    print(json.dumps({"fit": first - start + per_round * (RECIPES[recipe][1]["n_estimators"] - 1)}))
