"""Figures by which stored branches and regrown ones can be compared, given the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats, Indices
from future_onnx.trees.restructure import tidy
from future_onnx.trees.sweeps import descend, sum_up
from future_onnx.unlearn.fractions import denominators
from future_onnx.unlearn.regrow.forest.growing import Growth, Sites, as_ensemble, features_of, grow_at
from future_onnx.unlearn.regrow.forest.survey import Survey
from future_onnx.unlearn.rows.group import per_class

_SMALLEST = 0.05  # the share of the nodes that show a limit on size
_STYLED_ROWS = 20  # at a split, for it to have had a choice


@dataclass(frozen=True)
class Looks:
    """Branches with all their rows. Each figure answers mostly to one part of a recipe."""

    trees: Ensemble  # whose leaves hold whole votes
    size: Floats  # (nodes,) rows
    sums: Floats  # (nodes, slots) of their labels

    @cached_property
    def leaves(self) -> Indices:
        """Those that hold a row."""
        return np.flatnonzero(self.trees.is_leaf & (self.size > 0)).astype(np.int32)

    @cached_property
    def n_leaves(self) -> int:
        return int(self.trees.is_leaf.sum())

    @cached_property
    def small_leaf(self) -> float:
        """Rows in the smallest leaves."""
        return _smallest(self.size[self.leaves])

    @cached_property
    def small_split(self) -> float:
        return _smallest(self.size[~self.trees.is_leaf])

    @cached_property
    def contrast(self) -> float:
        """The usual squared gap between twin leaves."""
        e = self.trees
        pairs = ~e.is_leaf & e.is_leaf[e.left] & e.is_leaf[e.right]
        gaps = ((e.value[e.left[pairs]] - e.value[e.right[pairs]]) ** 2).sum(axis=1)
        return float(np.exp(np.log(gaps[gaps > 0]).mean())) if gaps.any() else 0.0

    @cached_property
    def draws(self) -> float:
        """The usual denominator of a classifier's mixed leaves, where they show one."""
        least = denominators(self.trees.value[self.leaves])
        is_shown = self.trees.link.classifies and np.sum(least > 1) > np.sum(np.isnan(least))
        return float(np.exp(np.log(least[least > 1]).mean())) if is_shown else np.nan

    @cached_property
    def tilt(self) -> tuple[Floats, Floats]:
        """The (classes,) votes that each takes from rows of the others, and that its own rows give away."""
        e, size, sums = self.trees, self.size[self.leaves, None], self.sums[self.leaves]
        if not e.link.classifies or e.value.shape[1] < e.n_outputs:
            return np.ones(1), np.ones(1)
        shares = per_class(e.value[self.leaves])
        return 1 + (shares * (size - sums)).sum(axis=0), 1 + (sums * (1 - shares)).sum(axis=0)

    @cached_property
    def style(self) -> Floats:
        """(2, splits) how even each split is, and whether its smaller side is the more mixed.

        Gini impurity likes to set a few rows of a rare class apart, and entropy a pure lot of the common one.
        """
        e, size = self.trees, np.maximum(self.size, 1)
        splits = np.flatnonzero(~e.is_leaf & (size >= _STYLED_ROWS))
        smaller = np.where(size[e.left] < size[e.right], e.left, e.right)[splits]
        purity = (self.sums**2).sum(axis=1) / size**2
        return np.array([np.log(size[smaller] / size[splits]), purity[smaller] < purity[splits]])

    def noise(self, weight: Floats) -> float:
        """Return the usual squared gap from a leaf to the mean of all its rows, times their number."""
        e, size, sums = self.trees, self.size[self.leaves], self.sums[self.leaves] * weight
        means = sums / (sums.sum(axis=1) if e.link.classifies else size)[:, None]
        outputs = e.first_output[e.tree[self.leaves], None] + np.arange(e.value.shape[1])
        gaps = (
            e.value[self.leaves] + e.base[outputs] - np.take_along_axis(means[:, -e.n_outputs :], outputs, 1)
        )
        return _typical(size * (gaps**2).sum(axis=1))


class Probes:
    """Stored branches, with the rows that trained them."""

    def __init__(self, survey: Survey, sites: Sequence[Sites]) -> None:
        self._survey, self._sites, e = survey, sites, survey.trees
        self._rows = np.concatenate([site.rows for site in sites])
        starts = np.cumsum([0, *(len(site.nodes) for site in sites)])
        self._owner = np.concatenate([site.owner + start for site, start in zip(sites, starts, strict=False)])
        self.stored = self._look(branches_at(e, np.concatenate([site.nodes for site in sites])))

    def regrow(self, recipe: Growth, random: np.random.Generator) -> tuple[Looks, Floats]:
        """Also return the least gain on the way to each split, which is what a limit would stop."""
        e, table = self._survey.trees, self._survey.table
        grown = [grow_at(site, table, recipe, features_of(e, site.tree), random) for site in self._sites]
        trees, gain = as_ensemble(e, grown), np.concatenate([branches.nodes.gain for branches in grown])
        for splits in trees.levels:
            gain[splits] = np.minimum(gain[splits], gain[trees.parent[splits]])
        return self._look(trees), gain[~trees.is_leaf]

    def _look(self, e: Ensemble) -> Looks:
        table, rows = self._survey.table, self._rows
        leaves = descend(e, e.roots[self._owner], table.values.T, rows)
        cells = leaves[:, None].astype(np.intp) * table.n_slots + table.slots[rows]
        amounts = table.amounts[rows] * table.weights[rows, None]
        sums = np.bincount(cells.ravel(), amounts.ravel(), e.n_nodes * table.n_slots)
        size, mass = (np.bincount(leaves, w, e.n_nodes).astype(float) for w in (None, table.weights[rows]))
        # The sums keep their weighted means, at the size of the plain count.
        sums = sums.reshape(e.n_nodes, -1) * (size / np.maximum(mass, 1e-300))[:, None]
        whole_votes = replace(e, value=e.value * self._survey.trees.n_voters)
        return Looks(whole_votes, sum_up(e, size), sum_up(e, sums))


def branches_at(e: Ensemble, nodes: Indices) -> Ensemble:
    """Return the branches below these ascending nodes, none within another, as trees of their own."""
    offsets = np.r_[0, nodes[1:], e.n_nodes].astype(np.int32)
    return tidy(
        replace(e, offsets=offsets, roots=nodes, first_output=e.first_output[e.tree[nodes]], subspace=None)
    )


def _typical(squares: Floats) -> float:
    """Return a mean that a few wild labels do not decide."""
    if not squares.any():
        return 1e-300
    return float(np.minimum(squares, np.quantile(squares[squares > 0], 0.9)).mean())


def _smallest(sizes: Floats) -> float:
    n = 1 + int(_SMALLEST * len(sizes))
    return max(1.0, float(np.sort(sizes)[:n].sum() / n))
