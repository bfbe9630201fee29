"""Some rows, routed through the original trees."""

from dataclasses import dataclass

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices
from future_onnx.trees.routing import route, sum_leaves
from future_onnx.unlearn.options import Examples


@dataclass(frozen=True)
class Group:
    """Rows, with the leaves that they reach in the original trees."""

    rows: Floats  # (rows, features)
    labels: Floats  # (rows, outputs), in the units of `Link.apply`
    leaves: Indices  # (trees, rows)
    scores: Floats  # (rows, outputs)
    weights: Floats  # (rows, 1) what each counted for in training

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: "Group") -> "Group":
        return Group(
            np.vstack([self.rows, other.rows]),
            np.vstack([self.labels, other.labels]),
            np.hstack([self.leaves, other.leaves]),
            np.vstack([self.scores, other.scores]),
            np.vstack([self.weights, other.weights]),
        )

    def __getitem__(self, part: slice) -> "Group":
        leaves = np.ascontiguousarray(self.leaves[:, part])
        return Group(self.rows[part], self.labels[part], leaves, self.scores[part], self.weights[part])


def per_class(shares: Floats) -> Floats:
    """Give two classes a column each."""
    return np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares


def repeats_label(e: Ensemble, group: Group) -> Flags:
    """Return (trees, rows) whether each row's leaf in a forest holds its very label."""
    outputs = e.first_output[:, None, None] + np.arange(e.value.shape[1])
    votes = e.value[group.leaves] * e.n_voters + e.base[outputs]
    labels = group.labels[np.arange(len(group))[:, None], outputs]
    return np.asarray(np.isclose(votes, labels, rtol=3e-7, atol=1e-12 * np.abs(votes).max()).all(axis=2))


def encode(ensemble: Ensemble, labels: Floats) -> Floats:
    """Return (rows, outputs) labels: one-hot for many classes, and as they are otherwise."""
    columns = labels.reshape(len(labels), -1)
    one_hot = columns.shape[1] < ensemble.n_outputs
    return (columns == np.arange(ensemble.n_outputs) if one_hot else columns).astype(float)


def group_of(e: Ensemble, examples: Examples) -> Group:
    rows = np.require(examples.features, float, ["C", "W"])
    leaves = route(e, rows)
    scores = e.base + sum_leaves(e, leaves, e.value)
    labels = e.link.apply(scores) if examples.labels is None else encode(e, examples.labels)
    weights = np.ones(len(rows)) if examples.weights is None else examples.weights
    return Group(rows, labels, leaves, scores, weights[:, None])
