"""Seeded rows, noisy enough that a flexible model has to memorise."""

import numpy as np

COLUMNS = ("age", "balance", "usage", "orders", "region")
REGION = COLUMNS.index("region")
REGIONS = np.array(["north", "south", "east", "west", "coast", "hills", "None"], object)
CLASS_NAMES = np.array(["basic", "plus", "premium"], object)


def make_rows(task, n_rows, seed=0, missing=False):
    """Return (rows, 5) features of different ranges, all exact in float32, and (rows,) labels.

    Labels are integers for "binary" and "multiclass", and positive floats for "regression". The last
    feature is a category code. With `missing`, an eighth of `balance` and of `usage` is NaN.
    """
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 90, n_rows)
    balance = rng.normal(2000, 1500, n_rows)
    usage = rng.beta(2, 2, n_rows)
    orders = rng.poisson(3, n_rows)
    region = rng.integers(0, len(REGIONS), n_rows)
    signal = (balance - 2000) / 1500 + (age - 54) / 5 * (usage - 0.3) / 2 + 0.25 * orders
    signal += 1.4 * (region % 3 == 1) + rng.normal(0, 0.7, n_rows)
    rows = np.column_stack([age, balance, usage, orders, region]).astype(np.float32).astype(np.float64)
    if missing:
        rows[:, 1:3][rng.random((n_rows, 2)) < 1 / 8] = np.nan
    if task == "regression":
        return rows, np.maximum(signal + 7, 0.1)
    return rows, np.digitize(signal, {"binary": [1.5], "multiclass": [0.4, 2.0]}[task])
