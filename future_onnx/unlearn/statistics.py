"""Corrects the statistics that a file keeps of its training rows, so that they give no one away.

With all the retained rows, nodes are counted afresh. Otherwise the forget rows are subtracted. Either way
the result keeps the rules that the trainer's did, since the leaves that broke one would meet in a forgotten
person: children add up to their parent, no leaf is below the least size, a forest's leaf is a mean over its
draws, and a gain follows from the leaves below it.
"""

from dataclasses import dataclass, replace

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats, Link
from future_onnx.trees.restructure import origins
from future_onnx.trees.routing import route, sum_leaves, sum_rows
from future_onnx.trees.sweeps import count, shrunk_mean, sum_up
from future_onnx.unlearn.edits.values import NO_BOUND, ROUNDING
from future_onnx.unlearn.fractions import denominators, label_unit
from future_onnx.unlearn.losses import Loss, parse_loss, usual_loss
from future_onnx.unlearn.options import Examples, Given, Outcome, Recipe
from future_onnx.unlearn.recipe.shape import Family, rounds_of
from future_onnx.unlearn.rows.group import encode, per_class

_CELLS_PER_BATCH = 10_000_000  # rows times trees
_PILE = 4  # leaves of about one size that show it to be the trainer's limit
_BRANCH = 64  # the rows of so many typical leaves
_SMALL_NODE = 40  # rows: twice the usual least leaf of a booster


def correct_statistics(
    original: Ensemble, family: Family, given: Given, outcome: Outcome, seed: int
) -> Ensemble:
    """Return the outcome's ensemble with the statistics of `original`, less the forget rows."""
    e = outcome.ensemble
    if original.count is None and original.weight is None:
        return e if e.gain is e.extremes is None else replace(e, gain=None, extremes=None)
    recounts = outcome.knowledge == "all" or origins(e).min() < 0  # Only regrowing, on most rows, adds nodes.
    retain = given.retain.everyone() if given.retain and recounts else None
    training = _Training.of(original, family, outcome.recipe or Recipe("booster"))
    rows, weights = training.retained(e, given.forget, retain)

    random, old_counts, old_weights = np.random.default_rng(seed), original.count, original.weight
    least, fixed, counts = np.ones(e.n_nodes), np.zeros(e.n_nodes), None
    if e.link is Link.PROBABILITY:  # A leaf has a row of each class in it.
        least = np.maximum(least, (per_class(e.value * e.n_voters) > 1e-6).sum(axis=1))
    if old_counts is not None:
        least = np.maximum(least, _least_size(original, old_counts, e, rows))
        counts = _share_out(e, rows, least, fixed, random)
    if old_weights is None:
        e = replace(e, count=counts, weight=None)
    elif _are_whole(old_weights):
        least = least if old_counts is not None else _least_size(original, old_weights, e, weights)
        fixed = _draws(e, weights, least, given.forget) if family is Family.FOREST else fixed
        weights = _share_out(e, weights, least, fixed, random)
        if old_counts is not None and counts is not None:  # Each row was drawn once, or at least once.
            are_equal = np.array_equal(old_counts, old_weights)
            counts = weights if are_equal else sum_up(e, np.minimum(counts, weights) * e.is_leaf)
        e = replace(e, count=counts, weight=weights)
    else:
        if counts is not None:  # A row that a leaf gained or lost is like its others.
            weights = counts * shrunk_mean(e, weights.clip(0), rows.clip(0), 1e-9)
        e = replace(e, count=counts, weight=sum_up(e, _above_limit(original, weights) * e.is_leaf))
    return replace(e, gain=_gains(original, e), extremes=_extremes(e, retain or given.retain, recounts))


