"""The default method: picks the edit that the model and the rows at hand allow."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from converters.ensemble import Ensemble, Floats, Link
from future_onnx.unlearn.anchors import make_anchors
from future_onnx.unlearn.edits import pruning, traces
from future_onnx.unlearn.edits.draws import take_out
from future_onnx.unlearn.edits.leaves import URGENCY, fit_leaves, would_show
from future_onnx.unlearn.influence.booster.reading import read_booster
from future_onnx.unlearn.counts import NodeCounts, count_rows
from future_onnx.unlearn.influence.forest.reading import read_forest
from future_onnx.unlearn.recipe.shape import class_weights, is_bagged, is_cart
from future_onnx.unlearn.influence.target import Target
from future_onnx.unlearn.options import Examples, Knowledge, Options, Outcome, Technique
from future_onnx.unlearn.regrow.method import regrow

_GLANCE_ROWS = 1000
# How many retained rows a forget row outweighs when thresholds move. Mixed leaves can lose draws instead.
_PURE_URGENCY, _MIXED_URGENCY = 10.0, 3.0


def calibrate(
    e: Ensemble,
    forget: Examples,
    retain: Examples | None,
    options: Options,
    on_progress: Callable[[float], None],
) -> Outcome:
    random = np.random.default_rng(options.seed)
    bagged = is_bagged(e, _some_rows(e, forget, retain, random))
    is_forest = e.link is Link.PROBABILITY or (bagged and _holds_means(e))
    may_regrow = is_forest and _can_regrow(e) and options.edit == "all"
    if retain and may_regrow and (regrown := regrow(e, forget, retain, options, on_progress)):
        return regrown
    counts = count_rows(
        e, forget, retain.everyone() if retain and options.complete else retain, options, random
    )
    on_progress(0.3)
    if is_forest:
        return _edit_forest(counts, options, random, on_progress)
    return _edit_booster(counts, bagged, options, random, on_progress)


def _edit_forest(
    counts: NodeCounts, options: Options, random: np.random.Generator, on_progress: Callable[[float], None]
) -> Outcome:
    from future_onnx.unlearn.edits.thresholds import fit_thresholds  # loads torch

    estimate = read_forest(counts, class_weights(counts))
    wanted = counts.forget.scores - estimate.influence
    edited = traces.remove(counts, counts.ensemble, estimate.complete)
    edited = pruning.drop_own_leaves(
        counts, edited if estimate.complete else traces.drop_crowded(counts, edited)
    )
    on_progress(0.5)
    edited = fit_thresholds(
        counts,
        estimate.n_trained,
        edited,
        wanted,
        options,
        random,
        urgency=_forest_urgency(edited),
        is_last=False,
    )
    on_progress(0.9)
    edited = take_out(counts, edited, wanted, estimate.count, random, keeps_leaves=options.edit != "all")
    return _outcome(counts, pruning.merge_twins(edited), estimate.complete, "thresholds")


def _edit_booster(
    counts: NodeCounts,
    side_by_side: bool,
    options: Options,
    random: np.random.Generator,
    on_progress: Callable[[float], None],
) -> Outcome:
    estimate = read_booster(counts, class_weights(counts), side_by_side)
    on_progress(0.6)
    edited = traces.remove(counts, estimate.refitted, estimate.complete)
    target = Target.of(counts, estimate, edited)
    wanted, keeps_leaves = target.scores + target.shift, options.edit != "all"
    if keeps_leaves:
        edited = replace(edited, value=counts.ensemble.value, base=counts.ensemble.base)
    if keeps_leaves or would_show(edited, target):
        from future_onnx.unlearn.edits.thresholds import fit_thresholds

        moved = fit_thresholds(
            counts, estimate.n_trained, edited, wanted, options, random, urgency=URGENCY, is_last=keeps_leaves
        )
        moved = traces.drop_emptied(counts, moved) if estimate.complete else moved
        edited, target = moved, target.after(counts, edited, moved)
    if not keeps_leaves:
        edited = fit_leaves(counts, estimate, edited, target, random)
    return _outcome(counts, edited, estimate.complete, "thresholds" if keeps_leaves else "leaves")


def _forest_urgency(e: Ensemble) -> float:
    is_pure = e.link is Link.PROBABILITY and pruning.is_mixed(e).sum() < e.is_leaf.sum() / 10
    return _PURE_URGENCY if is_pure else _MIXED_URGENCY


def _holds_means(e: Ensemble) -> bool:
    """The forests of XGBoost and LightGBM hold Newton steps instead, and are boosters of a single round."""
    return e.link is Link.IDENTITY and bool(e.averaged or not e.base.any()) and is_cart(e)


def _can_regrow(e: Ensemble) -> bool:
    # An opset 5 leaf feeds one target, where a regrown one would feed them all.
    feeds_all = e.link.classifies or e.value.shape[1] == 1 or e.value.all(axis=1).any()
    return bool(feeds_all and is_cart(e) and not e.reweighted)


def _some_rows(e: Ensemble, forget: Examples, retain: Examples | None, random: np.random.Generator) -> Floats:
    if retain:
        return retain.features[:: 1 + len(retain) // _GLANCE_ROWS]
    return make_anchors(e, forget.features, _GLANCE_ROWS, random)


def _outcome(counts: NodeCounts, edited: Ensemble, complete: bool, technique: Technique) -> Outcome:
    knowledge: Knowledge = "all" if complete else "sample" if counts.retain else "none"
    return Outcome(edited, knowledge, counts.anchors.rows, technique)
