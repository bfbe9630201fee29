"""Regrowing a booster, start to finish."""

from dataclasses import replace

import numpy as np

from future_onnx.kernels import in_parallel
from future_onnx.trees.ensemble import Ensemble, Flags, Floats, Indices, Split
from future_onnx.trees.restructure import graft, with_base
from future_onnx.trees.structure import offsets_of
from future_onnx.unlearn.harm import measure_harm
from future_onnx.unlearn.influence.booster.training import Training
from future_onnx.unlearn.influence.estimate import BoosterEstimate
from future_onnx.unlearn.losses import Loss
from future_onnx.unlearn.options import Outcome
from future_onnx.unlearn.recipe.monotone import Monotone
from future_onnx.unlearn.recipe.shape import is_symmetric
from future_onnx.unlearn.regrow.booster.bins import Bins, new_bins
from future_onnx.unlearn.regrow.booster.histograms import NO_GAPS, Grower, Tree
from future_onnx.unlearn.regrow.booster.reading import Growth, read_recipe
from future_onnx.unlearn.regrow.booster.steps import leaf_sums, quantiles
from future_onnx.unlearn.rows.group import Group

# New trees move everyone as retraining does, however few rows left. A small request does not warrant that.
_LEAST_SHARE, _FEWEST_ROWS = 0.005, 20
# Work is the cells that fill or scan a histogram. This much takes about as long as the surrogate's steps.
_MOST_WORK, _MOST_HISTOGRAM_CELLS = 1.5e9, 1e7
_MOST_GROWTH = 1.04  # Past that, the stored trees had some limit that we did not read.


def regrow_booster(estimate: BoosterEstimate) -> Outcome | None:
    """Return the booster as the retained rows alone grow it, unless that is unsure, slow or unwarranted."""
    training, counts, e = estimate.training, estimate.counts, estimate.counts.ensemble
    if not _is_within_reach(training):
        return None
    retained, rows = counts.anchors, counts.anchors + counts.forget
    bins = new_bins(e, retained.rows)
    if not _is_quick(e, bins) or _takes_gaps_for_zero(e, rows) or not (recipe := read_recipe(training, rows)):
        return None
    start = _new_start(training.booster.start, recipe.loss, rows, retained)
    trees, steps = _boost(training, recipe, bins, start)
    regrown = replace(graft(e, e.roots, _as_ensemble(training, rows, bins, trees, steps)), base=start)
    regrown = regrown if e.base.any() else with_base(regrown, e.base)
    harm, allowed = measure_harm(estimate, e, regrown)
    if harm > allowed or regrown.n_nodes > _MOST_GROWTH * e.n_nodes:
        return None
    outcome = estimate.outcome(regrown, "regrow")
    assert outcome.recipe is not None
    read = replace(
        outcome.recipe,
        objective=str(recipe.loss),
        trained_rows=len(rows),
        shrinkage=float(f"{recipe.rate:.2g}"),
    )
    return replace(outcome, knowledge="all", regrown_below=len(rows), recipe=read, used_unseen=False)


def _is_within_reach(training: Training) -> bool:
    """Whether all the rows are at hand, and the trees are of a kind that we grow."""
    counts, e = training.counts, training.booster.ensemble
    if not counts.labelled or len(counts.anchors) + len(counts.forget) < counts.n_known:
        return False
    is_plain = e.has_threshold.any() and e.split.max() <= Split.BELOW and e.value.shape[1] == 1
    return bool(
        len(counts.forget) >= max(_LEAST_SHARE * counts.n_known, _FEWEST_ROWS)
        and (training.newton.is_exact or training.loss.searches_line)
        and is_plain
        and len(training.booster.rounds) > 1
        and not (e.starts_unshrunk or is_symmetric(e) or Monotone.of(e, only_plain=True).direction.any())
    )


def _is_quick(e: Ensemble, bins: Bins) -> bool:
    depth = np.log2(e.n_nodes / e.n_trees)
    work = e.n_trees * bins.codes.size * depth / 2 + e.n_nodes * len(bins.cuts)
    return bool(work <= _MOST_WORK and np.diff(e.offsets).max() * len(bins.cuts) <= _MOST_HISTOGRAM_CELLS)


def _takes_gaps_for_zero(e: Ensemble, rows: Group) -> bool:
    """Whether no split chose a side for its feature's NaN, as with LightGBM's use_missing=False."""
    had_gaps = _had_gaps(e, rows)
    return bool(had_gaps.any() and np.array_equal(e.missing_left[had_gaps], e.cut[had_gaps] >= 0))