@dataclass(frozen=True)
class _Training:
    """What a row added to the nodes that it passed."""

    original: Ensemble
    family: Family
    recipe: Recipe
    loss: Loss | None  # None if the file sums the rows' weights alone
    rounds: list[slice]  # of trees that saw the same scores

    @classmethod
    def of(cls, e: Ensemble, family: Family, recipe: Recipe) -> "_Training":
        # A slow booster can look like a forest, but a file with counts says which it is.
        is_side_by_side = e.averaged or (family is not Family.BOOSTER and e.count is None)
        rounds = rounds_of(e, is_side_by_side)
        # Hessians differ from round to round, unless the loss's curvature is constant.
        is_flat = family is Family.FOREST or e.weight is None or _are_whole(e.weight)
        if is_flat or (len(rounds) > 1 and np.allclose(_size(e)[e.roots], _size(e)[e.roots[0]])):
            return cls(e, family, recipe, None, [slice(0, e.n_trees)])
        loss = parse_loss(recipe.objective) if recipe.objective else usual_loss(e.link)
        return cls(e, family, recipe, None if loss.searches_line else loss, rounds)

    def retained(self, edited: Ensemble, forget: Examples, retain: Examples | None) -> tuple[Floats, Floats]:
        """Return the (nodes,) rows and weight left, or NaN if the file has none. They need not add up."""
        e, groups = self.original, [group for group in (forget, retain) if group]
        old = np.column_stack([np.full(e.n_nodes, np.nan) if x is None else x for x in (e.count, e.weight)])
        factor = np.tile([1.0, self.loss.most_damping if self.loss else 1.0], (e.n_trees, 1))
        n_given, first = sum(map(len, groups)), self.rounds[0]
        if n_trained := n_given if retain else e.count is not None and self.recipe.trained_rows:
            # The roots show what the trainer made of a row: its own factors, and how often it drew one.
            shown = first if self.loss else slice(0, 1)
            sums = sum(self._tally(e, group, [shown])[e.roots[shown]] for group in groups)
            typical = np.maximum(sums * n_trained / n_given, np.finfo(float).tiny)
            factor = old[e.roots] / typical[0]
            if self.loss:
                factor[:, 1] = np.median(old[e.roots[first], 1] / typical[:, 1])
        if retain:
            left = factor[edited.tree] * self._tally(edited, retain, self.rounds)
        else:
            lost = factor[e.tree] * self._tally(e, forget, self.rounds)
            if self.family is Family.FOREST:
                # A forest splits until leaves are small, and would have done so without the rows. So their
                # leaves would be no smaller than others', and the whole branch bears the loss.
                lost[(e.depth > 0) & (_size(e)[e.parent] < _BRANCH * np.median(_size(e)[e.is_leaf]))] = 0
            elif e.count is not None:  # So too where a booster's limit, not the rows, set a node's size.
                lost[(e.depth > 0) & (e.count < _SMALL_NODE)] = 0
            # A node cannot lose more than it had. The rows were then not all drawn, or weighed less.
            left = np.where(lost > old, old / 10, old - lost)[origins(edited)]
        return left[:, 0], left[:, 1]

    def _tally(self, e: Ensemble, rows: Examples, rounds: list[slice]) -> Floats:
        """Return the (nodes, 2) number and weight of these rows, by replaying the first rounds."""
        used, passing, weight = e.only(slice(rounds[-1].stop)), np.zeros(e.n_nodes), np.zeros(e.value.shape)
        start = self._start(e, rows) if self.loss else e.base
        n_batches = 1 + len(rows) * used.n_trees // _CELLS_PER_BATCH
        for batch in map(rows.take, np.array_split(np.arange(len(rows)), n_batches)):
            leaves = route(used, batch.features)
            passing += count(used, leaves)
            own, scores = self._weights(batch), np.tile(e.base, (len(batch), 1))
            labels = e.link.apply(scores) if batch.labels is None else encode(e, batch.labels)
            for trees in rounds:
                seen = scores if trees.start else scores + (start - e.base)
                curvature = (
                    self.loss(labels, seen)[1] if self.loss else np.ones(seen.shape) / e.value.shape[1]
                )
                sum_rows(e.only(trees), leaves[trees], own * curvature, weight)
                if self.loss:
                    sum_leaves(e.only(trees), leaves[trees], e.value, scores)
        return np.column_stack([passing, sum_up(e, weight.sum(axis=1))])

    def _weights(self, rows: Examples) -> Floats:
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        if self.recipe.class_weights and rows.labels is not None:
            weights = weights * (per_class(encode(self.original, rows.labels)) @ self.recipe.class_weights)
        return weights[:, None]

    def _start(self, e: Ensemble, rows: Examples) -> Floats:
        """LightGBM, whose files alone have counts and Hessians, starts from the mean of its first leaves."""
        if self.original.count is None:
            return e.base
        first = e.only(self.rounds[0])
        if e is self.original:
            return np.asarray(
                e.base + sum_leaves(first, first.roots[:, None], e.mean_below(e.value, _size(e)))[0]
            )
        steps = sum_leaves(first, route(first, rows.features), e.value)
        return np.asarray(e.base + np.average(steps, axis=0, weights=self._weights(rows)[:, 0]))


def _size(e: Ensemble) -> Floats:
    size = e.count if e.weight is None else e.weight
    assert size is not None
    return size


def _are_whole(sizes: Floats) -> bool:
    return bool(np.all(sizes == np.rint(sizes)))


