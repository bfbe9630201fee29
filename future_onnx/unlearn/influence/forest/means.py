"""A forest's leaves without the forget rows.

Bootstrap draws and class weights are invisible in a file, so the stored values are adjusted by what the
forget rows contribute rather than recomputed. A leaf that no forget row reaches keeps its bits.
"""

import numpy as np

from converters.ensemble import Flags, Floats, Link
from future_onnx.unlearn.influence.census import Census
from future_onnx.unlearn.influence.recipe import per_class
from future_onnx.unlearn.sweeps import shrunk_mean, sum_down, sum_up


def refit_means(census: Census, remaining: Floats, forget_sums: Floats, anchor_sums: Floats) -> Floats:
    """Return (nodes, width) leaves, given the (nodes, width) sums of each group's labels in them."""
    e = census.ensemble
    leaves = np.flatnonzero(e.is_leaf & (census.forget_count > 0))
    votes, forgotten, seen = (
        e.value[leaves] * e.n_voters,
        forget_sums[leaves],
        anchor_sums[leaves] * census.labelled,
    )
    n_forgotten, n_seen = (
        census.forget_count[leaves, None],
        census.anchor_count[leaves, None] * census.labelled,
    )
    n_unseen = np.maximum(remaining[leaves, None] - n_seen, 0)
    if e.link is not Link.PROBABILITY:
        noise = (
            np.mean(np.abs(census.anchors.labels - census.anchors.scores)) ** 2 if census.labelled else np.inf
        )
        new = _refit_values(votes, forgotten, n_forgotten, seen, n_seen, n_unseen, float(4 * noise))
    elif votes.shape[1] == 1:
        pairs = (np.hstack([n - x, x]) for x, n in ((votes, 1), (forgotten, n_forgotten), (seen, n_seen)))
        new = _refit_shares(*pairs, n_unseen=n_unseen, survives=_surviving_classes(census))[:, 1:]
    else:
        new = _refit_shares(votes, forgotten, seen, n_unseen=n_unseen, survives=_surviving_classes(census))
    stale = _crowded(census)[leaves] & (n_unseen[:, 0] > 0)
    if e.link is Link.PROBABILITY and e.value.shape[1] == e.n_outputs:
        stale |= per_class(new)[:, ~_surviving_classes(census)].any(axis=1)
    if census.labelled and stale.any():
        # The stored value there says next to nothing about the retained rows, so their own labels take over.
        new[stale] = shrunk_mean(e, sum_up(e, anchor_sums.copy()), census.anchor_count, 3.0)[leaves[stale]]
    value = e.value.copy()
    value[leaves] = np.where(np.isclose(new, votes, rtol=1e-9, atol=0), value[leaves], new / e.n_voters)
    return value


def _surviving_classes(census: Census) -> Flags:
    """Return the classes that keep some rows: all, but for any that a fair sample of them plainly lacks."""
    present = per_class(census.anchors.labels).sum(axis=0) > 0
    survives: Flags = present | (not census.labelled or len(census.anchors) < 20 * len(present))
    return survives


def _crowded(census: Census) -> Flags:
    """Return the branches where retained rows are twenty times rarer than forget rows, beyond chance."""
    expected = census.forget_count * (len(census.anchors) / len(census.forget))
    crowded = (census.forget_count >= 20) & (expected >= 10) & (census.anchor_count < expected / 20)
    return sum_down(census.ensemble, crowded.astype(float)) > 0 if crowded.any() else crowded


def _refit_shares(
    votes: Floats, forgotten: Floats, seen: Floats, *, n_unseen: Floats, survives: Flags
) -> Floats:
    """Scale each class by the share of its rows that stay, which is right under any class weights."""
    given = forgotten + seen
    unseen = np.maximum(votes * (given.sum(axis=1, keepdims=True) + n_unseen) - given, 0)
    unseen *= np.minimum(1, n_unseen / np.maximum(unseen.sum(axis=1, keepdims=True), 1e-30))
    unseen *= survives
    kept = seen + unseen
    new = votes * np.where(forgotten > 0, kept / np.maximum(kept + forgotten, 1e-30), 1)
    new = np.where(new.sum(axis=1, keepdims=True) > 1e-9, new, kept)
    total = new.sum(axis=1, keepdims=True)
    return np.where(total > 1e-9, new / np.maximum(total, 1e-30) * votes.sum(axis=1, keepdims=True), votes)


def _refit_values(
    votes: Floats,
    forgotten: Floats,
    n_forgotten: Floats,
    seen: Floats,
    n_seen: Floats,
    n_unseen: Floats,
    noise: float,
) -> Floats:
    n_kept = n_seen + n_unseen
    trust = n_unseen / (n_unseen + 1)
    implied = votes * (n_forgotten + n_kept) - forgotten - seen
    kept = seen + trust * implied + (1 - trust) * n_unseen * votes
    with_them, without = (kept + forgotten) / (n_kept + n_forgotten), kept / np.maximum(n_kept, 1)
    # An outlier shows how often it was drawn, so there the leaf's own departure from the mean goes too.
    effect = (with_them - without) ** 2
    drawn = effect / (effect + noise / np.maximum(n_kept, 1) + 1e-300)
    return np.where(n_kept >= 1, without + (1 - drawn) * (votes - with_them), votes)
