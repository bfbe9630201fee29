"""Where the given rows fall in the trees, and what that says about the rows that were not given."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Ensemble, Floats, Indices, Link
from converters.routing import route, sum_leaves, sum_rows
from future_onnx.unlearn import constants
from future_onnx.unlearn.anchors import cross_rows, make_anchors
from future_onnx.unlearn.coverage import Coverage, check_trained_rows
from future_onnx.unlearn.edits.margins import SplitMargins
from future_onnx.unlearn.options import Examples, Given, Options
from future_onnx.unlearn.sweeps import count, shrunk_mean, sum_down, sum_up

_MAX_CELLS = 25_000_000  # rows times trees whose leaves are kept; further retained rows are only counted
_N_MADE_UP = 8000
_N_PROBES = 3000
_CROSS_WORTH = 0.3  # of a cross of two retained rows, likewise
_BAND_TREES = 12


@dataclass(frozen=True)
class Group:
    """Rows, with the leaves that they reach in the original trees."""

    rows: Floats  # (rows, features)
    labels: Floats  # (rows, outputs), in the units of `Link.apply`
    leaves: Indices  # (trees, rows)
    scores: Floats  # (rows, outputs)
    weights: Floats  # (rows, 1) what each counted for in training

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> "Group":
        leaves = np.ascontiguousarray(self.leaves[:, part])
        return Group(self.rows[part], self.labels[part], leaves, self.scores[part], self.weights[part])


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
    margins: SplitMargins | None  # None if the retained rows are known not to be all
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
        """The first anchors. They steer no fit and no estimate of `share`, so they can check both."""
        return self.anchors[: min(_N_PROBES, len(self.anchors) // 6)]

    @cached_property
    def held(self) -> Group:
        """The anchors that a fit holds still. More of them would only refine what is already small."""
        e = self.ensemble
        n_held = max(4_000_000 // (e.n_trees * e.value.shape[1]), 2000, 2 * len(self.forget))
        return self.anchors[len(self.probes) : len(self.probes) + n_held]

    @cached_property
    def n_twins(self) -> Floats:
        """(forget rows,) how many retained anchors repeat each, label and all."""
        if not self.labelled:
            return np.zeros(len(self.forget))
        keys, known = _fingerprints(self.forget), np.sort(_fingerprints(self.anchors))
        return (np.searchsorted(known, keys, "right") - np.searchsorted(known, keys)).astype(float)

    @cached_property
    def n_alike(self) -> Floats:
        """(forget rows, 1) how many forget rows pull with each, as one person's do, less those against it.

        Rows are alike to the extent that they share their leaves in whole bands of trees.
        """
        forget, e = self.forget, self.ensemble
        sides = forget.labels if e.link.classifies else 1.0 * (forget.labels > e.link.apply(forget.scores))
        sides = np.unique(sides, axis=0, return_inverse=True)[1].ravel()
        mix = np.random.default_rng(0).integers(1 << 63, size=e.n_trees, dtype=np.uint64)
        n_bands, net = max(1, int(e.n_voters) // _BAND_TREES), np.zeros(len(forget))
        for band in range(n_bands):
            trees = np.flatnonzero(np.arange(e.n_trees) * int(e.n_voters) // e.n_trees % n_bands == band)
            keys = mix[trees] @ forget.leaves[trees].astype(np.uint64)
            net += 2 * _copies(keys + sides.astype(np.uint64)) - _copies(keys)
        return np.maximum(net / n_bands, 1)[:, None]

    def crowding(self, remaining: Floats) -> Floats:
        """Return (nodes, 1) how much like rows swell the noise at each node, given its (nodes,) other rows."""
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
        is_blind = at_most and not self.sees_retained
        return self.retained_count + n_unseen * (self._shares(self.anchor_count) if is_blind else self._share)

    @cached_property
    def _share(self) -> Floats:
        e, random = self.ensemble, np.random.default_rng(0)
        if not self.retain:
            if e.count is not None:
                return self._shares(np.zeros(e.n_nodes))
            far = make_anchors(e, self.real_rows, len(self.anchors) // 2, random, constants.FAR_VARIETY)
            return self._shares(2 * count(e, route(e, far)))
        seen = self.retained_count - count(e, self.probes.leaves)
        if e.link is Link.PROBABILITY:
            # A sample misses most of a forest's small leaves, and crosses show which are the likelier.
            real = self.anchors.rows[len(self.probes) :]
            crosses = cross_rows(real, min(_N_MADE_UP, 3 * len(real)), 0.3, random)
            seen += _CROSS_WORTH * count(e, route(e, crosses))
        return self._shares(seen)

    def _shares(self, seen: Floats) -> Floats:
        """Return the (nodes,) likely share of the retained rows that pass each node, if so many were seen to."""
        e, seen = self.ensemble, seen * (1.0 if self.retain else constants.MADE_UP_WORTH)
        if e.count is None:
            prior = sum_up(e, _leaf_sizes(e, seen))
            strength: Floats | float = constants.SHAPE_WORTH
        else:
            prior = sum_up(e, np.where(e.is_leaf, np.maximum(e.count - self.forget_count, 0.1), 0))
            strength = prior[e.parent]
        step = (seen + strength * prior / prior[e.parent]) / (seen[e.parent] + strength)
        return np.exp(sum_down(e, np.log(step)))


def count_rows(e: Ensemble, given: Given, options: Options, random: np.random.Generator) -> NodeCounts:
    forget, unseen, n_kept = given.forget, given.unseen, max(2000, _MAX_CELLS // e.n_trees)
    retain = given.retain.everyone() if given.retain and options.complete else given.retain
    forgotten, margins = group_of(e, forget), None
    if retain:
        kept, *others = np.split(random.permutation(len(retain)), range(n_kept, len(retain), n_kept))
        anchors = group_of(e, retain.take(kept))
        anchor_count = retained_count = count(e, anchors.leaves)
        if len(retain) == retain.n_total:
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


def per_class(shares: Floats) -> Floats:
    """Give two classes a column each."""
    return np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares


def encode(ensemble: Ensemble, labels: Floats) -> Floats:
    """Return (rows, outputs) labels: one-hot for many classes, and as they are otherwise."""
    columns = labels.reshape(len(labels), -1)
    one_hot = columns.shape[1] < ensemble.n_outputs
    return (columns == np.arange(ensemble.n_outputs) if one_hot else columns).astype(float)


def group_of(e: Ensemble, examples: Examples) -> Group:
    rows = np.require(examples.features, float, ["C", "W"])
    leaves = route(e, rows)
    scores = e.base + sum_leaves(e, leaves, e.value)
    labels = e.link.apply(scores) if examples.labels is None else encode(e, examples.labels)
    weights = np.ones(len(rows)) if examples.weights is None else examples.weights
    return Group(rows, labels, leaves, scores, weights[:, None])


def _copies(keys: NDArray[np.uint64]) -> NDArray[np.intp]:
    _, place, copies = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(copies[place])


def _fingerprints(group: Group) -> NDArray[np.uint64]:
    bits = (np.hstack([group.rows, group.labels]) + 0.0).view(np.uint64)
    mix = np.random.default_rng(0).integers(1 << 63, size=bits.shape[1], dtype=np.uint64) * np.uint64(2) + 1
    return (bits ^ (bits >> np.uint64(32))) @ mix


def _leaf_sizes(e: Ensemble, seen: Floats) -> Floats:
    """Guess each leaf's relative size. A leaf is a run of rows that agree: short for a rare class."""
    if e.link is not Link.PROBABILITY:
        return e.is_leaf.astype(float)
    votes = e.value * e.n_voters
    around = shrunk_mean(e, sum_up(e, votes * seen[:, None]), seen, 3.0)[e.parent]
    agreement = np.einsum("nk,nk->n", around, votes)
    if votes.shape[1] == 1:
        agreement += (1 - around[:, 0]) * (1 - votes[:, 0])
    sizes: Floats = e.is_leaf / np.maximum(1.02 - agreement, 0.02)
    return sizes
