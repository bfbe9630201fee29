"""What the command competes with: `python -m benchmarks.speed.retrain RECIPE TABLE.csv MODEL.onnx`."""

import sys
from pathlib import Path

import polars as pl

from benchmarks.datasets import arrays
from benchmarks.recipes import fit
from tests.zoo.trainers import export

if __name__ == "__main__":
    recipe, table, output = sys.argv[1:]
    features, labels = arrays(pl.read_csv(table, infer_schema_length=None))
    Path(output).write_bytes(export(fit(recipe, features, labels, 0), features.shape[1]))
