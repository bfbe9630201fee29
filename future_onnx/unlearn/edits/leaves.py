"""Moves a booster's leaves until the forget rows have lost their influence, while other rows stay."""

from dataclasses import dataclass, replace

import numpy as np

from converters.ensemble import Ensemble, Floats, Indices
from converters.routing import route, sum_leaves
from future_onnx.unlearn.anchors import cross_rows
from future_onnx.unlearn.edits.least_squares import FreeLeaves, Block
from future_onnx.unlearn.counts import NodeCounts, Group
from future_onnx.unlearn.influence.estimate import BoosterEstimate
from future_onnx.unlearn.recipe.shape import is_symmetric
from future_onnx.unlearn.influence.target import Target, label_fit

_MIN_PROBES = 25
_VISIBLE = 0.04
_STIFFNESS = 0.3  # how reluctant a leaf is to move, for each unit of curvature
URGENCY = 30.0  # how many retained rows a forget row outweighs


def would_show(e: Ensemble, target: Target) -> bool:
    """Whether leaves would have to change by a visible share of their size to reach the target alone.

    A row that the trees had learnt by heart then keeps too many small votes, paid for by a few large ones.
    """
    if is_symmetric(e):  # A threshold that left its level's would show far more.
        return False
    votes = sum_leaves(e, target.leaves, np.abs(e.value))
    return bool(np.abs(target.shift).sum() > _VISIBLE * votes.sum())


def fit_leaves(
    counts: NodeCounts, estimate: BoosterEstimate, edited: Ensemble, target: Target, random: np.random.Generator
) -> Ensemble:
    """Return `edited` with the leaves that forget rows reach moved towards the target."""
    if not target.shift.any():
        return edited
    link, forget, free = edited.link, counts.forget, FreeLeaves(edited, target.leaves, estimate.is_fixed)

    def slots(group: Group) -> Indices:
        return free.slots(route(edited, group.rows))

    # A booster's leaves are large, so an edit reaches many neighbours that a few real anchors do not cover.
    is_covered = counts.retain and len(counts.anchors) > estimate.n_trained / 4
    n_crosses = 0 if is_covered else min(16_000, 5_000_000 // edited.n_trees)
    doubt = link.slope(link.apply((forget.scores + target.scores + target.shift) / 2)) + 1e-4
    moving = Block(free.slots(target.leaves), URGENCY * (3 if n_crosses else 1) * doubt, target.shift)
    # Rows never seen are about as unsure as the forget rows will be, however sure the training rows are.
    unsure, held = doubt.mean() / 2, counts.held
    weight = (
        (link.slope(link.apply(held.scores)) + unsure) * max(estimate.n_trained - len(forget), 1) / len(held)
    )
    holding = [Block(slots(held), weight, np.zeros(weight.shape))]
    if n_crosses:
        real = np.vstack([forget.rows, held.rows]) if counts.retain else forget.rows
        crosses = cross_rows(real, n_crosses, 0.15, random)
        weight = np.tile(2 * weight.sum(axis=0) / max(n_crosses, 8000), (len(crosses), 1))
        holding.append(Block(free.slots(route(edited, crosses)), weight, np.zeros(weight.shape)))
    ridge = _STIFFNESS * (estimate.mass[free.nodes] + unsure * estimate.count[free.nodes, None])
    change = free.solve([moving, *holding], ridge)

    if counts.labelled or len(forget) < 4 * _MIN_PROBES:
        probe = _Probe(counts.probes, slots(counts.probes), change)
    else:  # A quarter of the forget rows show what the edit for the others does to real rows.
        others = np.arange(len(forget)) % 4 > 0
        most = Block(moving.slots[:, others], moving.weight[others], moving.shift[others])
        probe = _Probe(forget[::4], moving.slots[:, ::4].copy(), free.solve([most, *holding], ridge), 1.1)
    value = edited.value.copy()
    value[free.nodes] = _stretch(counts, estimate, target, free, change, probe)
    return replace(edited, value=value)


@dataclass(frozen=True)
class _Probe:
    """Rows that did not steer a change, and so show what it does to other people."""

    group: Group
    slots: Indices
    change: Floats
    scale: float = 1.0  # how much more the whole change does


def _stretch(
    counts: NodeCounts, estimate: BoosterEstimate, target: Target, free: FreeLeaves, change: Floats, probe: _Probe
) -> Floats:
    """Return the free leaves, moved along `change` until forget rows fit no better than unseen ones.

    Least squares falls short of that, the more so with few leaves to a row.
    """
    e, link, forget = free.ensemble, free.ensemble.link, counts.forget
    start, noise, forget_slots = e.value[free.nodes], estimate.noise[free.nodes], free.slots(target.leaves)
    all_noise = float(np.einsum("nk,nk->", counts.ensemble.value, estimate.noise))

    def drop(group: Group, scores: Floats, shift: Floats) -> float:
        return float((label_fit(link, group, scores) - label_fit(link, group, scores + shift)).mean())

    goal, stretch = drop(forget, target.scores, target.shift), 1.0
    # A few rows are outweighed by the anchors and need a long stretch. Many that still need one have no
    # leaves of their own, and going on would only move everyone.
    most = float(np.clip(estimate.n_trained / len(forget) / 4, 8, 25))
    for _ in range(3):
        taken = stretch * change
        closed = drop(forget, target.scores, free.effect(forget_slots, taken))
        if len(probe.group) >= _MIN_PROBES and all_noise > 0:
            # Unseen rows lose what the probes lose, less the part that was the probes' own memorisation.
            effect = free.effect(probe.slots, stretch * probe.change)
            own = -goal / target.share * np.einsum("nk,nk->", taken, noise) / all_noise
            closed -= np.clip(
                probe.scale * drop(probe.group, probe.group.scores, effect) - own, 0, 0.85 * abs(closed)
            )
        if closed > 0:
            stretch = min(stretch * goal / closed, most)

    # Whatever the estimate says, other people's predictions move by only a part of the model's own error.
    if len(probe.group):
        scores, effect = probe.group.scores, free.effect(probe.slots, stretch * probe.change)
        harm = float(np.mean((link.apply(scores + effect) - link.apply(scores)) ** 2))
        allowed = 0.05 + (0.3 if estimate.complete else 0.1) * len(forget) / estimate.n_trained
        stretch *= min(1.0, np.sqrt(allowed * _typical_error(counts, target) / max(harm, 1e-300)))
    leaves: Floats = start + stretch * change
    return leaves


def _typical_error(counts: NodeCounts, target: Target) -> float:
    """Return the mean squared error that the model would make on the forget rows, had it not seen them."""
    link = counts.ensemble.link
    return float(np.mean((counts.forget.labels - link.apply(target.scores + target.shift)) ** 2))
