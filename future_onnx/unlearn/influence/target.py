"""Where the forget rows should end up."""

from dataclasses import dataclass

import numpy as np

from converters.ensemble import Ensemble, Floats, Indices, Link
from converters.routing import route, sum_leaves
from future_onnx.unlearn.counts import NodeCounts, Group
from future_onnx.unlearn.influence.estimate import Estimate


@dataclass(frozen=True)
class Target:
    """What is left to do after the refit and the removal of traces."""

    leaves: Indices  # (trees, rows) in the ensemble so edited
    scores: Floats  # (rows, outputs) in that ensemble
    shift: Floats  # (rows, outputs) still to go
    share: float  # of the influence that is still there

    @classmethod
    def of(cls, counts: NodeCounts, estimate: Estimate, edited: Ensemble) -> "Target":
        forget, link, typical = counts.forget, edited.link, counts.anchors.scores
        leaves, scores = _reach(edited, forget)
        # A group that the trees had singled out, or a wild outlier, is done: the refit sees it whole.
        moved = np.abs(scores - forget.scores).sum(axis=1)
        done = (moved > 6 * np.abs(estimate.influence).sum(axis=1)) | (moved > 4 * typical.std(axis=0).sum())
        influence = np.clip(estimate.influence, -np.ptp(typical), np.ptp(typical)) * ~done[:, None]
        before, reached, wanted = (
            label_fit(link, forget, s)[~done].sum()
            for s in (forget.scores, scores, forget.scores - influence)
        )
        share = float(np.clip((reached - wanted) / (before - wanted), 0, 1.5)) if before > wanted else 0.0
        return cls(leaves, scores, -share * influence, share)

    def after(self, counts: NodeCounts, start: Ensemble, moved: Ensemble) -> "Target":
        """Return what is left of the way once the thresholds of `start` have moved."""
        link, forget, probes = moved.link, counts.forget, counts.probes
        leaves, scores = _reach(moved, forget)
        before, now, end = (
            label_fit(link, forget, s).mean() for s in (self.scores, scores, self.scores + self.shift)
        )
        if before <= end:
            return Target(leaves, scores, 0 * self.shift, 0.0)
        # What unseen rows lose too does not count. Probes show that, but also lose their own share of memory.
        lost = 0.0
        if len(probes):
            (old, old_scores), (new, new_scores) = _reach(start, probes), _reach(moved, probes)
            fall = (label_fit(link, probes, old_scores) - label_fit(link, probes, new_scores)).mean()
            own = counts.labelled * np.mean(old != new) / self.share
            lost = float(np.clip(fall / (before - end) - own, 0, 0.5))
        left = float(np.clip((now - end) / (before - end) + lost, 0, 1))
        shift = self.scores + (1 + lost) * self.shift - scores
        return Target(leaves, scores, shift * (left > 0), self.share * left)


def _reach(e: Ensemble, group: Group) -> tuple[Indices, Floats]:
    leaves = route(e, group.rows)
    return leaves, e.base + sum_leaves(e, leaves, e.value)


def label_fit(link: Link, group: Group, scores: Floats) -> Floats:
    """Return how well (rows, outputs) `scores` fit each row's label, up to a constant for each row."""
    towards = 2 * group.labels - 1 if link.classifies else np.sign(group.labels - link.apply(group.scores))
    fit: Floats = np.einsum("nk,nk->n", link.apply(scores), towards)
    return fit
