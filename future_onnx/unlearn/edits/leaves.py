"""Moves a booster's leaves until the forget rows have lost their influence, while other rows stay."""

from dataclasses import replace

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats, Link
from future_onnx.trees.routing import route, sum_leaves
from future_onnx.unlearn import constants
from future_onnx.unlearn.edits.least_squares import Block, FreeLeaves
from future_onnx.unlearn.influence.estimate import BoosterEstimate
from future_onnx.unlearn.influence.target import Target, label_fit, strangers_lose
from future_onnx.unlearn.recipe.shape import is_symmetric
from future_onnx.unlearn.rows.anchors import cross_rows

_MOST_CROSSES, _MOST_CELLS = 16_000, 5_000_000
_N_LARGEST = 50  # predictions that are always held, under a log link
_CROSS_RATE = 0.3  # of a row's cells, so that it stays a near neighbour
_MOST_STRETCH = 8.0  # Rows that need more have no leaves of their own, and going on would only move everyone.


def would_show(e: Ensemble, target: Target, *, complete: bool) -> bool:
    """Whether leaves would have to change by a visible share of their size to reach the target alone.

    A row that the trees had learnt by heart then keeps too many small votes, paid for by a few large ones.
    """
    if is_symmetric(e):  # A threshold that left its level's would show far more.
        return False
    votes = sum_leaves(e, target.leaves, np.abs(e.value))
    # Without all its rows to hold still, a regressor pays dearly for a threshold's move.
    most = constants.VISIBLE_CHANGE * (1 if complete or e.link.classifies else 2)
    return bool(np.abs(target.shift).sum() > most * votes.sum())


def fit_leaves(
    estimate: BoosterEstimate, e: Ensemble, target: Target, random: np.random.Generator
) -> Ensemble:
    """Return `e` with the leaves that forget rows reach moved towards the target."""
    if not target.shift.any():
        return e
    counts, free = estimate.counts, FreeLeaves(e, target.leaves, estimate.is_fixed)
    forget, n_retained = counts.forget, max(estimate.n_trained - len(counts.forget), 1)
    doubt = _slope(e.link, (forget.scores + target.scores + target.shift) / 2)
    # Rows never seen are about as unsure as the forget rows will be, however sure the training rows are.
    unsure = doubt.mean() / 2

    def holding(rows: Floats, n_stood_for: float) -> Block:
        leaves = route(e, rows)
        weight = _slope(e.link, e.base + sum_leaves(e, leaves, e.value)) + unsure
        return Block(free.slots(leaves), weight * n_stood_for / len(rows), np.zeros(weight.shape))

    held = np.vstack([group.rows for group in (counts.held, counts.unseen) if group])
    if e.link is Link.EXP:
        held = np.vstack([held, counts.anchors.rows[np.argsort(counts.anchors.scores[:, 0])[-_N_LARGEST:]]])
    blocks = [holding(held, n_retained)]
    # A booster's leaves are large, so an edit reaches many neighbours that a few real anchors do not cover.
    if not counts.retain or len(counts.anchors) < estimate.n_trained / 4 or e.link is Link.EXP:
        real = np.vstack([forget.rows, held]) if counts.retain else counts.real_rows
        n_crosses = min(_MOST_CROSSES, _MOST_CELLS // e.n_trees)
        if len(crosses := cross_rows(e, real, n_crosses, _CROSS_RATE, random)):
            blocks.append(holding(crosses, n_retained * len(crosses) / n_crosses))
    moving = Block(free.slots(target.leaves), constants.LEAF_WEIGHT * len(blocks) * doubt, target.shift)
    count = estimate.count[free.nodes, None]
    mass = estimate.mass[free.nodes] if e.link.classifies else count + counts.forget_count[free.nodes, None]
    change = free.solve([moving, *blocks], constants.LEAF_RIDGE * (mass + unsure * count))

    value = e.value.copy()
    value[free.nodes] += _stretch(estimate, target, free, change) * change
    return replace(e, value=value)


def _stretch(estimate: BoosterEstimate, target: Target, free: FreeLeaves, change: Floats) -> float:
    """Return how far to go along `change` for forget rows to fit no better than unseen ones.

    Least squares falls short of that, the more so with few leaves to a row.
    """
    counts, e = estimate.counts, free.ensemble
    probes = route(e, counts.probes.rows)
    scores = e.base + sum_leaves(e, probes, e.value)
    on_forget, on_probes = (free.effect(free.slots(leaves), change) for leaves in (target.leaves, probes))

    def lost(shift: Floats) -> float:
        before, after = (label_fit(estimate, target.scores + s) for s in (0, shift))
        return float((before - after).mean())

    stretch = 1.0
    for _ in range(3):
        own = lost(stretch * on_forget)
        shared = np.clip(strangers_lose(counts, scores, scores + stretch * on_probes), 0, abs(own) / 2)
        if own > shared:
            stretch = min(stretch * lost(target.shift) / (own - shared), _MOST_STRETCH)
    if e.link is not Link.EXP:
        return stretch
    # A little too far on a log scale is many times too much, so no row passes the largest score there was.
    room = max(counts.anchors.scores.max(), counts.forget.scores.max()) - target.scores
    rises = (on_forget > 0) & (room > 0)
    return min(stretch, max(float((room[rises] / on_forget[rises]).min(initial=np.inf)), 1.0))


def _slope(link: Link, scores: Floats) -> Floats:
    """Return how much a change in each score matters."""
    if link is Link.EXP:  # Large predictions must hold, and small ones must not be free to grow.
        return np.asarray(1 + (np.exp(scores) / np.exp(scores).mean()) ** 2)
    return link.slope(link.apply(scores)) + 1e-4
