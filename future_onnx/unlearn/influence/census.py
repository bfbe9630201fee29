"""Where the given rows fall in the trees, and what that says about the rows that were not given."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Ensemble, Floats, Indices, Link
from converters.routing import route, sum_leaves
from future_onnx.unlearn.anchors import cross_rows, make_anchors
from future_onnx.unlearn.coverage import Coverage
from future_onnx.unlearn.edits.seats import Seats
from future_onnx.unlearn.options import Examples, Options
from future_onnx.unlearn.sweeps import count, shrunk_mean, sum_down, sum_up

_MAX_CELLS = 25_000_000  # rows times trees whose leaves are kept; further retained rows are only counted
_N_MADE_UP = 8000
_N_PROBES = 3000
_MADE_UP_WORTH = 0.1  # of a real row, as evidence of where rows go
_CROSS_WORTH = 0.3  # of a cross of two retained rows, likewise
_SHAPE_WORTH = 2.0  # in rows, of a tree's shape as evidence of the same


@dataclass(frozen=True)
class Group:
    """Rows, with the leaves that they reach in the original trees."""

    rows: Floats  # (rows, features)
    labels: Floats  # (rows, outputs), in the units of `Link.apply`
    leaves: Indices  # (trees, rows)
    scores: Floats  # (rows, outputs)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> "Group":
        leaves = np.ascontiguousarray(self.leaves[:, part])
        return Group(self.rows[part], self.labels[part], leaves, self.scores[part])


@dataclass(frozen=True)
class Census:
    """Counts are (nodes,) numbers of rows that pass each node."""

    ensemble: Ensemble
    retain: Examples | None
    forget: Group
    anchors: Group  # retained rows in random order, or made-up ones; the model labels those without labels
    forget_count: Floats
    anchor_count: Floats
    retained_count: Floats  # of all the given retained rows, of which the anchors may be a part
    seats: Seats | None  # None if the retained rows are known not to be all
    is_stated: bool  # that they are all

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

    @cached_property
    def probes(self) -> Group:
        """The first anchors. They steer no fit and no estimate of `share`, so they can check both."""
        return self.anchors[: min(_N_PROBES, len(self.anchors) // 6)]

    @cached_property
    def held(self) -> Group:
        """The anchors that a fit holds still. More of them would only refine what is already small."""
        e = self.ensemble
        n_held = max(
            int(np.clip(4_000_000 // (e.n_trees * e.value.shape[1]), 2000, 8000)), 2 * len(self.forget)
        )
        return self.anchors[len(self.probes) : len(self.probes) + n_held]

    @cached_property
    def n_twins(self) -> Floats:
        """(forget rows,) how many retained anchors repeat each, label and all."""
        if not self.labelled:
            return np.zeros(len(self.forget))
        keys, known = _fingerprints(self.forget), np.sort(_fingerprints(self.anchors))
        return (np.searchsorted(known, keys, "right") - np.searchsorted(known, keys)).astype(float)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage.of(self.ensemble, self.forget_count + self.retained_count)

    def is_complete(self, reproduces_model: bool) -> bool:
        if self.retain is None or self.n_given < self.n_known:
            return False
        return self.coverage.is_complete(
            stated=self.is_stated, follows_edits=self.retain.follows_edits, reproduces_model=reproduces_model
        )

    def remaining(self, n_trained: float) -> Floats:
        """Return the likely count of retained rows, given or not, if so many rows trained the model."""
        n_unseen = n_trained - self.n_given
        return self.retained_count + n_unseen * self.share if n_unseen > 0 else self.retained_count

    @cached_property
    def share(self) -> Floats:
        """(nodes,) the likely share of the retained training rows that pass each node."""
        e = self.ensemble
        if self.retain:
            seen = self.retained_count - count(e, self.probes.leaves)
            if e.link is Link.PROBABILITY:
                # A sample misses most of a forest's small leaves, and crosses show which are the likelier.
                real = self.anchors.rows[len(self.probes) :]
                crosses = cross_rows(real, min(_N_MADE_UP, 3 * len(real)), 0.3, np.random.default_rng(0))
                seen += _CROSS_WORTH * count(e, route(e, crosses))
        else:
            seen = self.forget_count + _MADE_UP_WORTH * self.anchor_count
        if e.count is None:
            prior = sum_up(e, _leaf_sizes(e, seen))
            strength: Floats | float = _SHAPE_WORTH
        else:
            prior = sum_up(e, np.where(e.is_leaf, np.maximum(e.count - self.forget_count, 0.1), 0))
            strength = prior[e.parent]
            seen = seen if self.retain else np.zeros(e.n_nodes)
        step = (seen + strength * prior / prior[e.parent]) / (seen[e.parent] + strength)
        return np.exp(sum_down(e, np.log(step)))


def take_census(
    ensemble: Ensemble,
    forget: Examples,
    retain: Examples | None,
    options: Options,
    random: np.random.Generator,
) -> Census:
    e, n_kept = ensemble, max(2000, _MAX_CELLS // ensemble.n_trees)
    forgotten, seats = group_of(e, forget.features, forget.labels), None
    if retain:
        kept, *others = np.split(random.permutation(len(retain)), range(n_kept, len(retain), n_kept))
        anchors = group_of(e, retain.features[kept], None if retain.labels is None else retain.labels[kept])
        anchor_count = retained_count = count(e, anchors.leaves)
        if len(retain) == retain.n_total:
            seats = Seats(e, forgotten.rows, forgotten.leaves, retain.features)
            seats.add_retained(anchors.rows, anchors.leaves)
        for batch in others:
            rows = retain.features[batch]
            leaves = route(e, rows)
            retained_count = retained_count + count(e, leaves)
            if seats:
                seats.add_retained(rows, leaves)
    else:
        anchors = group_of(e, make_anchors(e, forget.features, min(_N_MADE_UP, n_kept), random), None)
        anchor_count, retained_count = count(e, anchors.leaves), np.zeros(e.n_nodes)
    return Census(
        e,
        retain,
        forgotten,
        anchors,
        count(e, forgotten.leaves),
        anchor_count,
        retained_count,
        seats,
        options.complete,
    )


def encode(ensemble: Ensemble, labels: Floats) -> Floats:
    """Return (rows, outputs) labels: one-hot for many classes, and as they are otherwise."""
    columns = labels.reshape(len(labels), -1)
    one_hot = columns.shape[1] < ensemble.n_outputs
    return (columns == np.arange(ensemble.n_outputs) if one_hot else columns).astype(float)


def group_of(ensemble: Ensemble, rows: Floats, labels: Floats | None) -> Group:
    rows = np.require(rows, float, ["C", "W"])
    leaves = route(ensemble, rows)
    scores = ensemble.base + sum_leaves(ensemble, leaves, ensemble.value)
    return Group(
        rows, ensemble.link.apply(scores) if labels is None else encode(ensemble, labels), leaves, scores
    )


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
