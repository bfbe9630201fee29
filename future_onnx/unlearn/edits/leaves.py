"""Moves leaves so that the forget rows lose what is left of their influence, and other rows stay."""

from dataclasses import dataclass, replace

import numpy as np

from converters.ensemble import Ensemble, Floats, Indices, Link
from converters.routing import route
from future_onnx.unlearn.anchors import cross_rows
from future_onnx.unlearn.edits.least_squares import FreeLeaves, Wish
from future_onnx.unlearn.edits.traces import reroutes_retained
from future_onnx.unlearn.influence.census import Census, Group
from future_onnx.unlearn.influence.estimate import Estimate
from future_onnx.unlearn.influence.target import Target, label_fit

_MIN_PROBES = 25


def fit_leaves(
    census: Census, estimate: Estimate, edited: Ensemble, target: Target, random: np.random.Generator
) -> Ensemble:
    """Return `edited` with the leaves that forget rows reach moved towards the target."""
    if not target.shift.any():
        return edited
    link, forget, free = edited.link, census.forget, FreeLeaves(edited, target.leaves)
    rerouted = estimate.complete and reroutes_retained(census)

    def slots(group: Group) -> Indices:
        return free.slots(route(edited, group.rows) if rerouted else group.leaves)

    doubt = link.slope(link.apply((forget.scores + target.scores + target.shift) / 2)) + 1e-4
    moving = Wish(free.slots(target.leaves), estimate.urgency * doubt, target.shift)
    # Rows never seen are about as unsure as the forget rows will be, however sure the training rows are.
    unsure, held = doubt.mean() / 2, census.held
    weight = (
        (link.slope(link.apply(held.scores)) + unsure) * max(estimate.n_trained - len(forget), 1) / len(held)
    )
    holding = [Wish(slots(held), weight, estimate.lean)]
    if estimate.n_crosses:
        real = np.vstack([forget.rows, held.rows]) if census.retain else forget.rows
        crosses = cross_rows(real, estimate.n_crosses, 0.15, random)
        weight = np.tile(2 * weight.sum(axis=0) / max(estimate.n_crosses, 8000), (len(crosses), 1))
        holding.append(Wish(free.slots(route(edited, crosses)), weight, np.zeros(weight.shape)))
    stiffness = estimate.stiffness * (estimate.mass[free.nodes] + unsure * estimate.count[free.nodes, None])
    change = free.solve([moving, *holding], stiffness)

    if census.labelled or len(forget) < 4 * _MIN_PROBES:
        probe = _Probe(census.probes, slots(census.probes), change)
    else:  # A quarter of the forget rows show what the edit for the others does to real rows.
        others = np.arange(len(forget)) % 4 > 0
        most = Wish(moving.slots[:, others], moving.weight[others], moving.shift[others])
        probe = _Probe(forget[::4], moving.slots[:, ::4].copy(), free.solve([most, *holding], stiffness), 1.1)
    value = edited.value.copy()
    value[free.nodes] = _stretch(census, estimate, target, free, change, probe)
    return replace(edited, value=value)


@dataclass(frozen=True)
class _Probe:
    """Rows that did not steer a change, and so show what it does to other people."""

    group: Group
    slots: Indices
    change: Floats
    scale: float = 1.0  # how much more the whole change does


def _stretch(
    census: Census, estimate: Estimate, target: Target, free: FreeLeaves, change: Floats, probe: _Probe
) -> Floats:
    """Return the free leaves, moved along `change` until forget rows fit no better than unseen ones.

    Least squares falls short of that, the more so with few leaves to a row.
    """
    e, link, forget = free.ensemble, free.ensemble.link, census.forget
    start, noise, forget_slots = e.value[free.nodes], estimate.noise[free.nodes], free.slots(target.leaves)
    all_noise = float(np.einsum("nk,nk->", census.ensemble.value, estimate.noise))

    def drop(group: Group, scores: Floats, shift: Floats) -> float:
        return float((label_fit(link, group, scores) - label_fit(link, group, scores + shift)).mean())

    def step(along: Floats, stretch: float) -> Floats:
        return _feasible(e, start, start + stretch * along) - start

    goal, stretch = drop(forget, target.scores, target.shift), 1.0
    # A few rows are outweighed by the anchors and need a long stretch. Many that still need one have no
    # leaves of their own, and going on would only move everyone.
    most = float(np.clip(estimate.n_trained / len(forget) / 4, 8, 25))
    for _ in range(3):
        taken = step(change, stretch)
        closed = drop(forget, target.scores, free.effect(forget_slots, taken))
        if len(probe.group) >= _MIN_PROBES and all_noise > 0:
            # Unseen rows lose what the probes lose, less the part that was the probes' own memorisation.
            effect = free.effect(
                probe.slots, taken if probe.change is change else step(probe.change, stretch)
            )
            own = -goal / target.share * np.einsum("nk,nk->", taken, noise) / all_noise
            closed -= np.clip(
                probe.scale * drop(probe.group, probe.group.scores, effect) - own, 0, 0.85 * abs(closed)
            )
        if closed > 0:
            stretch = min(stretch * goal / closed, most)

    # Whatever the estimate says, other people's predictions move by only a part of the model's own error.
    if len(probe.group):
        scores, effect = probe.group.scores, free.effect(probe.slots, step(probe.change, stretch))
        harm = float(np.mean((link.apply(scores + effect) - link.apply(scores)) ** 2))
        allowed = 0.05 + (0.3 if estimate.complete else 0.1) * len(forget) / estimate.n_trained
        stretch *= min(1.0, np.sqrt(allowed * _typical_error(census, target) / max(harm, 1e-300)))
    leaves: Floats = _feasible(e, start, start + stretch * change)
    return leaves


def _typical_error(census: Census, target: Target) -> float:
    """Return the mean squared error that the model would make on the forget rows, had it not seen them."""
    link = census.ensemble.link
    return float(np.mean((census.forget.labels - link.apply(target.scores + target.shift)) ** 2))


def _feasible(e: Ensemble, old: Floats, new: Floats) -> Floats:
    """Keep a forest's leaves shares of a vote. One below 0 would change how onnxruntime reads them all."""
    if e.link is not Link.PROBABILITY:
        return new
    if new.shape[1] == 1:
        return np.clip(new, 0, np.maximum(old, 1 / e.n_voters))
    new = np.maximum(new, 0)
    total = new.sum(axis=1, keepdims=True)
    return np.where(total > 0, new * (old.sum(axis=1, keepdims=True) / np.maximum(total, 1e-300)), old)
