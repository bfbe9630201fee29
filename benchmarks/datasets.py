"""Tables of numbers, whose last column is `label`: public ones, the samples, and made-up awkward ones."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

SAMPLES = Path(__file__).resolve().parent.parent / "samples"

# The paper's 43 attributes of Diabetes leave these out.
_UNUSED = ("encounter_id", "patient_nbr", "weight", "diag_1", "diag_2", "diag_3")
_MOST_CLASSES = 100
_MADE_UP = {  # rows, features, classes
    "wide": (2_000, 5_000, 2),
    "narrow": (4_000, 10, 2),
    "3-classes": (25_000, 20, 3),
    "5-classes": (12_000, 12, 5),
    "2-classes": (12_000, 15, 2),
    "30-classes": (25_000, 20, 30),
}
_AMOUNTS = {  # how a label is drawn around its signal
    "smooth": lambda signal, random: 10 + signal + random.standard_normal(len(signal)) / 2,
    "skewed": lambda signal, random: random.gamma(3, np.exp(signal / 2)),
    "claims": lambda signal, random: random.gamma(2 * random.poisson(np.exp(signal / 2)), 300),
}


@cache
def load_table(name: str, folder: Path, seed: int, most_rows: int | None) -> pl.DataFrame:
    """Return the rows in random order."""
    random = np.random.default_rng(seed)
    if name in _MADE_UP:
        table = make_table(*_MADE_UP[name], random)
    elif name in _AMOUNTS:
        table = _amounts(name, random)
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


def _amounts(name: str, random: np.random.Generator) -> pl.DataFrame:
    x = random.random((10, 12_000), np.float32)
    signal = 2 * np.sin(np.pi * x[0] * x[1]) + 4 * (x[2] - 0.5) ** 2 + 2 * x[3] + x[4] - 3
    labels = _AMOUNTS[name](signal.astype(float), random)
    return pl.DataFrame({f"x{i}": column for i, column in enumerate(x)} | {"label": labels})


def _categories(random: np.random.Generator) -> pl.DataFrame:
    codes, effects = random.integers(300, size=(4, 25_000)), random.standard_normal((4, 300))
    signal = np.take_along_axis(effects, codes, axis=1).sum(axis=0) + random.standard_normal(codes.shape[1])
    return pl.DataFrame({f"x{i}": column for i, column in enumerate(codes)} | {"label": (signal > 0) * 1})


def _read_public(path: Path) -> pl.DataFrame:
    if not path.is_file():
        raise SystemExit(f"{path} is missing. --data names a folder of tables with a column called label.")
    table = pl.read_csv(path, infer_schema_length=None).drop(_UNUSED, strict=False)
    if table["label"].n_unique() > _MOST_CLASSES:
        table = table.cast({"label": pl.Float64})
    return table.with_columns(pl.col(pl.String).rank("dense").cast(pl.Int64) - 1).fill_null(-1)
