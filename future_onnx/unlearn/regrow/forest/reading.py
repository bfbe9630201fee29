"""Reads a forest's recipe: regrows stored branches on trial, and adjusts it until they look the same.

Each setting answers to one figure of `Looks`, and keeps its usual value until that figure plainly differs.
"""

from dataclasses import replace

import numpy as np

from future_onnx.errors import BadData
from future_onnx.trees.ensemble import Ensemble, Floats
from future_onnx.trees.structure import MAX_DEPTH
from future_onnx.unlearn.options import Options
from future_onnx.unlearn.recipe.shape import depth_limit, has_random_cuts
from future_onnx.unlearn.recipe.weights import check_class_weights
from future_onnx.unlearn.regrow.forest.cart import Rules
from future_onnx.unlearn.regrow.forest.growing import Growth
from future_onnx.unlearn.regrow.forest.likeness import Looks, Probes
from future_onnx.unlearn.regrow.forest.search import (
    SEARCHED,
    count_features_tried,
    cuts_at_random,
    share_midway,
)
from future_onnx.unlearn.regrow.forest.survey import Survey
from future_onnx.unlearn.regrow.forest.weights import balanced_weight, read_class_weight

_PROBE_LEAVES = 128  # in one branch on trial
_LEAST_ROWS, _LEAST_LEAVES = 30_000, 1500  # in all of them
_MOST_TRIALS = 8
_GINI_EDGE = 1.0  # squared standard errors, in favour of the usual criterion
_DAMPING = 0.8  # of each step, since the figures answer to each other's settings too
_LEAST_NOISE = 0.4  # of a bootstrap's, below which there was none
_MOST_MISMATCH = 1.35  # in any figure, once the recipe is as good as it gets


def read_recipe(e: Ensemble, survey: Survey, random: np.random.Generator, *, has_most: bool) -> Growth | None:
    """Return a recipe that grows the given rows into branches like the stored ones, if there is one.

    `has_most` says that they are known to be most of the training rows. Large leaves do not show that.
    """
    size, weight = survey.rows_per_leaf, read_class_weight(survey)
    probes = Probes(survey, survey.branches(_PROBE_LEAVES * size, max(_LEAST_ROWS, _LEAST_LEAVES * size)))
    rules = Rules(
        max_depth=depth_limit(e) or MAX_DEPTH,
        min_leaf=max(1, int(survey.count[survey.trees.is_leaf].min() / 2)),
        min_split=2,
        min_gain=0.0,
        n_tried=e.n_features,
        random_cuts=cuts_at_random(survey),
        entropy=False,
        learns_missing=bool(e.missing_left.any()),
    )
    recipe = usual = count_features_tried(survey, Growth(rules, np.ones(len(weight)), weight), random)
    stored, balanced = probes.stored, balanced_weight(survey, len(weight))
    for _ in range(2):  # The search and the other settings are each read in the light of the other.
        for _ in range(_MOST_TRIALS):
            regrown, gains = probes.regrow(recipe, random)
            sampled = _sampling(recipe, stored, regrown, balanced)
            rules = _stopping(recipe.rules, stored, regrown, gains)
            if sampled is not recipe:  # Only the smallest leaves can be judged under the wrong sampling.
                recipe = replace(sampled, rules=recipe.rules._replace(min_leaf=rules.min_leaf))
            elif rules != recipe.rules:
                recipe = replace(recipe, rules=rules)
            else:
                break
        if recipe is usual:
            break
        recipe = usual = count_features_tried(survey, recipe, random)
    if _differs(regrown.n_leaves / stored.n_leaves, _MOST_MISMATCH * _chance(stored.n_leaves)):
        return None
    if not has_most and _rests_on_fewer_rows(e, survey, recipe, stored, regrown):
        return None
    return _criterion(recipe, probes, regrown, random) if e.link.classifies else recipe


def as_stated(recipe: Growth, options: Options, balanced: Floats) -> Growth:
    """Put the stated bootstrap share and class weights in place of those that were read."""
    shares, draws = 1 / balanced / (1 / balanced).sum(), recipe.draws
    if options.class_weights is not None:
        weights = balanced if options.class_weights == "balanced" else np.array(options.class_weights)
        check_class_weights(weights, recipe.mean_weight)
        if draws is None or np.ptp(
            recipe.class_weight
        ):  # They multiply, where otherwise they steer the draws.
            recipe = replace(recipe, class_weight=weights)
        else:
            draws = weights * (draws @ shares) / (weights @ shares)
    if stated := options.row_sampling:
        shown = 1.0 if draws is None else float(draws @ shares)
        if _differs(stated / shown, _MOST_MISMATCH**2):
            raise BadData(f"--row-sampling says {stated:g}, but the rows show about {shown:.2g}.")
        draws = None if draws is None else draws * stated / shown
    return replace(recipe, draws=draws)


