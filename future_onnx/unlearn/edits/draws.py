"""Takes the forget rows out of a forest's leaves, leaving only values that training could give.

A leaf of several labels loses one of the row's draws. Where its size and not its depth ended the growth, the
draw passes to someone else, or the row's leaves would pile up at the trainer's least size. Any other leaf
goes, and its sibling takes over. Each row takes the cheapest of these steps until it scores as if unseen.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices, Link
from future_onnx.trees.routing import route, sum_leaves
from future_onnx.trees.sweeps import descend
from future_onnx.unlearn import constants
from future_onnx.unlearn.edits.pruning import drop, has_common_label, is_mixed, is_pinned, siblings
from future_onnx.unlearn.fractions import guess_draws, label_unit
from future_onnx.unlearn.influence.contrasts import dots
from future_onnx.unlearn.recipe.shape import depth_limit
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import Group, per_class

Positions = NDArray[np.intp]

_PACE = 0.5, 1.0, 1.0, 1.0  # of what is left, in each round; rows that share leaves also move each other
_SCATTER = 1.5  # of a cost's logarithm. Always taking the cheapest step would leave a pattern.
_SPREAD = 0.25  # of the gap between a forgotten label and its neighbours
_LEAST_COST = 2.0  # rows that a step may move, for a row with nothing to lose


@dataclass(frozen=True)
class _Leaves:
    """What is known or guessed of each node."""

    count: Floats  # of retained rows
    draws: Floats | None  # NaN where unknown; None if no value may change
    unit: float | None  # of the labels' grid
    bounds: tuple[float, float]  # of the forest's votes and the retained labels
    pinned: Flags
    deepest: Flags  # leaves at the depth limit
    common: Flags  # leaves that may hold any number of rows, and so stay


@dataclass(frozen=True)
class _Steps:
    """What could be done for each of (steps,) pairs of a forget row and a leaf that it reaches."""

    change: Floats  # (steps, outputs) in the sum of the leaf's labels
    leaves: Indices
    votes: Floats  # (steps, outputs) that the row would get instead
    n_others: Floats  # rows that would move with it
    redraws: Flags  # a draw, rather than the whole leaf


def take_out(
    counts: NodeCounts, e: Ensemble, wanted: Floats, count: Floats, random: np.random.Generator, *,
    keeps_leaves: bool,
) -> Ensemble:  # fmt: skip
    """Move the forget rows to (rows, outputs) `wanted`. (nodes,) `count` guesses the retained rows."""
    if e.value.shape[1] < e.n_outputs:  # Each class has its own copy of a tree, which would fall out of step.
        return e
    forget, towards = counts.forget, _towards_labels(e, counts.forget, wanted)
    unit = label_unit(e, forget.labels)
    votes = np.vstack([e.value[e.is_leaf] * e.n_voters, counts.anchors.labels - e.base])
    draws = None if keeps_leaves else guess_draws(e, route(e, forget.rows), count, unit, random)
    bounds = (0.0, 1.0) if e.link is Link.PROBABILITY else (votes.min(), votes.max())
    deepest = counts.ensemble.depth == (depth_limit(counts.ensemble) or -2)
    known = _Leaves(count, draws, unit, bounds, is_pinned(counts.ensemble), deepest, has_common_label(e))
    influence = np.einsum("nk,nk->n", forget.scores - wanted, towards).clip(0)
    expected, shared = None, 0.0
    for pace in _PACE:
        leaves = route(e, forget.rows)
        excess = np.einsum("nk,nk->n", e.base + sum_leaves(e, leaves, e.value) - wanted, towards)
        # What a row loses through other rows' steps, strangers lose too, so it does not count.
        if expected is not None:
            shared = float(
                np.clip(shared + (expected - excess.sum()) / (influence.sum() or 1), 0, constants.MOST_SHARED)
            )
        expected, excess = excess.sum(), excess + shared * influence
        if excess.sum() <= 0:
            break
        behind = np.flatnonzero(excess > 0)
        rows = np.repeat(behind, e.n_trees)
        steps = _offer(e, forget, rows, leaves[:, behind].T.ravel(), known, random)
        own = e.value[steps.leaves] * e.n_voters
        gain, lead = (dots(own - to, towards[rows])[:, 0] for to in (steps.votes, wanted[rows] - e.base))
        # A leaf goes for its own vote, whatever takes over. Were that asked too, each leaf that stayed would
        # have a twin that suits the row better.
        may_take = (np.abs(gain) > 1e-9) & (np.where(steps.redraws, gain, lead) > 0)
        cost = steps.n_others * np.abs(gain)
        gain *= may_take & (cost < _LEAST_COST + constants.MOST_STEP_COST * excess[rows])
        # Rows already past their mark count against the others, so that the whole does not overshoot.
        quota = pace * e.n_voters * excess[behind] * excess.sum() / excess[behind].sum()
        chosen = _choose(gain, cost, quota, random)
        e, expected = _take(e, steps, chosen, known), expected - gain[chosen].sum() / e.n_voters
    return e


def _towards_labels(e: Ensemble, forget: Group, wanted: Floats) -> Floats:
    """Return the (rows, outputs) way to each row's label: in probability, or else in typical errors."""
    if e.link is Link.PROBABILITY:
        return 2 * forget.labels - 1 if e.n_outputs == 1 else forget.labels
    error = float(np.abs(forget.labels - wanted).sum(axis=1).mean())
    towards: Floats = np.sign(forget.scores - wanted) / (error or 1.0)
    return towards


