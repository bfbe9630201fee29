"""Moves leaves so that the forget rows lose what is left of their influence, and other rows stay."""

from dataclasses import dataclass, replace

import numpy as np

from converters.ensemble import Ensemble, Floats, Indices, Link
from converters.routing import route, sum_leaves, sum_rows
from future_onnx.unlearn.calibrated.census import Census, Group
from future_onnx.unlearn.calibrated.estimate import Estimate

_N_STEPS = 12
_MAX_STRETCH = 8.0
LOG = {}


def n_held(ensemble: Ensemble) -> int:
    """Return how many anchors the fit uses, probes included. More would only refine what is already small."""
    return 3000 + int(np.clip(4_000_000 // (ensemble.n_trees * ensemble.value.shape[1]), 2000, 8000))


@dataclass(frozen=True)
class Target:
    """Where the forget rows should end up, given an ensemble that has moved them part of the way."""

    leaves: Indices  # (trees, rows) in that ensemble
    scores: Floats  # (rows, outputs) in that ensemble
    shift: Floats  # (rows, outputs) still to go
    share: float  # of the influence that is still there

    @classmethod
    def of(cls, census: Census, estimate: Estimate, edited: Ensemble) -> "Target":
        forget, link, influence = census.forget, edited.link, estimate.influence
        leaves = route(edited, forget.rows)
        scores = edited.base + sum_leaves(edited, leaves, edited.value)
        # Rows of a group that the trees had singled out, and wild outliers, are done: the refit sees them whole.
        moved = np.abs(scores - forget.scores).sum(axis=1)
        done = (moved > 6 * np.abs(influence).sum(axis=1)) | (moved > 4 * census.anchors.scores.std(axis=0).sum())
        influence = np.clip(influence, *np.ptp(census.anchors.scores) * np.array([-1, 1])) * ~done[:, None]
        before, reached, wanted = (
            _fit(link, forget, s)[~done].sum() for s in (forget.scores, scores, forget.scores - influence)
        )
        share = float(np.clip((reached - wanted) / (before - wanted), 0, 1.5)) if before > wanted else 0.0
        return cls(leaves, scores, -share * influence, share)


def fit_leaves(census: Census, estimate: Estimate, edited: Ensemble, target: Target) -> Ensemble:
    """Return `edited` with the leaves that forget rows reach moved towards the target."""
    e, link, forget, n_probes = edited, edited.link, census.forget, len(census.probes)
    if not target.shift.any():
        return edited
    anchors = census.anchors[: n_held(e)]
    touched = np.zeros(e.n_nodes, bool)
    touched[target.leaves] = True
    nodes = np.flatnonzero(touched)
    # The fit works on those leaves alone. A tree's other leaves share a slot, a cache line apart, that stays 0.
    slot = np.where(touched, np.cumsum(touched) - 1, len(nodes) + 8 * e.tree).astype(np.int32)
    n_slots = len(nodes) + 8 * e.n_trees
    anchor_leaves = anchors.leaves if e.left is census.ensemble.left else route(e, anchors.rows)
    forget_slots, anchor_slots = slot[target.leaves], slot[anchor_leaves]

    # Rows never seen are as unsure as the forget rows will be, however sure the model is of its training rows.
    doubt = link.slope(link.apply((forget.scores + target.scores + target.shift) / 2)) + 1e-4
    held, unsure = anchors.scores[n_probes:], FLOOR * doubt.mean()
    holding = (link.slope(link.apply(held)) + unsure) * (estimate.n_trained - len(forget)) / len(held)
    lean = np.zeros(held.shape) if estimate.lean is None else target.share * estimate.lean[n_probes:]
    stiffness = estimate.stiffness * (estimate.mass[nodes] + unsure * estimate.count[nodes, None])

    def solve(rows: slice) -> Floats:
        slots = np.hstack([forget_slots[:, rows], anchor_slots[:, n_probes:]])
        weight, shift = np.vstack([estimate.urgency * doubt[rows], holding]), np.vstack([target.shift[rows], lean])
        return _solve(e, slots, weight, shift, stiffness, n_slots)

    change = solve(slice(None))
    if census.labelled:
        probes, probe_slots, probe_change, times = census.probes, anchor_slots[:, :n_probes], change, 1.0
    else:  # Half of the forget rows show what the other half's edit does to real rows.
        probes, probe_slots, probe_change, times = forget[1::2], forget_slots[:, 1::2], solve(slice(None, None, 2)), 2.0
    probe_slots = np.ascontiguousarray(probe_slots)
    goal = (_fit(link, forget, target.scores) - _fit(link, forget, target.scores + target.shift)).mean()
    gap, start, noise = goal / target.share, e.value[nodes], estimate.noise[nodes]
    all_noise = float(np.einsum("nk,nk->", census.ensemble.value, estimate.noise))

    def attempt(stretch: float) -> tuple[Floats, float]:
        """Return the leaves, and how much they close the gap between forget rows and rows never seen."""
        value = _feasible(e, start, start + stretch * change)
        moved = np.vstack([value - start, np.zeros((n_slots - len(nodes), value.shape[1]))])
        drop = _drop(link, forget, target.scores, sum_leaves(e, forget_slots, moved))
        # Unseen rows lose what the probes lose, less the part of that which was the probes' own memorisation.
        moved[: len(nodes)] = _feasible(e, start, start + stretch * probe_change) - start
        spill = times * _drop(link, probes, probes.scores, sum_leaves(e, probe_slots, moved)) if len(probes) >= 25 else 0.0
        own = -gap * np.einsum("nk,nk->", value - start, noise) / all_noise if all_noise > 0 else 0.0
        LOG.update(a=stretch, spill=spill / gap, own=own / gap, share=target.share)
        return value, drop - max(spill - own, 0) * SP[bool(census.retain)]

    # Least squares falls short, and the more so with few leaves to a row. The gap is nearly linear in the step.
    stretch = 1.0
    for _ in range(3):
        closed = attempt(stretch)[1]
        if closed > 0:
            stretch = min(stretch * goal / closed, _MAX_STRETCH)
    value = e.value.copy()
    value[nodes] = attempt(stretch)[0]
    return replace(e, value=value)


SP = [1.0, 1.0]
FLOOR = 0.5


def _fit(link: Link, group: Group, scores: Floats) -> Floats:
    """Return how well (rows, outputs) `scores` fit each row's label, up to a constant for each row."""
    towards = 2 * group.labels - 1 if link.classifies else np.sign(group.labels - link.apply(group.scores))
    fit: Floats = (link.apply(scores) * towards).sum(axis=1)
    return fit


def _drop(link: Link, group: Group, scores: Floats, change: Floats) -> float:
    return float((_fit(link, group, scores) - _fit(link, group, scores + change)).mean())


def _feasible(e: Ensemble, old: Floats, new: Floats) -> Floats:
    """Keep a forest's leaves shares of their tree's vote. One below 0 would change how onnxruntime reads all."""
    if e.link is not Link.PROBABILITY:
        return new
    if new.shape[1] == 1:
        return np.clip(new, 0, np.maximum(old, 1 / e.n_voters))
    new = np.maximum(new, 0)
    total = new.sum(axis=1, keepdims=True)
    return np.where(total > 0, new * (old.sum(axis=1, keepdims=True) / np.maximum(total, 1e-300)), old)


def _solve(e: Ensemble, slots: Indices, weight: Floats, shift: Floats, stiffness: Floats, n_slots: int) -> Floats:
    """Minimise sum(weight * (rows' change - shift)^2) + sum(stiffness * change^2) by conjugate gradients.

    The unknowns are the first `len(stiffness)` slots; `slots` is (trees, rows).
    """
    n, shape = len(stiffness), (n_slots, e.value.shape[1])

    def gather(amounts: Floats) -> Floats:
        return sum_rows(e, slots, amounts, np.zeros(shape))[:n]

    scale, residual = 1 / (gather(weight) + stiffness), gather(weight * shift)
    change, padded, energy = np.zeros(residual.shape), np.zeros(shape), 1.0
    direction = padded[:n]
    for _ in range(_N_STEPS):
        step = scale * residual
        energy, previous = np.einsum("nk,nk->", residual, step), energy
        if energy <= 0:
            break
        direction *= energy / previous
        direction += step
        response = gather(weight * sum_leaves(e, slots, padded)) + stiffness * direction
        length = energy / np.einsum("nk,nk->", direction, response)
        change += length * direction
        residual -= length * response
    return change
