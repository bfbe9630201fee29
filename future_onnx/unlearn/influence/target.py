"""Where the forget rows should end up."""

from dataclasses import dataclass

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats, Indices
from future_onnx.trees.routing import route, sum_leaves
from future_onnx.unlearn import constants
from future_onnx.unlearn.influence.estimate import BoosterEstimate
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import Group, per_class

_FAR = 5.0  # times a row's influence, or the spread of all scores


@dataclass(frozen=True)
class Target:
    """What is left to do after the refit and the removal of traces."""

    leaves: Indices  # (trees, rows) in the ensemble so edited
    scores: Floats  # (rows, outputs) in that ensemble
    shift: Floats  # (rows, outputs) still to go

    @classmethod
    def of(cls, estimate: BoosterEstimate, edited: Ensemble) -> "Target":
        forget, typical = estimate.counts.forget, estimate.counts.anchors.scores
        leaves, scores = _reach(edited, forget)
        # A group that the trees had singled out, or a wild outlier, is done: the refit sees it whole.
        moved = np.abs(scores - forget.scores).sum(axis=1)
        done = (moved > _FAR * np.abs(estimate.influence).sum(axis=1)) | (
            moved > _FAR * typical.std(axis=0).sum()
        )
        influence = estimate.aim * estimate.influence * ~done[:, None]
        before, reached, wanted = (
            label_fit(estimate, s)[~done].sum() for s in (forget.scores, scores, forget.scores - influence)
        )
        share = float(np.clip((reached - wanted) / (before - wanted), 0, 1.5)) if before > wanted else 0.0
        return cls(leaves, scores, -share * influence)

    def after(self, estimate: BoosterEstimate, start: Ensemble, moved: Ensemble) -> "Target":
        """Return what is left of the way once the thresholds of `start` have moved."""
        counts = estimate.counts
        leaves, scores = _reach(moved, counts.forget)
        before, now, end = (
            label_fit(estimate, s).mean() for s in (self.scores, scores, self.scores + self.shift)
        )
        if before <= end:
            return Target(leaves, scores, 0 * self.shift)
        old, new = (_reach(e, counts.probes)[1] for e in (start, moved))
        shared = float(np.clip(strangers_lose(counts, old, new) / (before - end), 0, constants.MOST_SHARED))
        shift = self.scores + (1 + shared) * self.shift - scores
        return Target(leaves, scores, shift * (now - end + shared * (before - end) > 0))


def label_fit(estimate: BoosterEstimate, scores: Floats) -> Floats:
    """Return how well (rows, outputs) `scores` fit each forget row's label, up to a constant for each row."""
    group, link = estimate.counts.forget, estimate.loss.link
    if estimate.loss.searches_line:  # The pinball loss, whose kink is where memorised rows lie.
        return np.asarray(
            np.einsum("nk,nk->n", scores - group.labels, estimate.loss(group.labels, scores)[0])
        )
    if link.classifies:
        return np.asarray(np.einsum("nk,nk->n", link.predict(scores), per_class(group.labels)))
    return np.asarray(np.einsum("nk,nk->n", scores, np.sign(group.labels - link.apply(group.scores))))


def strangers_lose(counts: NodeCounts, before: Floats, after: Floats) -> float:
    """Return the fit that rows never seen would lose with these (rows, outputs) scores. It is no one's gain.

    Their labels are taken to follow the model's own predictions, so that any rows can stand in for them.
    """
    link = counts.ensemble.link
    if not (link.classifies and len(before)):
        return 0.0
    old, new = link.predict(before), link.predict(after)
    chances = old / (1.0 if counts.class_weights is None else counts.class_weights)
    return constants.STRANGERS_SHARE * float(
        ((old - new) * chances / chances.sum(axis=1, keepdims=True)).sum(axis=1).mean()
    )


def _reach(e: Ensemble, group: Group) -> tuple[Indices, Floats]:
    leaves = route(e, group.rows)
    return leaves, e.base + sum_leaves(e, leaves, e.value)
