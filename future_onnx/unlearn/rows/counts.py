"""Where the given rows fall in the trees, and what that says about the rows that were not given."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from future_onnx.trees.ensemble import Ensemble, Floats, Link
from future_onnx.trees.routing import route, sum_rows
from future_onnx.trees.structure import keep_trees
from future_onnx.trees.sweeps import count, sum_up
from future_onnx.unlearn import constants
from future_onnx.unlearn.edits.margins import SplitMargins
from future_onnx.unlearn.options import Examples, Given, Options
from future_onnx.unlearn.recipe.shape import is_binned
from future_onnx.unlearn.rows.alike import count_alike, count_twins
from future_onnx.unlearn.rows.anchors import cross_rows, make_anchors
from future_onnx.unlearn.rows.coverage import Coverage, check_trained_rows
from future_onnx.unlearn.rows.group import Group, group_of, per_class
from future_onnx.unlearn.rows.shares import guess_shares

_MAX_CELLS = 25_000_000  # rows times trees whose leaves are kept; further retained rows are only counted
_MOST_BYTES = 500_000_000  # for a group of other rows, however many trees or classes there are
_N_MADE_UP = 8000
_N_PROBES, _FEWEST_OTHERS = 3000, 200


@dataclass(frozen=True)
class NodeCounts:
    """Counts are (nodes,) numbers of rows that pass each node."""

    ensemble: Ensemble
    retain: Examples | None
    forget: Group
    anchors: Group  # retained rows in random order, or made-up ones; the model labels those without labels
    forget_count: Floats
    anchor_count: Floats
    retained_count: Floats  # of all the given retained rows, of which the anchors may be a part
    unseen: Group | None  # labelled rows that the model never trained on
    margins: SplitMargins | None  # None for bin edges, or if the retained rows are known not to be all
    options: Options
    class_weights: Floats | None = None  # (classes,) already in the groups' weights
    weight_unit: float = 1.0  # by which those are divided

    @property
    def labelled(self) -> bool:
        """Whether the anchors are real rows with their real labels."""
        return self.retain is not None and self.retain.labels is not None

    @property
    def sees_retained(self) -> bool:
        """Whether anything but the forget rows shows where the retained rows fall."""
        return self.retain is not None or self.ensemble.count is not None

    @property
    def n_given(self) -> int:
        return len(self.forget) + len(self.retain or ())

    @property
    def n_known(self) -> int:
        """The training rows that are known to exist, including any that were too many to load."""
        return len(self.forget) + (self.retain.n_total if self.retain else 0)

    @property
    def real_rows(self) -> Floats:
        """Those that anchors are made up from, when no retained rows are given."""
        return np.vstack([group.rows for group in (self.forget, self.unseen) if group])

    @cached_property
    def probes(self) -> Group:
        """The first anchors. They steer no fit and no guess at node sizes, so they can check both."""
        return self.anchors[: min(_N_PROBES, len(self.anchors) // 6)]

    @cached_property
    def others(self) -> Floats:
        """Rows on which to judge what an edit does to everyone else: real ones, and not held, if possible."""
        for group in [self.probes, self.anchors] if self.retain else [self.unseen]:
            if group and (len(group) >= _FEWEST_OTHERS or group is self.anchors):
                return group.rows
        random, spread = np.random.default_rng(1), constants.FAR_VARIETY
        return make_anchors(self.ensemble, self.real_rows, _N_PROBES, random, spread, of_neighbours=False)

    @cached_property
    def held(self) -> Group:
        """The anchors that a fit holds still. More of them would only refine what is already small."""
        e = self.ensemble
        n_held = max(4_000_000 // (e.n_trees * e.value.shape[1]), 2000, 2 * len(self.forget))
        return self.anchors[len(self.probes) : len(self.probes) + n_held]

    @cached_property
    def n_twins(self) -> Floats:
        return count_twins(self.forget, self.anchors) if self.labelled else np.zeros(len(self.forget))

    @cached_property
    def n_alike(self) -> Floats:
        return count_alike(self.ensemble, self.forget)

    def glance(self, most_nodes: int) -> "NodeCounts":
        """Return the counts in as many of a forest's first trees as have so many nodes, with their votes."""
        e = self.ensemble
        if (n_trees := max(1, e.n_trees * most_nodes // e.n_nodes)) >= e.n_trees or e.n_voters < e.n_trees:
            return self
        first, nodes = keep_trees(e, np.arange(n_trees)), slice(e.offsets[n_trees])
        return replace(
            self,
            ensemble=replace(first, value=first.value * e.n_trees / n_trees),
            forget=replace(self.forget, leaves=self.forget.leaves[:n_trees]),
            anchors=replace(self.anchors, leaves=self.anchors.leaves[:n_trees]),
            forget_count=self.forget_count[nodes],
            anchor_count=self.anchor_count[nodes],
            retained_count=self.retained_count[nodes],
        )

    def crowding(self, remaining: Floats) -> Floats:
        """Return (nodes, 1) how much like rows swell the noise, among so many (nodes,) other rows."""
        e, n_others = self.ensemble, np.tile(self.n_alike - 1, self.ensemble.n_outputs)
        if not n_others.any():
            return np.ones((1, 1))
        pairs = sum_up(e, sum_rows(e, self.forget.leaves, n_others, np.zeros((e.n_nodes, 1))))
        return 1 + pairs / np.maximum(self.forget_count + remaining, 1)[:, None]

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage.of(self.ensemble, self.forget_count + self.retained_count)

    def is_complete(self, reproduces_model: bool) -> bool:
        if self.retain is None or self.n_given < self.n_known:
            return False
        return self.coverage.is_complete(
            stated=self.options.complete,
            follows_edits=self.retain.follows_edits,
            reproduces_model=reproduces_model,
        )

    def counted(self, complete: bool, shown: float | None) -> float | None:
        """Return the number of training rows, if it is stated, or the rows or the file have `shown` it."""
        shown, stated = self.n_given if complete else shown, self.options.trained_rows
        if stated is None:
            return shown and max(shown, self.n_known)
        check_trained_rows(stated, self.n_known, shown)
        return max(stated, self.n_known)

    def with_weights(self, class_weights: Floats | None) -> "NodeCounts":
        """Multiply the rows' own weights, brought to a mean of 1, by their classes'."""
        real = [self.forget, self.anchors][: 1 + bool(self.retain)]
        unit = float(np.vstack([group.weights for group in real]).mean()) or 1.0
        scaled = replace(self, class_weights=class_weights, weight_unit=unit)
        anchors = scaled.weighted(self.anchors) if self.retain else self.anchors
        unseen = self.unseen and scaled.weighted(self.unseen)
        return replace(scaled, forget=scaled.weighted(self.forget), anchors=anchors, unseen=unseen)

    def weighted(self, group: Group) -> Group:
        factor = 1.0 if self.class_weights is None else per_class(group.labels) @ self.class_weights[:, None]
        return replace(group, weights=group.weights * factor / self.weight_unit)

    def remaining(self, n_trained: float, *, at_most: bool = False) -> Floats:
        """Return the likely count of retained rows, given or not, if so many rows trained the model.

        Without retained rows, influence lies in the leaves that are smaller than they look, and harm in those
        that are larger. `at_most` guesses for the latter.
        """
        if (n_unseen := n_trained - self.n_given) <= 0:
            return self.retained_count
        if at_most and not self.sees_retained:
            near = constants.MADE_UP_WORTH * self.anchor_count
            return n_unseen * guess_shares(self.ensemble, near, self.forget_count)
        return self.retained_count + n_unseen * self._shares

    @cached_property
    def _shares(self) -> Floats:
        return guess_shares(self.ensemble, self._seen(), self.forget_count)

    def _seen(self) -> Floats:
        """Return the (nodes,) evidence of where retained rows go, in real rows."""
        e, random = self.ensemble, np.random.default_rng(0)
        if not self.retain:
            if e.count is not None:
                return np.zeros(e.n_nodes)
            far = make_anchors(e, self.real_rows, len(self.anchors) // 2, random, constants.FAR_VARIETY)
            return 2 * constants.MADE_UP_WORTH * count(e, route(e, far))
        seen = self.retained_count - count(e, self.probes.leaves)
        if e.link is Link.PROBABILITY:
            # A sample misses most of a forest's small leaves, and crosses show which are the likelier.
            real = self.anchors.rows[len(self.probes) :]
            crosses = cross_rows(e, real, min(_N_MADE_UP, 3 * len(real)), 0.3, random)
            seen += constants.CROSS_WORTH * count(e, route(e, crosses))
        return seen


def _most_rows(e: Ensemble) -> int:
    """A row takes a leaf in each tree, a dozen doubles for each output, and a residual for each step."""
    n_steps = 0 if e.link is Link.PROBABILITY else e.n_trees * e.value.shape[1]
    return max(_FEWEST_OTHERS, _MOST_BYTES // (8 * e.n_trees + 96 * e.n_outputs + 4 * n_steps))


def count_rows(e: Ensemble, given: Given, options: Options, random: np.random.Generator) -> NodeCounts:
    forget, unseen, most = given.forget, given.unseen, _most_rows(e)
    n_kept = min(max(2000, _MAX_CELLS // e.n_trees), most)
    if unseen and len(unseen) > most:
        unseen = unseen.take(random.permutation(len(unseen))[:most])
    retain = given.retain.everyone() if given.retain and options.complete else given.retain
    forgotten, margins = group_of(e, forget), None
    if retain:
        kept, *others = np.split(random.permutation(len(retain)), range(n_kept, len(retain), n_kept))
        anchors = group_of(e, retain.take(kept))
        anchor_count = retained_count = count(e, anchors.leaves)
        if len(retain) == retain.n_total and not is_binned(e):
            margins = SplitMargins(e, forgotten.rows, forgotten.leaves, retain.features)
            margins.add_retained(anchors.rows, anchors.leaves)
        for batch in others:
            rows = retain.features[batch]
            leaves = route(e, rows)
            retained_count = retained_count + count(e, leaves)
            if margins:
                margins.add_retained(rows, leaves)
    else:
        real = np.vstack([group.features for group in (forget, unseen) if group])
        made_up = make_anchors(e, real, min(_N_MADE_UP, n_kept), random, constants.NEAR_VARIETY)
        anchors = group_of(e, Examples(made_up, None, len(made_up)))
        anchor_count, retained_count = count(e, anchors.leaves), np.zeros(e.n_nodes)
    return NodeCounts(
        e,
        retain,
        forgotten,
        anchors,
        count(e, forgotten.leaves),
        anchor_count,
        retained_count,
        group_of(e, unseen) if unseen else None,
        margins,
        options,
    )
