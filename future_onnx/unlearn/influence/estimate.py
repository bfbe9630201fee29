"""What a model owes to the forget rows, as worked out by `forest` or `booster`."""

from dataclasses import dataclass, replace

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Flags, Floats
from future_onnx.unlearn.influence.booster.training import Training
from future_onnx.unlearn.losses import Loss
from future_onnx.unlearn.options import Knowledge, Outcome, Recipe, Technique
from future_onnx.unlearn.recipe.weights import relative
from future_onnx.unlearn.rows.counts import NodeCounts


@dataclass(frozen=True)
class Estimate:
    counts: NodeCounts  # with the rows' weights as read
    recipe: Recipe
    complete: bool  # every training row was stated or shown to be given
    n_trained: float  # rows that trained the model: stated, counted or roughly guessed
    influence: Floats  # (forget rows, outputs) how far each moved its own score, choice of splits included
    count: Floats  # (nodes,) of retained rows, given or not

    @property
    def knowledge(self) -> Knowledge:
        return "all" if self.complete else "sample" if self.counts.retain else "none"

    def outcome(self, edited: Ensemble, technique: Technique) -> Outcome:
        counts, weights = self.counts, self.counts.class_weights
        recipe = replace(self.recipe, class_weights=None if weights is None else relative(weights))
        return Outcome(
            edited, self.knowledge, counts.others, technique, recipe=recipe, used_unseen=bool(counts.unseen)
        )


@dataclass(frozen=True)
class BoosterEstimate(Estimate):
    """With what a fit of the leaves needs."""

    refitted: Ensemble  # the same splits, with the leaves that the retained rows alone would have given
    mass: Floats  # (nodes, width) the curvature of the training loss in each leaf
    is_fixed: Flags  # (nodes, width) leaves that must keep their value
    aim: float  # the share of the influence that the edit is to remove
    training: Training

    @property
    def loss(self) -> Loss:
        return self.training.loss


def within_range(counts: NodeCounts, influence: Floats) -> Floats:
    """Cut the influence short of taking a row further out than the model puts all but a few others."""
    scores = counts.forget.scores
    low, high = np.quantile(counts.anchors.scores, [0.01, 0.99], axis=0)
    if counts.ensemble.link.classifies:  # A rare class is seldom predicted, yet may be the runner-up.
        low, high = counts.anchors.scores.min(), counts.anchors.scores.max()
    return scores - np.clip(scores - influence, np.minimum(low, scores), np.maximum(high, scores))
