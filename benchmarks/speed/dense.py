"""The paper's soft forest as it is written, with every row at every node, which suits a GPU."""

from functools import partial

import numpy as np
import torch

from benchmarks.clock import warm_seconds
from future_onnx.surrogate import SoftForest


class DenseForest:
    """For one output, and no categories or missing values. It takes a level of all the trees at a time."""

    def __init__(self, sparse: SoftForest, device: str) -> None:
        e, put = sparse.ensemble, partial(torch.tensor, device=device)
        self._sparse, self._levels, self._put = sparse, [], partial(put, dtype=torch.float32)
        self.thresholds = self._put(sparse.thresholds.detach().numpy(), requires_grad=True)
        nodes = e.roots
        while len(nodes):
            at = np.flatnonzero(~e.is_leaf[nodes])
            tests = put(e.feature[nodes[at]]), put(np.searchsorted(sparse.gated, nodes[at]))
            self._levels.append((self._put(e.value[nodes, 0]), put(at), *tests))
            nodes = np.r_[e.left[nodes[at]], e.right[nodes[at]]]

    def scores(self, rows: np.ndarray, ranks: np.ndarray) -> torch.Tensor:
        e, columns = self._sparse.ensemble, self._put(ranks.T)
        weights, scores = columns.new_ones(e.n_trees, len(rows)), float(e.base[0])
        for values, splits, features, gates in self._levels:
            scores, arriving = scores + values @ weights, weights[splits]
            right = arriving * torch.sigmoid(
                self._sparse.sigma * (columns[features] - self.thresholds[gates, None])
            )
            weights = torch.cat([arriving - right, right])
        return scores[:, None]


def gradient(forest: SoftForest | DenseForest, rows: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Take one step's passes, forward and back. Fetching the result makes a GPU finish them."""
    return torch.autograd.grad(forest.scores(rows, ranks).square().sum(), forest.thresholds)[0].cpu().numpy()


def step_seconds(forest: SoftForest | DenseForest, rows: np.ndarray, ranks: np.ndarray) -> float:
    return warm_seconds(partial(gradient, forest, rows, ranks), repeats=5)