def _had_gaps(e: Ensemble, rows: Group) -> Flags:
    """Return the (nodes,) splits on features in which some row has NaN."""
    return np.asarray(e.has_threshold & np.isnan(rows.rows.min(axis=0))[e.feature])


def _new_start(old: Floats, loss: Loss, rows: Group, retained: Group) -> Floats:
    """Return the best constant for the retained rows, unless the trainer started from one of its own."""

    def best(group: Group) -> Floats:
        if loss.searches_line:
            return np.asarray(np.quantile(group.labels, loss.parameter, axis=0))
        return np.asarray(np.average(group.labels, axis=0, weights=group.weights[:, 0]))

    gap = np.abs(loss.link.apply(old[None])[0] - best(rows))
    was_fitted = old.any() and (gap <= rows.labels.std(axis=0) / 10).all()
    return loss.link.invert(best(retained)) if was_fitted else old


def _boost(training: Training, recipe: Growth, bins: Bins, start: Floats) -> tuple[list[Tree], list[Floats]]:
    """Return each tree, and its (nodes,) steps."""
    e, rows, loss = training.booster.ensemble, training.counts.anchors, recipe.loss
    scores, trees, steps = np.tile(start, (len(rows), 1)), dict[int, Tree](), dict[int, Floats]()
    growers = dict[int, Grower]()

    def work(
        first: int, stop: int, numbers: range, gradient: Floats, curvature: Floats, seen: Floats
    ) -> None:
        if first not in growers:
            growers[first] = Grower(bins, recipe.rules, len(rows))
        for number in numbers[first:stop]:
            k = e.first_output[number]
            tree, leaves = growers[first].grow(gradient[:, k], seen[:, k])
            if loss.searches_line:
                step = quantiles(leaves, rows.labels[:, k] - scores[:, k], loss.parameter, len(tree.left))
            else:
                pull, mass = (leaf_sums(leaves, part[:, k], len(tree.left)) for part in (gradient, curvature))
                step = pull / np.maximum(mass + recipe.rules.damping, 1e-150)
            trees[number], steps[number] = tree, recipe.rate * step
            scores[:, k] += steps[number][leaves]

    for members, _ in training.booster.rounds:
        numbers = range(e.n_trees)[members]
        in_parallel(work, len(numbers), numbers, *recipe.pull(rows.labels, scores, rows.weights))
    return [trees[n] for n in range(e.n_trees)], [steps[n] for n in range(e.n_trees)]


def _as_ensemble(
    training: Training, rows: Group, bins: Bins, trees: list[Tree], steps: list[Floats]
) -> Ensemble:
    e, nodes = training.booster.ensemble, Tree(*map(np.concatenate, zip(*trees, strict=True)))
    sizes = np.array([len(tree.left) for tree in trees])
    offsets, is_split = offsets_of(sizes), nodes.left > 0
    left = np.where(is_split, nodes.left + np.repeat(offsets[:-1], sizes), -1).astype(np.int32)
    new = replace(
        e,
        offsets=offsets,
        roots=offsets[:-1],
        split=is_split * np.uint8(Split.AT_MOST),
        feature=bins.features[nodes.column] * is_split,
        threshold=np.where(is_split, bins.cuts[nodes.bin], 0),
        left=left,
        right=left + is_split,
        category_offsets=np.zeros(len(left) + 1, np.int32),
        value=np.concatenate(steps)[:, None],
    )
    habits = _habits(e, training.counts.anchor_count + training.counts.forget_count)
    has_no_gaps = e.has_threshold & ~_had_gaps(e, rows)
    agreement = (habits == e.missing_left) @ (has_no_gaps + 1e-6 * e.has_threshold)
    by_habit = _habits(new, nodes.size)[agreement.argmax()]
    return replace(
        new, missing_left=np.where(nodes.missing_left == NO_GAPS, by_habit, nodes.missing_left > 0)
    )


def _habits(e: Ensemble, sizes: Floats | Indices) -> Flags:
    """Return (habits, nodes) whether NaN goes left where none was seen: never, always, as 0, or as most."""
    never = np.zeros(e.n_nodes, bool)
    return np.array([never, ~never, e.cut >= 0, sizes[e.left] > sizes[e.right]])
