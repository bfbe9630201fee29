"""Picks a booster's loss: the one whose gradients, summed over each leaf, best explain its steps."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from future_onnx.errors import BadData, BadUsage, CannotForget
from future_onnx.trees.ensemble import Ensemble, Link
from future_onnx.unlearn.influence.booster.replay import Booster
from future_onnx.unlearn.losses import FIRST_ORDER_LOGISTIC, LOSSES, Loss, parse_loss, usual_loss
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import Group

_N_TREES, _MOST_ROWS, _FEWEST_ROWS = 20, 25_000, 60
_LIGHTGBM_HUBER = LOSSES["huber"].at(0.9)
_POWERS = np.arange(12, 19) / 10  # Any nearer to 1 or 2 is as good as Poisson or gamma.
_MOST_EXCESS = 4.0  # a leaf's squared misfit over chance. Drawing a fifth of the rows would give this much.


def read_loss(counts: NodeCounts, booster: Booster) -> Loss:
    """Return the stated loss, or else the usual one unless the rows plainly bear out another."""
    e, stated = counts.ensemble, counts.options.objective and parse_loss(counts.options.objective)
    if stated and e.link not in (stated.link, Link.IDENTITY):
        raise BadData(f"--objective {stated.name} does not fit this model, whose link is {e.link}.")
    usual = stated or _presumed_loss(e)
    if e.starts_unshrunk and usual.link is Link.LOGISTIC:
        return FIRST_ORDER_LOGISTIC
    n_rows = len(counts.forget) + counts.labelled * len(counts.anchors)
    if e.link.classifies or e.n_outputs > 1 or n_rows < _FEWEST_ROWS or len(booster.rounds) < 2:
        if usual.takes and np.isnan(usual.parameter):
            raise BadData(
                f"The rows do not show the parameter. State it, as in --objective {usual.name}:0.9."
            )
        return usual

    rows = counts.forget
    if counts.labelled and len(counts.anchors) > len(rows):
        rows = counts.anchors[:_MOST_ROWS]
    if counts.labelled and n_rows <= _MOST_ROWS:  # The right loss is exact on all the rows, and on no fewer.
        rows = counts.anchors + counts.forget
    candidates, misfit = list(_candidates(e.link, rows)), _Replay(booster, rows).misfit
    if usual.takes and ":" not in (counts.options.objective or ":"):  # The rows say which of its kind.
        usual = min((loss for loss in candidates if loss.name == usual.name), key=misfit, default=usual)
    misfits = {loss: misfit(loss) for loss in (usual, *candidates)}
    # LightGBM's Huber loss is exact where it is right, and otherwise just a smooth absolute loss.
    if _LIGHTGBM_HUBER in misfits and not stated:
        misfits[_LIGHTGBM_HUBER] = 2 * misfits[_LIGHTGBM_HUBER][0], misfits[_LIGHTGBM_HUBER][1]
    best, margin = min(misfits, key=misfits.__getitem__), 2 / np.sqrt(len(rows))
    if stated and misfits[usual][0] > misfits[best][0] * (1 + 2 * margin) + 0.1:
        raise BadData(f"--objective says {usual}, but the rows show that the model was trained on {best}.")
    loss = usual if stated or misfits[best][0] >= misfits[usual][0] * (1 - margin) else best
    unexplained, excess = misfits[loss]
    # A line search is only roughly a Newton step, and so leaves more unexplained where it is right.
    most_unexplained = 0.75 if loss.searches_line else 0.5
    if unexplained > most_unexplained and excess > _MOST_EXCESS and not counts.options.allow_misfit:
        raise CannotForget(
            f"No objective that we know ({', '.join(LOSSES)}) explains this model on these rows, as for "
            "ranking or survival. Retrain it. If it was trained with row weights, give --weight-column."
        )
    return loss


def _presumed_loss(e: Ensemble) -> Loss:
    """Return the loss that the file names, or else the commonest with its link."""
    if e.objective == "survival":
        raise CannotForget("This is a survival model, whose loss we cannot replay. Retrain it.")
    if e.objective:
        with suppress(BadUsage):  # Trainers allow the ends of a parameter's range, which the rows can show.
            return parse_loss(e.objective)
    return usual_loss(e.link)


def _candidates(link: Link, rows: Group) -> Iterator[Loss]:
    """A file may leave the link to its caller, so one that has none could have any."""
    if link is Link.IDENTITY:
        errors = rows.labels - rows.scores
        yield from (LOSSES["squared"], LOSSES["absolute"])
        yield LOSSES["quantile"].at(float(np.clip(np.mean(errors < 0), 0.01, 0.99).round(2)))
        yield _LIGHTGBM_HUBER
        yield LOSSES["huber"].at(float(np.quantile(np.abs(errors), 0.9)) or 1.0)  # as in scikit-learn
    if rows.labels.min() >= 0 and np.abs(rows.scores).max() < 50:
        yield from (LOSSES["poisson"], LOSSES["gamma"], *map(LOSSES["tweedie"].at, _POWERS))
        if link is Link.IDENTITY and rows.labels.max() <= 1:
            yield LOSSES["logistic"]


class _Replay:
    """Some trees of a booster with one output, and the rows' scores as each of them found them."""

    def __init__(self, booster: Booster, rows: Group) -> None:
        e, steps = booster.ensemble, booster.steps[rows.leaves, 0]
        # The starting score is only approximate, so the first tree is left out.
        trees = np.arange(1, e.n_trees, max(1, e.n_trees // _N_TREES))
        self.rows, self.steps = rows, steps[trees]
        self.scores = booster.start + np.cumsum(np.add.reduceat(steps, np.r_[0, trees])[:-1], axis=0)
        self.leaves = [np.unique(leaves, return_inverse=True)[1] for leaves in rows.leaves[trees]]

    def misfit(self, loss: Loss) -> tuple[float, float]:
        """Return the share of the leaves' gradients that is not explained, and its size over chance."""
        # A line search has no curvature of its own, so a constant one may serve better than ours.
        return min(self._misfit(loss, is_flat) for is_flat in {False, loss.searches_line})

    def _misfit(self, loss: Loss, is_flat: bool) -> tuple[float, float]:
        found, weights = [], self.rows.weights[:, 0]
        for leaves, steps, scores in zip(self.leaves, self.steps, self.scores, strict=True):
            residual, curvature = (weights * part for part in loss(self.rows.labels[:, 0], scores))
            gradient, answer, square = (  # of each leaf, and then of the root
                np.append(np.bincount(leaves, part), part.sum())
                for part in (residual, (weights if is_flat else curvature) * steps, residual**2)
            )
            chance = np.sqrt(square + square[-1] / len(leaves) + 1e-200)
            gradient, answer = gradient / chance, answer / chance
            rest = gradient - answer * max(gradient @ answer, 0) / (answer @ answer + 1e-200)
            found.append([rest @ rest / (gradient @ gradient + 1e-200), rest @ rest / len(rest)])
        unexplained, excess = np.mean(found, axis=0)
        return float(unexplained), float(excess)
