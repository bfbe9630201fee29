"""How a forest searched for its splits, read from the splits that won."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from future_onnx.trees.ensemble import Flags, Floats, Indices
from future_onnx.trees.structure import offsets_of
from future_onnx.unlearn.regrow.forest.cart import Nodes, make_nodes, make_scratch, try_splits
from future_onnx.unlearn.regrow.forest.growing import Growth, Sites, draw_rows, features_of
from future_onnx.unlearn.regrow.forest.survey import Survey

_CELLS, _MOST_ROWS = 2_000_000, 60_000  # rows times features in one round of trial splits
_TELLING_ROWS = 80  # drawn. Larger nodes tell a little more each, and far less for their cost
SEARCHED = 0.02  # the least share of searched cuts that lie midway between rows
_FEWEST_CUTS, _FINE = 8, 128  # the latter in distinct values
_USUAL_EDGE = 2.5  # standard errors by which scikit-learn's defaults are preferred


def cuts_at_random(survey: Survey) -> bool:
    """Whether thresholds were drawn at random. Searched ones often lie exactly midway between two rows."""
    is_midway = _are_midway(survey, _splits(survey, _TELLING_ROWS, _MOST_ROWS / 4))
    return bool(is_midway.sum() < SEARCHED * len(is_midway))


def share_midway(survey: Survey) -> float:
    """Return the share of cuts midway between two rows, where values seldom repeat. NaN if too few."""
    e, ranks, found = survey.trees, survey.table.ranks, np.empty(0, bool)
    is_fine = (
        e.has_threshold & (survey.count > 0) & (ranks.max(axis=1) > max(ranks.shape[1] / 2, _FINE))[e.feature]
    )
    for depth in range(e.height):
        if len(found) < 10 * _FEWEST_CUTS:
            found = np.r_[found, _are_midway(survey, survey.sites(is_fine & (e.depth == depth)))]
    return float(found.mean()) if len(found) >= _FEWEST_CUTS else np.nan


def _are_midway(survey: Survey, splits: Sequence[Sites]) -> Flags:
    e, places = survey.trees, []
    for sites in splits:
        cut, starts = (
            e.cut[sites.nodes],
            offsets_of(np.bincount(sites.owner, minlength=len(sites.nodes)))[:-1],
        )
        x = survey.table.values[e.feature[sites.nodes][sites.owner], sites.rows].astype(float)
        below = np.maximum.reduceat(np.where(x <= cut[sites.owner], x, -np.inf), starts)
        above = np.minimum.reduceat(np.where(x > cut[sites.owner], x, np.inf), starts)
        wide = np.isfinite(gap := above - below) & (gap > 1e-4 * np.abs(cut))  # Rounding blurs the others.
        places += ((cut[wide] - below[wide]) / gap[wide]).tolist()
    return np.asarray(np.abs(np.array(places) - 0.5) < 1e-3)


def count_features_tried(survey: Survey, recipe: Growth, random: np.random.Generator) -> Growth:
    """Return the recipe with the number of features a split tries that best explains the stored splits."""
    size, budget = _TELLING_ROWS / recipe.share_drawn, min(_MOST_ROWS, _CELLS / survey.trees.n_features) / 2
    if not (splits := _splits(survey, size, budget) + _splits(survey, 4 * size, budget)):
        return recipe
    return replace(recipe, rules=recipe.rules._replace(n_tried=_match_ranks(survey, splits, recipe, random)))


def _splits(survey: Survey, most_rows: float, budget: float) -> list[Sites]:
    """Return sites that the stored trees split. Where leaves are large, so are the sites and their budget."""
    scale = max(1.0, 4 * survey.rows_per_leaf / _TELLING_ROWS)
    return survey.branches(most_rows * scale, budget * np.sqrt(scale), ~survey.trees.is_leaf)


def _try(
    survey: Survey, sites: Sites, features: Indices, recipe: Growth, random: np.random.Generator
) -> Nodes:
    table = survey.table
    rows, weight, bounds = draw_rows(sites, table, recipe, random)
    nodes, scratch = make_nodes(table, features.size), make_scratch(table, len(rows), random)
    try_splits(table, recipe.rules, features, rows, weight, bounds, scratch, nodes)
    return nodes


def _match_ranks(survey: Survey, splits: Sequence[Sites], recipe: Growth, random: np.random.Generator) -> int:
    """The more features a split tries, the higher its winner ranks among them all."""
    e, stored, trial = survey.trees, [], []
    width = min(len(features_of(e, sites.tree)) for sites in splits)
    for sites in splits:
        allowed = features_of(e, sites.tree)
        features = random.permuted(np.tile(allowed, (len(sites.nodes), 1)), axis=1)  # Ties fall by chance.
        whole, drawn = (
            _try(survey, sites, features, variant, random).gain.reshape(features.shape)
            for variant in (Growth(recipe.rules, None, recipe.mean_weight), recipe)
        )
        rank = np.log1p(np.argsort(np.lexsort((random.random(whole.shape), -whole.astype(np.float32)))))
        stored.append(rank[features == e.feature[sites.nodes, None]])
        order = np.argsort(-drawn, axis=1)[:, :width]
        trial.append(np.take_along_axis(np.where(drawn > -np.inf, rank, np.nan), order, axis=1))
    observed, ranks = np.concatenate(stored), np.vstack(trial)

    usual = [width, int(np.sqrt(width))]
    counts = np.unique([*usual, *np.geomspace(1, width, 64).round()]).astype(int)
    chances = _chance_to_win(width, counts)
    expected = np.nan_to_num(ranks) @ chances / np.maximum(~np.isnan(ranks) @ chances, 1e-300)
    gaps = (observed[:, None] - expected)[~np.isnan(ranks[:, 0])]
    misfit = np.sqrt(gaps.sum(axis=0) ** 2 / ((gaps**2).sum(axis=0) + 1e-9))
    return int(counts[::-1][np.argmin(np.where(np.isin(counts, usual), misfit - _USUAL_EDGE, misfit)[::-1])])


def _chance_to_win(width: int, counts: NDArray[np.int64]) -> Floats:
    """Return the (ranks, counts) relative chance that the best of so many features drawn has each rank."""
    n_worse = np.arange(width - 1, 0, -1)[:, None]
    chances: Floats = np.cumprod([np.ones(len(counts)), *np.maximum(1 - (counts - 1) / n_worse, 0)], axis=0)
    return chances