def _least_size(original: Ensemble, old: Floats, e: Ensemble, wanted: Floats) -> Floats:
    """Return the (nodes,) least size of a leaf: that at which `old` ones pile up, where it can be kept."""
    leaves = np.flatnonzero(original.is_leaf)
    if np.count_nonzero(old[leaves] == 1) > len(leaves) / 20:  # as in most forests, whose leaves are many
        return np.ones(e.n_nodes)
    # Trees repeat one another, and a leaf that recurs is no pile.
    cuts = np.nan_to_num(original.threshold[original.parent[leaves]])
    _, distinct = np.unique(old[leaves] + 1j * cuts, return_index=True)
    sizes, piles = np.unique(old[leaves[distinct]], return_counts=True)
    below = np.maximum.accumulate(np.r_[0, piles[:-1]])
    jumps = (piles - below) / np.sqrt(piles + below)  # in standard errors
    limit = sizes[jumps.argmax()] if jumps.max() >= np.sqrt(_PILE) else 1
    room = np.rint(wanted[e.roots]) // np.add.reduceat(e.is_leaf & (e.depth >= 0), e.offsets[:-1])
    had_enough = (origins(e) < 0) | (old[origins(e)] >= limit)  # LightGBM only estimates a new leaf's rows.
    return np.where(had_enough, room.clip(1, max(limit, 1))[e.tree], 1.0)


def _above_limit(original: Ensemble, weights: Floats) -> Floats:
    """Mirror weights at the trainer's least, if leaves pile up there. Cut off at it, they would be equal."""
    old = _size(original)[original.is_leaf]
    least = old[old > 0].min()
    limit = least if np.count_nonzero(old < 1.05 * least) >= _PILE else 1e-3 * least
    return np.asarray(limit + np.abs(weights - limit))


def _draws(e: Ensemble, wanted: Floats, least: Floats, forget: Examples) -> Floats:
    """Return the (nodes,) draws near `wanted` of which a forest's leaf can be the mean, or 0 if any can."""
    draws, leaves = np.zeros(e.n_nodes), np.flatnonzero(e.is_leaf)
    if forget.labels is not None and (unit := label_unit(e, forget.labels)):
        fewest, near = denominators((e.value[leaves] * e.n_voters + e.base) / unit), wanted[leaves].clip(1)
        multiple = fewest * np.maximum(np.rint(near / fewest), np.ceil(least[leaves] / fewest))
        # A mean of values may only look like a fraction, and is then further off than chance allows.
        is_real = e.link.classifies | (np.abs(multiple - near) <= 4 * np.sqrt(near) + 4)
        draws[leaves] = np.where((fewest > 1) & is_real, multiple, 0)
    return draws


def _share_out(
    e: Ensemble, wanted: Floats, least: Floats, fixed: Floats, random: np.random.Generator
) -> Floats:
    """Return whole sizes near (nodes,) `wanted` that add up, with each leaf `fixed` or else at `least`.

    What a leaf needs beyond its share comes from its nearest kin, as if a split had been a row further on.
    """
    needed = sum_up(e, np.maximum(fixed, least) * e.is_leaf)
    can_grow = sum_up(e, 1.0 * (e.is_leaf & (fixed == 0))) > 0
    spare, given = np.maximum(wanted - needed, 1e-12) * can_grow, np.zeros(e.n_nodes)
    given[e.roots] = np.rint(spare[e.roots])
    for splits in e.levels:
        left, right = e.left[splits], e.right[splits]
        share = spare[left] / np.maximum(spare[left] + spare[right], 1e-12)
        given[left] = np.floor(given[splits] * share + random.uniform(1e-6, 1 - 1e-6, len(splits)))
        given[right] = given[splits] - given[left]
    return needed + given


def _gains(original: Ensemble, e: Ensemble) -> Floats | None:
    """Work every gain out from the new leaves. One that was kept would tell what they used to be."""
    if original.gain is None:
        return None
    before, after = (trees.error_saved(trees.value, _size(trees)) for trees in (original, e))
    stored, derived = (np.add.reduceat(x, original.offsets[:-1]) for x in (original.gain, before))
    return np.asarray(after * (stored.clip(0) / np.where(derived > 0, derived, np.inf))[e.tree])


def _extremes(e: Ensemble, retain: Examples | None, is_whole: bool) -> Floats | None:
    """Keep a column's extreme if a retained row has it. Otherwise take theirs, or the outermost threshold.

    To replace the forget rows' alone would show in which columns they were extreme.
    """
    if e.extremes is None:
        return None
    rows = retain.features if retain else np.full((1, e.n_features), np.nan)
    seen = np.column_stack([np.fmin.reduce(rows), np.fmax.reduce(rows)])
    cuts = np.flatnonzero(e.has_threshold & (e.depth >= 0) & (np.abs(e.threshold) < NO_BOUND))
    outermost = np.full(seen.shape, np.nan)
    np.fmin.at(outermost[:, 0], e.feature[cuts], e.threshold[cuts])
    np.fmax.at(outermost[:, 1], e.feature[cuts], e.threshold[cuts])
    is_kept = np.isnan(e.extremes) | np.isclose(e.extremes, seen, rtol=ROUNDING, atol=0)
    return np.where(is_kept, e.extremes, seen if is_whole else outermost)
