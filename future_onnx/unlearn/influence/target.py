"""Where the forget rows should end up."""

from dataclasses import dataclass

import numpy as np

from converters.ensemble import Ensemble, Floats, Indices, Link
from converters.routing import route, sum_leaves
from future_onnx.unlearn.influence.census import Census, Group
from future_onnx.unlearn.influence.estimate import Estimate


@dataclass(frozen=True)
class Target:
    """What is left to do after the refit and the removal of traces."""

    leaves: Indices  # (trees, rows) in the ensemble so edited
    scores: Floats  # (rows, outputs) in that ensemble
    shift: Floats  # (rows, outputs) still to go
    share: float  # of the influence that is still there

    @classmethod
    def of(cls, census: Census, estimate: Estimate, edited: Ensemble) -> "Target":
        forget, link, typical = census.forget, edited.link, census.anchors.scores
        leaves = route(edited, forget.rows)
        scores = edited.base + sum_leaves(edited, leaves, edited.value)
        # A group that the trees had singled out, or a wild outlier, is done: the refit sees it whole.
        moved = np.abs(scores - forget.scores).sum(axis=1)
        done = (moved > 6 * np.abs(estimate.influence).sum(axis=1)) | (moved > 4 * typical.std(axis=0).sum())
        influence = np.clip(estimate.influence, -np.ptp(typical), np.ptp(typical)) * ~done[:, None]
        if not link.classifies and edited.value.shape[1] > 1:
            # Splits shared by several targets were chosen for the one with the largest units.
            influence *= typical.std(axis=0) / max(typical.std(axis=0).max(), 1e-300)
        before, reached, wanted = (
            label_fit(link, forget, s)[~done].sum()
            for s in (forget.scores, scores, forget.scores - influence)
        )
        share = float(np.clip((reached - wanted) / (before - wanted), 0, 1.5)) if before > wanted else 0.0
        return cls(leaves, scores, -share * influence, share)


def label_fit(link: Link, group: Group, scores: Floats) -> Floats:
    """Return how well (rows, outputs) `scores` fit each row's label, up to a constant for each row."""
    towards = 2 * group.labels - 1 if link.classifies else np.sign(group.labels - link.apply(group.scores))
    fit: Floats = np.einsum("nk,nk->n", link.apply(scores), towards)
    return fit
