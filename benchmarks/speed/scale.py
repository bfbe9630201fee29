"""Ten million retained rows, and what ten times the rows, trees or classes cost."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from benchmarks.case import Case
from benchmarks.datasets import make_table
from benchmarks.markdown import duration, print_row, size, start_table, times
from benchmarks.quality import warm_up
from benchmarks.speed.child import Cost, run_forget, run_module
from benchmarks.workspace import Workspace, made, remembered

_N_ROWS, _N_FEATURES, _N_CHUNKS = 10_000_000, 50, 50


@dataclass(frozen=True)
class Large:
    """Files made a chunk at a time, from a table that is never whole in memory."""

    folder: Path
    chunk_rows: int
    seed: int

    def chunk(self, number: int) -> pl.DataFrame:
        return make_table(self.chunk_rows, _N_FEATURES, 2, np.random.default_rng([self.seed, number]))

    @property
    def n_forget(self) -> int:
        return max(1, self.chunk_rows // 20)

    def files(self, recipe: str, n_chunks: int) -> tuple[Path, Path, Path]:
        """Return the model, and the forget rows and the retained rows that trained it."""
        self.training(recipe, n_chunks)
        return self._model(recipe, n_chunks), *self._tables(n_chunks)

    def training(self, recipe: str, n_chunks: int) -> Cost:
        model, tables = self._model(recipe, n_chunks), self._tables(n_chunks)
        train = partial(run_module, "benchmarks.speed.train", recipe, model, *tables)
        return remembered(model.with_suffix(".cost"), train)

    def _model(self, recipe: str, n_chunks: int) -> Path:
        return self.folder / f"{recipe}-{n_chunks}.onnx"

    def _tables(self, n_chunks: int) -> tuple[Path, Path]:
        def write_retained(path: Path) -> None:
            first = self.chunk(0)[self.n_forget :].to_arrow()
            with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
                writer.write_table(first)
                for number in range(1, n_chunks):
                    writer.write_table(self.chunk(number).to_arrow())

        return (
            made(
                self.folder / "forget.parquet",
                lambda path: self.chunk(0)[: self.n_forget].write_parquet(path),
            ),
            made(self.folder / f"retain-{n_chunks}.parquet", write_retained),
        )


def run(workspace: Workspace) -> None:
    n_rows = workspace.rows or _N_ROWS
    large = Large(workspace.cache / f"scale-{n_rows}-{workspace.seed}", n_rows // _N_CHUNKS, workspace.seed)
    full = partial(large.files, "xgboost-500", _N_CHUNKS)
    steps = {
        "rows": {
            f"{n_rows // 10:,} rows": partial(large.files, "xgboost-500", _N_CHUNKS // 10),
            f"{n_rows:,} rows": full,
        },
        "trees": {"50 trees": partial(large.files, "xgboost-50", _N_CHUNKS), "500 trees": full},
        "classes": {f"{n} classes": partial(_classes, workspace, n) for n in (3, 30)},
    }
    files = {what: {name: make() for name, make in steps[what].items()} for what in workspace.chosen(steps)}
    if workspace.prepare:
        return
    warm_up("calibrated")

    @cache
    def cost(model: Path, forget: Path, retain: Path) -> Cost:
        place = forget.with_name(f"scale {model.stem} {retain.stem}")
        return workspace.ours(place, partial(run_forget, model, forget, retain))

    method = (
        "One run of the command each. The job is its own clock, which leaves out starting Python and imports."
    )
    columns = "From", "To", "Process", "Job", "Job grows", "Peak", "Peak grows"
    start_table("Ten times the size", method, *columns)
    for pair in files.values():
        small, big = costs = [cost(*paths) for paths in pair.values()]
        jobs = [sum(each.result["seconds"].values()) for each in costs]
        print_row(
            *pair, f"{duration(small.seconds)} to {duration(big.seconds)}", " to ".join(map(duration, jobs)),
            times(jobs[1] / jobs[0]), f"{size(small.peak)} to {size(big.peak)}", times(big.peak / small.peak),
        )  # fmt: skip
    if "rows" in files:
        _against_fit(large, cost(*full()), full()[2])


def _classes(workspace: Workspace, n_classes: int) -> tuple[Path, Path, Path]:
    case = Case(workspace, f"{n_classes}-classes", "xgboost-20", 0.01)
    return case.model_file(), case.table_file("forget", "parquet"), case.table_file("retain", "parquet")


def _against_fit(large: Large, ours: Cost, table: Path) -> None:
    method = (
        f"500 trees, and {_N_FEATURES} columns in Parquet, forgetting {large.n_forget:,} rows. The fit is "
        "XGBoost's bare `fit` of this model; its peak includes loading the table."
    )
    columns = "Retained rows", "File", "Fit", "Peak", "Forget", "Peak", "Faster by", "Status"
    start_table("Many rows", method, *columns)
    rival = large.training("xgboost-500", _N_CHUNKS)
    print_row(
        f"{pq.read_metadata(table).num_rows:,}", size(table.stat().st_size), duration(rival.result["fit"]),
        size(rival.peak), duration(ours.seconds), size(ours.peak), times(rival.result["fit"] / ours.seconds),
        ours.result["status"],
    )  # fmt: skip
