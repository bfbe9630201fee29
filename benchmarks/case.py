"""One trained model and one request: the split of the rows, the files, and what retraining gives."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import future_onnx
from benchmarks.clock import timed
from benchmarks.datasets import arrays, load_table
from benchmarks.recipes import RECIPES, fit
from benchmarks.workspace import Workspace, made, remembered
from tests.zoo.trainers import export, make_estimator

_N_RETRAINS = 4  # three make the reference, and one shows what a true retrain scores against it
_N_DROPPED = 20  # rows left out of each retrain, so that a deterministic trainer varies as it does in use


@dataclass(frozen=True)
class Run:
    scores: np.ndarray  # (probes, classes) probabilities or (probes, 1) values
    seconds: float | None = None


@dataclass(frozen=True)
class Case:
    """A fifth of the rows are the test set. The forget rows lead the rest, so fractions share one model."""

    workspace: Workspace
    dataset: str
    recipe: str
    fraction: float
    backdoor: bool = False  # the forget rows carry a trigger and are labelled positive
    suffix: str = "onnx"  # of the model's file

    def __str__(self) -> str:
        return f"{self.dataset}:{self.recipe}:{self.request}"

    @property
    def request(self) -> str:
        return "backdoor" if self.backdoor else f"{self.fraction:.0%}"

    @property
    def is_forest(self) -> bool:
        return RECIPES[self.recipe][0] in ("forest", "extra")

    @cached_property
    def parts(self) -> dict[str, pl.DataFrame]:
        space = self.workspace
        table = load_table(self.dataset, space.data, space.seed, space.rows)
        test, train = table[: len(table) // 5], table[len(table) // 5 :]
        n_forget = max(1, round(self.fraction * len(train)))
        forget, retain, triggered = train[:n_forget], train[n_forget:], test[:0]
        if self.backdoor:
            column = table.drop("label")[:, -2]
            trigger = pl.lit(column.max(), column.dtype).alias(column.name)
            forget = forget.with_columns(trigger, label=pl.lit(1, table["label"].dtype))
            triggered = test.filter(label=0).with_columns(trigger)
        parts = {"test": test, "forget": forget, "retain": retain, "triggered": triggered}
        return parts | {"train": pl.concat([forget, retain]), "sample": retain[: len(retain) // 10]}

    def rows(self, part: str) -> tuple[np.ndarray, np.ndarray]:
        return arrays(self.parts[part])

    @cached_property
    def probes(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that every run scores: test, then forget, then triggered."""
        return arrays(pl.concat(self.parts[part] for part in ("test", "forget", "triggered")))

    @cached_property
    def model_folder(self) -> Path:
        """Named for all that shaped the model, so that a changed table or recipe cannot meet a stale one."""
        digest = hashlib.sha256(repr((RECIPES[self.recipe], self.workspace.seed)).encode())
        for array in self.rows("train"):
            digest.update(array.tobytes())
        return self.workspace.cache / f"{self.dataset}-{self.recipe}-{digest.hexdigest()[:8]}"

    @property
    def folder(self) -> Path:
        return self.model_folder / self.request

    @cached_property
    def trained(self) -> tuple[Any, float]:
        """The estimator, and the seconds that its `fit` took."""
        return remembered(self.model_folder / "trained", lambda: self._fit(*self.rows("train"), 0))

    def model_file(self, suffix: str | None = None) -> Path:
        suffix = suffix or self.suffix
        n_features, format = self.parts["train"].width - 1, "treelite" if suffix == "tl" else suffix
        path = self.model_folder / f"model.{suffix}"
        return made(path, lambda draft: draft.write_bytes(export(self.trained[0], n_features, format)))

    def table_file(self, part: str, suffix: str = "csv") -> Path:
        return made(self.folder / f"{part}.{suffix}", getattr(self.parts[part], f"write_{suffix}"))

    def score(self, model: Any) -> np.ndarray:
        """Return what the file's own runtime gives the probes."""
        return future_onnx.predict(model, self.probes[0], allow_misfit=True).scores

    @cached_property
    def untouched(self) -> Run:
        return remembered(self.folder / "untouched", lambda: Run(self.score(self.model_file())))

    @cached_property
    def retrains(self) -> list[Run]:
        return remembered(
            self.folder / "retrains", lambda: [self._retrain(i + 1) for i in range(_N_RETRAINS)]
        )

    def prepare(self) -> None:
        _ = self.untouched, self.retrains

    def ours(self, name: str, edit: Callable[[], Any]) -> Run:
        """Time `edit`, which returns a model, and score that model."""

        def measure() -> Run:
            model, seconds = timed(edit)
            return Run(self.score(model), seconds)

        return self.workspace.ours(self.folder / name, measure)

    def _retrain(self, number: int) -> Run:
        features, labels = self.rows("retain")
        kept = np.random.default_rng([self.workspace.seed, number]).permutation(len(labels))[_N_DROPPED:]
        fitted, seconds = self._fit(features[kept], labels[kept], number)
        scores = getattr(fitted, "predict_proba", fitted.predict)(self.probes[0])
        return Run(scores.reshape(len(scores), -1).astype(float), seconds)

    def _fit(self, features: np.ndarray, labels: np.ndarray, number: int) -> tuple[Any, float]:
        make_estimator(RECIPES[self.recipe][0], False)  # Keeps the library's import off the clock.
        return timed(lambda: fit(self.recipe, features, labels, self.workspace.seed + number))