def _criterion(recipe: Growth, probes: Probes, by_gini: Looks, random: np.random.Generator) -> Growth:
    """Return the recipe with entropy, if that gives splits more like the stored ones than Gini's are."""
    stored = probes.stored.style

    def misfit(looks: Looks) -> float:
        if not (stored.size and looks.style.size):
            return 0.0
        gaps = looks.style.mean(axis=1) - stored.mean(axis=1)
        return float((gaps**2 / (2 * stored.var(axis=1) / stored.shape[1] + 1e-9)).sum())

    if misfit(by_gini) <= _GINI_EDGE:
        return recipe
    other = replace(recipe, rules=recipe.rules._replace(entropy=True))
    return other if misfit(probes.regrow(other, random)[0]) + _GINI_EDGE < misfit(by_gini) else recipe


def _rests_on_fewer_rows(e: Ensemble, survey: Survey, recipe: Growth, stored: Looks, regrown: Looks) -> bool:
    """Whether the stored branches had more rows, to judge by their leaves, fractions and cuts."""
    most = _MOST_MISMATCH * _chance(stored.n_leaves)
    if regrown.contrast > most * stored.contrast or stored.draws > most * regrown.draws:
        return True
    if recipe.draws is None or (recipe.rules.random_cuts and has_random_cuts(e)):
        return False
    # Both rows must have been drawn, and be given.
    return share_midway(survey) < max(recipe.share_drawn**2 / 2, SEARCHED)


def _sampling(recipe: Growth, stored: Looks, regrown: Looks, balanced: Floats) -> Growth:
    """Match the balance between classes, then the noise, which is inverse to how often rows are drawn."""
    draws, noise = recipe.draws, stored.noise(recipe.mean_weight) / regrown.noise(recipe.mean_weight)
    if draws is not None and (draws == 1).all() and noise < _LEAST_NOISE:
        return replace(recipe, draws=None)
    shares = 1 / balanced / (1 / balanced).sum()
    tilt, n_votes = np.divide(*stored.tilt) / np.divide(*regrown.tilt), np.minimum(*stored.tilt)
    if _differs(tilt, 1.1 * _chance(n_votes / 2)) and regrown.tilt[0].sum() > 2 * len(tilt):
        tilt = np.clip(tilt, 1 / 3, 3) ** (
            (1 - 1 / len(tilt)) * _DAMPING
        )  # One class's gain is the others' loss.
        if not np.ptp(recipe.mean_weight) and np.log(tilt) @ np.log(balanced) > 0:
            tilt = balanced  # the usual reason, so it is tried first
        if draws is None:
            return replace(recipe, class_weight=recipe.class_weight * tilt)
        return replace(recipe, draws=draws * tilt * (draws @ shares) / (draws * tilt @ shares))
    if draws is not None and _differs(noise, 1.1 * _chance(stored.n_leaves / 4)):
        rate = draws @ shares  # A bootstrap draws no more rows than there are.
        if not np.isclose(new_rate := min(1.0, rate / noise**_DAMPING), rate):
            return replace(recipe, draws=draws * new_rate / rate)
    return recipe


def _stopping(rules: Rules, stored: Looks, regrown: Looks, gains: Floats) -> Rules:
    """Match the smallest leaves, then the smallest splits, then the number of leaves."""
    ratio, chance = stored.small_leaf / regrown.small_leaf, _chance(stored.n_leaves)
    if _differs(ratio, max(chance, np.exp(0.5 / rules.min_leaf))):
        step = np.sign(ratio - 1) * max(1, round(rules.min_leaf * abs(ratio - 1)))
        if (min_leaf := int(np.clip(rules.min_leaf + step, 1, stored.small_leaf + 1))) != rules.min_leaf:
            return rules._replace(min_leaf=min_leaf)
    ratio, least = (stored.small_split + 1) / (regrown.small_split + 1), 2 * rules.min_leaf
    is_set = rules.min_split > least
    if _differs(ratio, chance * (1.05 if is_set else 1.2)) and (is_set or ratio > 1):
        return rules._replace(
            min_split=int(np.clip(max(rules.min_split, least) * ratio, 2, stored.small_split + 2).round())
        )
    excess = regrown.n_leaves - stored.n_leaves
    if _differs(regrown.n_leaves / stored.n_leaves, 1.15 * chance) and (rules.min_gain or excess > 0):
        gain = np.sort(gains)[excess] if excess > 0 else rules.min_gain * regrown.n_leaves / stored.n_leaves
        return rules._replace(min_gain=float(gain))
    return rules


def _chance(n: float | Floats) -> Floats:
    """Return the factor by which two figures may differ by luck, if each rests on so many leaves or rows."""
    factor: Floats = np.exp(2.5 / np.sqrt(n))
    return factor


def _differs(ratio: float | Floats, tolerance: float | Floats) -> bool:
    return bool(np.any(np.maximum(ratio, 1 / ratio) > tolerance))