def _offer(
    e: Ensemble, forget: Group, rows: Positions, leaves: Indices, known: _Leaves, random: np.random.Generator
) -> _Steps:
    labels, own, others = forget.labels[rows] - e.base, e.value[leaves] * e.n_voters, siblings(e, leaves)
    votes, pinned = e.value[descend(e, others, forget.rows, rows)] * e.n_voters, known.pinned[others, None]
    may_change = known.draws is not None and e.link is Link.PROBABILITY
    votes = np.where(pinned, _rival(labels, own, votes) if may_change else own, votes)
    if e.link is Link.PROBABILITY:  # A mixed leaf held other rows, however few it is guessed to hold.
        votes = np.where((own * (1 - own)).max(axis=1, keepdims=True) > 1e-6, own, votes)
    votes = np.where(known.common[leaves, None], own, votes)
    n_left = (np.full(len(rows), np.nan) if known.draws is None else known.draws[leaves]) - 1
    rest = own + (own - labels) / n_left[:, None]  # the mean of the other draws
    is_passed = ~known.deepest[leaves, None]
    heirs = _heirs(e, labels, rest, known.unit, random)
    new = np.where(is_passed, own + (heirs - labels) / (n_left[:, None] + 1), rest)
    redraws = _is_within(rest, known.bounds) & _is_within(new, known.bounds)
    votes[redraws] = new[redraws]
    change = (heirs + e.base) * is_passed - (labels + e.base)
    return _Steps(change, leaves, votes, np.where(redraws, n_left, known.count[leaves]), redraws)


def _heirs(
    e: Ensemble, labels: Floats, others: Floats, unit: float | None, random: np.random.Generator
) -> Floats:
    """Return the labels that take over the draws, given the (steps, outputs) means of the other rows."""
    if e.link is not Link.PROBABILITY:
        # One at exactly the others' mean would leave a rounder number than chance does.
        near = others + e.base + (others - labels) * random.uniform(-_SPREAD, _SPREAD, others.shape)
        return (np.rint(near / unit) * unit if unit else near) - e.base
    odds = per_class(others) * (1 - per_class(labels)) / random.exponential(size=per_class(labels).shape)
    return np.eye(odds.shape[1])[odds.argmax(axis=1), -e.n_outputs :]


def _rival(labels: Floats, own: Floats, next_door: Floats) -> Floats:
    """Return the votes of leaves that cannot be deleted, and pass to the strongest other class next door."""
    if labels.shape[1] == 1:
        rival, share = 1 - labels, np.abs(next_door - labels)
    else:
        rival = 1.0 * (np.arange(labels.shape[1]) == (next_door - labels).argmax(axis=1, keepdims=True))
        share = (next_door * rival).sum(axis=1, keepdims=True)
    return np.where(share > 1e-6, rival, own)


def _is_within(votes: Floats, bounds: tuple[float, float]) -> Flags:
    slack = 1e-4 * (bounds[1] - bounds[0])
    return np.asarray(((votes >= bounds[0] - slack) & (votes <= bounds[1] + slack)).all(axis=1))


def _choose(gain: Floats, cost: Floats, quota: Floats, random: np.random.Generator) -> Positions:
    """Return the steps that fill each row's quota, on average, in rough order of cost."""
    order = np.argsort((cost * random.lognormal(0, _SCATTER, len(cost))).reshape(len(quota), -1), axis=1)
    order += np.arange(0, len(cost), order.shape[1])[:, None]
    gains = gain[order]
    reached = np.cumsum(gains, axis=1) - gains * random.random((len(quota), 1))
    chosen: Positions = order[(gains != 0) & (np.maximum.accumulate(reached, axis=1) < quota[:, None])]
    return chosen


def _take(e: Ensemble, steps: _Steps, chosen: Positions, known: _Leaves) -> Ensemble:
    """Take the chosen steps, and keep the draws up to date."""
    redrawn, whole = chosen[steps.redraws[chosen]], chosen[~steps.redraws[chosen]]
    pinned = known.pinned[siblings(e, steps.leaves[whole])]
    if (draws := known.draws) is not None:
        leaves, place, n_gone = np.unique(steps.leaves[redrawn], return_inverse=True, return_counts=True)
        sums = (e.value[leaves] * e.n_voters + e.base) * draws[leaves, None]
        if known.unit:
            whole_sums = np.rint(sums / known.unit) * known.unit
            sums = np.where(np.isclose(sums, whole_sums, rtol=1e-6, atol=0), whole_sums, sums)
        np.add.at(sums, place, steps.change[redrawn])
        n_left = draws[leaves] - n_gone * known.deepest[leaves]
        votes = sums / np.maximum(n_left, 1)[:, None] - e.base
        had_them, value = _is_within(votes, known.bounds) & (n_left > 0), e.value.copy()
        if e.reweighted and e.link.classifies:  # Only the top class may count, and then for all of its rows.
            had_them &= per_class(votes).argmax(axis=1) == per_class(value[leaves] * e.n_voters).argmax(
                axis=1
            )
        value[leaves[had_them]] = np.clip(votes[had_them], *known.bounds) / e.n_voters
        draws[leaves[had_them]] = np.where(n_left > 1, n_left, np.nan)[had_them]
        value[steps.leaves[whole[pinned]]] = steps.votes[whole[pinned]] / e.n_voters
        e = replace(e, value=value)
        if e.link is Link.PROBABILITY:
            changed = steps.leaves[chosen]
            draws[changed[~is_mixed(e, changed)]] = np.nan
    return drop(e, steps.leaves[whole[~pinned]])
