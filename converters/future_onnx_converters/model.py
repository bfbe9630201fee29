"""A model file as the rest of the program sees it, whatever its format."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from future_onnx.trees.ensemble import Ensemble, Floats, Link
from future_onnx_converters.load import Format

HISTORY_KEY = "future_onnx.history"  # in every format's metadata

Task = Literal["binary", "multiclass", "regression"]
Columns = Sequence[NDArray[Any]]  # one (rows,) array for each input: float64, int64, or str objects


@dataclass(frozen=True)
class Input:
    """One raw column that the model reads. A matrix input is as many unnamed columns as it is wide."""

    name: str | None
    kind: Literal["float", "integer", "text"]
    feature: int | None = None  # where the trees see this column, if it feeds exactly one feature
    used: bool = True  # False for a graph input that never reaches the trees; any value will do
    categories: frozenset[str] | None = field(default=None, repr=False)  # the text that its encoders know


@dataclass(frozen=True)
class Prediction:
    """What the file's own runtime returns."""

    scores: Floats  # (rows, classes) probabilities or (rows, targets) values
    decisions: NDArray[Any] | None  # (rows,) positions in `Model.classes`; None for regression


class Model(ABC):
    """A parsed file. It is immutable: an edit gives new bytes."""

    format: Format
    task: Task
    classes: tuple[int | str, ...]  # empty for regression; 0..K-1 where the file names none
    inputs: tuple[Input, ...]
    open_width: bool  # the file declares no width, so columns past `inputs` are accepted and unread
    ensembles: tuple[Ensemble, ...]  # one, unless the graph holds separately trained ones, such as folds
    fitted_data: tuple[str, ...]  # other things in the file that were learnt from rows, named but not quoted
    notices: tuple[str, ...]  # what a user should know about editing this file
    history: str | None  # the text stored by `patch`
    has_opaque_tail = False  # a vote or a calibrator follows the trees, so only the runtime knows the scores
    encodes_targets = False  # with means that were cross-fitted, so the trees trained on other values
    omitted_links: tuple[Link, ...] = ()  # that a regressor may have trained with, and its exporter left out
    trained_on_classes = False  # for sure, where a logistic loss may also have been given rates
    external_files: tuple[Path, ...] = ()  # data files beside the model, which `data` and `patch` take in

    @property
    @abstractmethod
    def data(self) -> bytes:
        """The file's bytes."""

    @property
    def n_targets(self) -> int:
        """How many labels a row has."""
        return 1 if self.classes else self.ensembles[0].n_outputs

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @abstractmethod
    def features(self, columns: Columns) -> Floats:
        """Return the (rows, features) matrix that the trees see, rounded as the runtime rounds it."""

    @abstractmethod
    def predict(self, columns: Columns) -> Prediction:
        """Run the whole file in its own runtime."""

    @abstractmethod
    def verify(self, columns: Columns, ensembles: Sequence[Ensemble] | None = None) -> None:
        """Raise RuntimeMismatch unless `ensembles` (by default our own) score as the runtime does."""

    @abstractmethod
    def start_runtime(self) -> None:
        """Begin to load the runtime's copy of the model, if other work can go on meanwhile."""

    @abstractmethod
    def release_runtime(self) -> None:
        """Free the runtime's copy of the model, many times the file's size. It loads again if needed."""

    def release(self) -> None:
        """Free the runtime, and whatever else can be worked out again from the bytes and the trees."""
        self.release_runtime()
        for ensemble in self.ensembles:
            ensemble.release()

    def as_trained(self, labels: Floats) -> Floats:
        """Undo whatever the file does to a regression's scores. NaN marks a label that it could not give."""
        return labels

    def storable(self, ensembles: Sequence[Ensemble]) -> list[Ensemble]:
        """Return these edits of `ensembles`, less any values that the file has no place for."""
        return list(ensembles)

    @abstractmethod
    def patch(self, ensembles: Sequence[Ensemble], history: str | None = None) -> bytes:
        """Return the file with these edits of `ensembles`. No edit and no history gives the same bytes."""

    @abstractmethod
    def reload(self, patched: bytes) -> "Model":
        """Read afresh the bytes that `patch` gave."""

    def own_categories(self, forgotten: Columns, retained: Columns) -> int:
        """Count the categories in the file's encoders that a forgotten row has and no retained row does."""
        return 0

    def without_categories(self, forgotten: Columns, retained: Columns) -> "Model":
        """Return the model without those categories, or itself if it has none.

        Retained rows score as before, though their `features` may change. The categories become unknown ones,
        which an encoder may reject. Raise UnsupportedModel if one cannot be removed.
        """
        return self
