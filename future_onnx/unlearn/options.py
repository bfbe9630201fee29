"""What goes into an unlearning method, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from future_onnx.trees.ensemble import Ensemble, Floats

Knowledge = Literal["all", "sample", "none"]  # how much of the retained training data was at hand
Technique = Literal["regrow", "thresholds", "leaves"]  # what carried the edit


@dataclass(frozen=True)
class Options:
    """Settings of the methods. All after `seed` steer the gradient steps on the soft forest."""

    method: Literal["calibrated", "future"] = "calibrated"
    edit: Literal["all", "thresholds"] = "all"  # `future` always edits thresholds alone
    allow_misfit: bool = False  # go on though the model seems not to have been trained on the rows
    # What the user states of the training. Each replaces its guess, unless the rows contradict it.
    complete: bool = False  # the rows given are the whole training table
    trained_rows: int | None = None  # that the model holds now, the forget rows included
    objective: str | None = None  # a name in `losses.LOSSES`, with any parameter as in "quantile:0.9"
    shrinkage: float | None = None  # a booster's learning rate
    class_weights: tuple[float, ...] | Literal["balanced"] | None = None  # in the order of the classes
    row_sampling: float | None = None  # rows drawn for each tree, as a share of all
    seed: int = 0
    sigma: float = 60.0  # steepness of the gates, per unit of rank
    tau: float | None = None  # inverse temperature of the prediction; by default, set by the kind of model
    alpha: float = 0.1  # weight of cross-entropy on retained rows
    beta: float | None = None  # weight of the forget rows' term; by default, chosen for the request
    steps: int | None = None  # by default 30, or fewer where another edit follows
    batch_size: int = 512
    learning_rate: float | None = None  # in gate widths; by default, 6 over all the steps


@dataclass(frozen=True)
class Examples:
    """Rows as the trees see them."""

    features: Floats  # (rows, features)
    labels: Floats | None  # (rows,) positions in the model's classes, or (rows,) or (rows, targets) values
    n_total: int  # rows that the user gave, of which these are all or a uniform sample
    load_all: "Callable[[], Examples] | None" = None  # if they are a sample
    is_table: bool = False  # they are what is left of the user's training table
    follows_edits: bool = False  # earlier requests may have left leaves that none of them reaches
    weights: Floats | None = None  # (rows,) what each counted for in training

    def __len__(self) -> int:
        return len(self.features)

    def take(self, rows: NDArray[np.intp]) -> "Examples":
        labels, weights = (None if part is None else part[rows] for part in (self.labels, self.weights))
        return Examples(self.features[rows], labels, len(rows), weights=weights)

    def everyone(self) -> "Examples":
        return self.load_all() if self.load_all else self


@dataclass(frozen=True)
class Given:
    """The rows of a request."""

    forget: Examples
    retain: Examples | None = None
    unseen: Examples | None = None  # labelled rows that the model never trained on
    may_regrow: bool = True  # False for stand-ins, which must go the way that a smaller request went


@dataclass(frozen=True)
class Recipe:
    """How a model was trained, as far as that was stated or read. None is unknown, or does not apply."""

    family: Literal["forest", "booster"]
    objective: str | None = None
    trained_rows: int | None = None
    shrinkage: float | None = None
    class_weights: tuple[float, ...] | None = None  # None if they are equal
    row_sampling: float | None = None
    rising: tuple[int, ...] = ()  # features with which no score ever falls
    falling: tuple[int, ...] = ()
    stated: tuple[str, ...] = ()  # the fields above that the user gave; the others are read or guessed


@dataclass(frozen=True)
class Outcome:
    """An edited ensemble, and what was known when making it."""

    ensemble: Ensemble
    knowledge: Knowledge
    anchors: Floats  # (rows, features) that were held still: retained rows, or made-up ones
    technique: Technique = "thresholds"
    regrown_below: int | None = None  # each branch of at most this many rows that held a forget row is new
    recipe: Recipe | None = None
    used_unseen: bool = False  # rows that the model never saw steered the edit, and so cannot audit it
