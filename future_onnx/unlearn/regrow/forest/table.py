"""Labelled rows, laid out for searching splits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from future_onnx.kernels import in_parallel
from future_onnx.trees.ensemble import Ensemble, Floats, Indices
from future_onnx.unlearn.options import Examples

_LARGEST = float(np.finfo(np.float32).max)


class Table(NamedTuple):
    """The forget rows, then the retained ones. A row adds `amounts` to the `slots` of its node's total.

    A class adds 1 to a slot of its own, which makes Gini impurity and squared error one formula.
    """

    values: NDArray[np.float32]  # (features, rows) in the precision at which scikit-learn trains
    ranks: NDArray[np.uint32]  # (features, rows) equal for equal values, and highest for NaN
    slots: Indices  # (rows, targets)
    amounts: Floats  # (rows, targets)
    weights: Floats  # (rows,) the user's, with a mean of 1
    n_slots: int
    n_forget: int

    @property
    def classes(self) -> Indices:
        """(rows,) each row's class. A regressor has one."""
        return self.slots[:, 0]


def make_table(e: Ensemble, forget: Examples, retain: Examples) -> Table:
    assert forget.labels is not None and retain.labels is not None
    values = np.empty((e.n_features, len(forget) + len(retain)), np.float32)
    for part, group in (values[:, : len(forget)], forget), (values[:, len(forget) :], retain):
        np.clip(group.features[:, : e.n_features].T, -_LARGEST, _LARGEST, out=part, casting="same_kind")
    ranks = np.empty(values.shape, np.uint32)

    def rank(start: int, stop: int) -> None:
        for feature in range(start, stop):
            ranks[feature] = np.unique(values[feature], return_inverse=True)[1]

    in_parallel(rank, len(values), work=values.size)
    labels = np.concatenate([forget.labels, retain.labels]).reshape(values.shape[1], -1)
    if e.link.classifies:
        slots, amounts, n_slots = labels.astype(np.int32), np.ones(labels.shape), max(2, e.n_outputs)
    else:
        slots = np.tile(np.arange(e.n_outputs, dtype=np.int32), (len(labels), 1))
        amounts, n_slots = labels.astype(float), e.n_outputs
    weights = np.concatenate([np.ones(len(g)) if g.weights is None else g.weights for g in (forget, retain)])
    return Table(values, ranks, slots, amounts, weights / (weights.mean() or 1.0), n_slots, len(forget))
