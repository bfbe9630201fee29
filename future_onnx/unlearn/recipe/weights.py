"""Class weights, which no file records."""

import numpy as np

from future_onnx.errors import BadData
from future_onnx.trees.ensemble import Floats
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import per_class

_LEAST_CLASS_ROWS, _SURE_CLASS_ROWS = 20, 200
_MOST_MISMATCH = 3.0  # between stated odds and those shown, which a short training also tilts


def read_class_weights(counts: NodeCounts) -> Floats | None:
    """Return the (classes,) weights under which the model is balanced, if they are plainly not all equal.

    Training stops where each class gives as much weighted probability to the others as it takes from them.
    """
    link, forget, anchors = counts.ensemble.link, counts.forget, counts.anchors
    if not link.classifies:
        return None
    # A request for one class tilts the forget rows one way and the others the other, whatever the weights.
    tilts = []
    for groups in ([anchors], [anchors, forget]) if counts.labelled else [[forget]]:
        labels = per_class(np.vstack([group.labels for group in groups]))
        residual = labels - link.predict(np.vstack([group.scores for group in groups]))
        residual *= np.vstack([group.weights for group in groups])
        tilt = residual.sum(axis=0)
        chance = np.maximum(4 * np.sqrt((residual**2).sum(axis=0)), 0.2 * np.abs(residual).sum(axis=0))
        if labels.sum(axis=0).min() < _LEAST_CLASS_ROWS or not (np.abs(tilt) > chance).any():
            return None
        tilts.append(tilt)
    weights, shares = np.abs(np.linalg.svd(residual.T @ labels)[2][-1]), labels.mean(axis=0)
    if tilts[0] @ tilts[-1] <= 0:
        return None
    # Alone, such a request cannot be told from weights. But no one weights a rare class down.
    if not counts.labelled and np.cov(np.log(weights + 1e-9), shares)[0, 1] >= 0:
        return None
    balanced: Floats = np.clip(weights / (shares @ weights), 0.01, 100)
    return balanced


def choose_class_weights(counts: NodeCounts) -> Floats | None:
    """Return the stated weights, or else those that the rows show. A row's is 1 on average."""
    stated, read = counts.options.class_weights, read_class_weights(counts)
    if stated is None:
        return read
    n_rows = _class_sizes(counts)
    weights = balancing(counts) if stated == "balanced" else np.array(stated, float)
    if is_sure := counts.labelled and n_rows.min() >= _SURE_CLASS_ROWS:
        check_class_weights(weights, np.ones(len(weights)) if read is None else read)
    # The model predicts each class by its weighted share, which tells the plain one where rows are few.
    shares = n_rows if is_sure else counts.ensemble.link.predict(counts.anchors.scores).mean(axis=0) / weights
    return weights * shares.sum() / (shares @ weights) if np.ptp(weights) else None


def check_class_weights(stated: Floats, shown: Floats) -> None:
    if np.ptp(np.log(stated / shown)) > np.log(_MOST_MISMATCH):
        found = ", ".join(f"{weight:.2g}" for weight in relative(shown))
        raise BadData(f"--class-weights contradicts the rows, which show weights of about {found}.")


def balancing(counts: NodeCounts) -> Floats:
    """Return the (classes,) weights that give each the same total, as expected under a flat prior.

    One over a class's share of a few rows would run low for a rare class, and so tilt every edit one way.
    """
    n_rows = _class_sizes(counts)
    return np.asarray((n_rows.sum() + len(n_rows) - 1) / len(n_rows) / np.maximum(n_rows, 1))


def _class_sizes(counts: NodeCounts) -> Floats:
    groups = [counts.forget, counts.anchors][: 1 + counts.labelled]
    return np.asarray(sum(per_class(group.labels).sum(axis=0) for group in groups))


def relative(weights: Floats) -> tuple[float, ...]:
    """Return the weights as people write them, the least being 1."""
    return tuple(float(f"{weight:.3g}") for weight in weights / weights.min())
