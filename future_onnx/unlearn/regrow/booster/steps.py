"""What a booster's trainer makes of the rows in a leaf."""

import numpy as np

from future_onnx.trees.ensemble import Floats, Indices


def leaf_sums(leaves: Indices, amounts: Floats, n_nodes: int = 0) -> Floats:
    return np.asarray(np.bincount(leaves, amounts, n_nodes), float)


def gains(gradient: Floats, curvature: Floats, damping: float) -> Floats:
    """Return what a Newton step on each of these sums takes off the loss, twice over."""
    return gradient**2 / np.maximum(curvature + damping, 1e-300)


def quantiles(leaves: Indices, errors: Floats, level: float, n_nodes: int, *, beside: float = 0) -> Floats:
    """Return (nodes,) this quantile of the (rows,) errors in each leaf, or the error so many ranks beside."""
    sizes, order = np.bincount(leaves, minlength=n_nodes), np.argsort(errors)
    # Short keys sort by radix.
    order = order[np.argsort(leaves[order].astype(np.min_scalar_type(n_nodes)), kind="stable")]
    rank = np.clip(level * (sizes - 1) + beside, 0, sizes - 1)
    found = np.interp(np.cumsum(sizes) - sizes + rank, np.arange(len(errors)), errors[order])
    return np.where(sizes > 0, found, 0.0)
