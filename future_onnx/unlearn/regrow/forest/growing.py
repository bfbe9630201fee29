"""Grows branches under a recipe, each on a fresh draw of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats, Indices, Split
from future_onnx.trees.structure import offsets_of, round_thresholds
from future_onnx.unlearn.options import Recipe
from future_onnx.unlearn.recipe.weights import relative
from future_onnx.unlearn.regrow.forest.cart import Nodes, Rules, grow, make_nodes, make_scratch
from future_onnx.unlearn.regrow.forest.table import Table


@dataclass(frozen=True)
class Growth:
    """How a forest's trees were trained. Arrays have an entry for each class, or just one."""

    rules: Rules
    draws: Floats | None  # how often the bootstrap draws a row on average; None if it takes each once
    class_weight: Floats  # what each draw counts for

    @property
    def mean_weight(self) -> Floats:
        return self.class_weight if self.draws is None else self.class_weight * self.draws

    @property
    def sampling(self) -> float:
        """How often the least drawn class is drawn."""
        return 1.0 if self.draws is None else float(self.draws.min())

    def described(self, n_rows: int) -> Recipe:
        weights = relative(self.mean_weight) if np.ptp(self.mean_weight) else None
        sampling = None if self.draws is None or np.ptp(self.draws) else round(self.sampling, 2)
        return Recipe("forest", trained_rows=n_rows, class_weights=weights, row_sampling=sampling)

    @property
    def share_drawn(self) -> float:
        """The share of the rows that a tree sees."""
        return 1.0 if self.draws is None else float(-np.expm1(-self.draws).mean())


@dataclass(frozen=True)
class Sites:
    """Nodes of one tree, and the rows that reach each."""

    tree: int
    nodes: Indices
    depths: Indices
    rows: Indices  # grouped by node
    owner: Indices  # (rows,) ascending positions in `nodes`


@dataclass(frozen=True)
class Branches:
    sites: Sites
    nodes: Nodes
    sizes: Indices  # (sites,) nodes in each branch


def grow_at(
    sites: Sites, table: Table, recipe: Growth, features: Indices, random: np.random.Generator
) -> Branches:
    """Grow a branch for each site, splitting on `features`."""
    rows, weight, bounds = draw_rows(sites, table, recipe, random)
    nodes, scratch = make_nodes(table, 2 * len(rows)), make_scratch(table, len(rows), random)
    offsets = np.zeros(len(bounds), np.int32)
    grow(table, recipe.rules, features.copy(), rows, weight, bounds, sites.depths, scratch, nodes, offsets)
    return Branches(sites, Nodes._make(array[: offsets[-1]].copy() for array in nodes), np.diff(offsets))


def draw_rows(
    sites: Sites, table: Table, recipe: Growth, random: np.random.Generator
) -> tuple[Indices, Floats, Indices]:
    """Return the rows that are drawn, their weights by their place in the table, and each site's bounds."""
    classes, n_sites = table.classes[sites.rows], len(sites.nodes)
    # A bootstrap draws rows by their weight. Without one, the weight multiplies.
    own_weight = table.weights[sites.rows]
    draws = (
        1 * (own_weight > 0) if recipe.draws is None else random.poisson(recipe.draws[classes] * own_weight)
    )
    bounds = offsets_of(np.bincount(sites.owner, minlength=n_sites))
    # The split above a site would not stand if the site had too few rows for a leaf.
    n_short = recipe.rules.min_leaf - np.bincount(sites.owner[draws > 0], minlength=n_sites)
    for site in np.flatnonzero(n_short > 0):
        own = draws[bounds[site] : bounds[site + 1]]
        own[random.permutation(np.flatnonzero(own == 0))[: n_short[site]]] = 1
    weight = np.empty(table.values.shape[1])
    weight[sites.rows] = draws * recipe.class_weight[classes]
    if recipe.draws is None:
        weight[sites.rows] *= np.maximum(own_weight, 1e-9)
    return sites.rows[draws > 0], weight, offsets_of(np.bincount(sites.owner[draws > 0], minlength=n_sites))


def features_of(e: Ensemble, tree: int) -> Indices:
    """Return the features that a tree may split on."""
    allowed = np.ones(e.n_features, bool) if e.subspace is None else e.subspace[tree]
    return np.flatnonzero(allowed).astype(np.int32)


def as_ensemble(e: Ensemble, grown: Sequence[Branches]) -> Ensemble:
    """Return each branch as a tree, with leaves in the units of `e`."""
    nodes = Nodes(*map(np.concatenate, zip(*(branches.nodes for branches in grown), strict=True)))
    sizes = np.concatenate([branches.sizes for branches in grown])
    first_output = np.repeat([e.first_output[b.sites.tree] for b in grown], [len(b.sizes) for b in grown])
    own, is_split = np.arange(len(nodes.right), dtype=np.int32), nodes.right > 0
    split = is_split * np.uint8(Split.AT_MOST)
    votes = nodes.mean[:, -e.n_outputs :] - e.base  # Two classes share the second one's score.
    if e.value.shape[1] < e.n_outputs:
        votes = votes[own, np.repeat(first_output, sizes), None]
    offsets = offsets_of(sizes)
    return Ensemble(
        offsets=offsets,
        roots=offsets[:-1],
        first_output=first_output,
        split=split,
        feature=nodes.feature * is_split,
        threshold=round_thresholds(np.where(is_split, nodes.threshold, 0), split, e.precision),
        left=np.where(is_split, own + 1, -1),
        right=np.where(is_split, own + nodes.right, -1),
        missing_left=nodes.missing_left & is_split,
        category_offsets=np.zeros(len(own) + 1, np.int32),
        categories=np.empty(0),
        value=np.where(is_split[:, None], 0, votes / e.n_voters),
        base=e.base,
        link=e.link,
        n_features=e.n_features,
        precision=e.precision,
    )
