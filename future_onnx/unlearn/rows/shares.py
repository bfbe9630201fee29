"""Guesses the share of the retained rows at each node, from a few rows and the trees' shape."""

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats, Link
from future_onnx.trees.sweeps import shrunk_mean, sum_down, sum_up
from future_onnx.unlearn import constants


def guess_shares(e: Ensemble, seen: Floats, forget_count: Floats) -> Floats:
    """Return (nodes,) shares, if so many rows were `seen` to pass. Each split has a beta prior of its own."""
    if e.count is None:
        prior = sum_up(e, _leaf_sizes(e, seen))
        strength: Floats | float = constants.SHAPE_WORTH
    else:
        prior = sum_up(e, np.where(e.is_leaf, np.maximum(e.count - forget_count, 0.1), 0))
        strength = prior[e.parent]
    step = (seen + strength * prior / prior[e.parent]) / (seen[e.parent] + strength)
    return np.exp(sum_down(e, np.log(step)))


def _leaf_sizes(e: Ensemble, seen: Floats) -> Floats:
    """Guess each leaf's relative size."""
    if e.link is not Link.PROBABILITY:  # Chance makes steps of one over the root of the size.
        step = np.abs(e.value).sum(axis=1)
        typical = 1e-300 + np.bincount(e.tree, step) / np.maximum(np.bincount(e.tree, step > 0), 1)
        return np.asarray(np.where(step > 0, 1, 1e-3) * e.is_leaf / (1 + step / typical[e.tree]) ** 2)
    # A forest's leaf is a run of rows that agree, which is short for a rare class.
    votes = e.value * e.n_voters
    around = shrunk_mean(e, sum_up(e, votes * seen[:, None]), seen, 3.0)[e.parent]
    agreement = np.einsum("nk,nk->n", around, votes)
    if votes.shape[1] == 1:
        agreement += (1 - around[:, 0]) * (1 - votes[:, 0])
    sizes: Floats = e.is_leaf / np.maximum(1.02 - agreement, 0.02)
    return sizes
