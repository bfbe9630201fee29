"""How many rows trained a booster."""

import numpy as np

from future_onnx.unlearn import constants
from future_onnx.unlearn.influence.booster.symmetric import count_by_occupancy
from future_onnx.unlearn.influence.booster.training import Training
from future_onnx.unlearn.recipe.shape import is_symmetric
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import encode

_ROUGH = 0.3  # a misfit that still tells the share of the rows not given
_MOST_OVER_GUESS = 6


def base_is_their_mean(counts: NodeCounts) -> bool:
    """Whether the base value is the given labels' mean to the last digit, which a subset's would not be."""
    e, retain = counts.ensemble, counts.retain
    if retain is None or retain.labels is None or not e.base.any():
        return False
    mean = (encode(e, retain.labels).sum(axis=0) + counts.forget.labels.sum(axis=0)) / counts.n_given
    return np.allclose(e.link.apply(e.base[None])[0], mean, rtol=1e-6, atol=0)


def count_trained(training: Training) -> float | None:
    """Return the number of training rows, if the file's statistics or a close fit of its leaves show it."""
    counts, e, misfit = training.counts, training.counts.ensemble, training.newton.misfit
    sampling = counts.options.row_sampling or 1.0
    if e.count is not None:
        return float(np.median(e.count[e.roots])) / sampling
    if e.weight is not None:  # XGBoost's Hessians, against that of a typical row in the same tree
        typical = 1.0 if training.loss.searches_line else training.row_curvature[e.roots, 0]
        n_rows = np.median(e.weight[e.roots] / typical)
        return float(n_rows / training.loss.most_damping / sampling)
    if is_symmetric(e):
        return _count_symmetric(training)
    if training.loss.searches_line:  # Our own curvature accounts for about this much misfit.
        return counts.n_given if misfit < 2 * _ROUGH else None
    return counts.n_given / (1 - misfit) if misfit < _ROUGH and sampling == 1 else None


def _count_symmetric(training: Training) -> float | None:
    """Rows of one segment miss most leaves, and so count far more than the splits' strength does."""
    if training.counts.options.trained_rows:  # This count is too rough to contradict anyone.
        return None
    n_rows = count_by_occupancy(training.counts)
    return n_rows if n_rows and n_rows < _MOST_OVER_GUESS * guess_trained(training) else None


def guess_trained(training: Training) -> float:
    """Late splits are about as strong as chance makes them, and a split's strength grows with the rows."""
    counts, e = training.counts, training.counts.ensemble
    # Past thirty time constants the residuals are spent, and splits grow weaker than chance.
    n_rounds = min(len(training.booster.rounds), 30 / training.newton.rate)
    age = training.booster.round_of[e.tree] / n_rounds
    late = (age >= 0.5) & (age < 1) & (e.depth > 0)
    typical = constants.LATE_STRENGTH / (1 - training.late_signal) ** 2
    # The last splits of a large tree are forced, unless they are judged level by level.
    quantile = 0.5 if is_symmetric(e) else max(0.5, 1 - 16 * e.n_trees / e.n_nodes)
    guess = 20.0 * max(counts.n_known, 500)
    for _ in range(2 if late.any() else 0):
        strength = training.score_splits(training.unseen_curvature(guess))[2][late]
        guess = float(
            np.clip(guess * typical / (np.quantile(strength, quantile) + 1e-9), counts.n_known, 1e9)
        )
    return guess
