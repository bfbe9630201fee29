"""Time a bare fit on many rows, and export it: `python -m benchmarks.speed.train RECIPE MODEL TABLE...`."""

import json
import sys
from pathlib import Path

import polars as pl

from benchmarks.clock import timed
from benchmarks.datasets import arrays
from benchmarks.recipes import fit
from tests.zoo.trainers import export

if __name__ == "__main__":
    recipe, output, *tables = sys.argv[1:]
    features, labels = arrays(pl.read_parquet(tables))
    fitted, seconds = timed(lambda: fit(recipe, features, labels, 0))
    Path(output).write_bytes(export(fitted, features.shape[1]))
    print(json.dumps({"fit": seconds}))
