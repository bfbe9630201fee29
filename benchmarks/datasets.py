"""Tables of numbers, whose last column is `label`: public ones, the samples, and made-up awkward ones."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

SAMPLES = Path(__file__).resolve().parent.parent / "samples"

# The paper's 43 attributes of Diabetes leave these out.
_UNUSED = ("encounter_id", "patient_nbr", "weight", "diag_1", "diag_2", "diag_3")
_MADE_UP = {  # rows, features, classes
    "wide": (2_000, 5_000, 2),
    "narrow": (4_000, 10, 2),
    "3-classes": (25_000, 20, 3),
    "30-classes": (25_000, 20, 30),
}


@cache
def load_table(name: str, folder: Path, seed: int, most_rows: int | None) -> pl.DataFrame:
    """Return the rows in random order."""
    random = np.random.default_rng(seed)
    if name in _MADE_UP:
        table = make_table(*_MADE_UP[name], random)
    elif name == "categories":
        table = _categories(random)
    elif name == "samples":
        table = pl.concat(pl.read_csv(SAMPLES / f"{part}.csv") for part in ("forget", "retain", "holdout"))
    else:
        table = _read_public(folder / f"{name}.csv.gz")
    return table[random.permutation(len(table))[:most_rows]]


def arrays(table: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return (rows, features) float32 and (rows,) labels."""
    return table.drop("label").cast(pl.Float32).to_numpy(order="c"), table["label"].to_numpy()


def make_table(n_rows: int, n_features: int, n_classes: int, random: np.random.Generator) -> pl.DataFrame:
    """Return normal features, and classes that cut a noisy function of the first ten into slices."""
    x = random.standard_normal((n_features, n_rows), np.float32)
    signal = x[:8].sum(axis=0) / 3 + x[8] * x[9] / 2 + random.standard_normal(n_rows) / 2
    labels = np.digitize(signal, np.linspace(-2, 2, n_classes + 1)[1:-1])
    return pl.DataFrame({f"x{i}": column for i, column in enumerate(x)} | {"label": labels})


def _categories(random: np.random.Generator) -> pl.DataFrame:
    codes, effects = random.integers(300, size=(4, 25_000)), random.standard_normal((4, 300))
    signal = np.take_along_axis(effects, codes, axis=1).sum(axis=0) + random.standard_normal(codes.shape[1])
    return pl.DataFrame({f"x{i}": column for i, column in enumerate(codes)} | {"label": (signal > 0) * 1})


def _read_public(path: Path) -> pl.DataFrame:
    if not path.is_file():
        raise SystemExit(f"{path} is missing. --data names a folder of tables with a column called label.")
    table = pl.read_csv(path, infer_schema_length=None).drop(_UNUSED, strict=False)
    return table.with_columns(pl.col(pl.String).rank("dense").cast(pl.Int64) - 1).fill_null(-1)
