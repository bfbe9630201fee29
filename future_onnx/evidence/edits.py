"""How much of a model an edit touched, and where."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from converters.ensemble import Ensemble

_N_LEVELS = 25  # deeper nodes are counted with the last level


@dataclass(frozen=True)
class Level:
    """The nodes at one depth of the original trees."""

    nodes: int
    thresholds_moved: int
    leaves_changed: int
    nodes_removed: int


@dataclass(frozen=True)
class Edits:
    """Counts over all trees."""

    n_thresholds: int
    n_leaves: int
    thresholds_moved: int
    leaves_changed: int
    nodes_removed: int
    bases_changed: int
    by_depth: tuple[Level, ...]

    @property
    def any(self) -> bool:
        return bool(self.thresholds_moved or self.leaves_changed or self.nodes_removed or self.bases_changed)


def count_edits(before: Sequence[Ensemble], after: Sequence[Ensemble]) -> Edits:
    """Compare ensembles whose nodes have the same numbers, at the precision of the file."""
    counts = np.zeros((4, _N_LEVELS), np.int64)
    bases_changed = 0
    for old, new in zip(before, after, strict=True):
        same_links = old.left is new.left and old.right is new.right and old.roots is new.roots
        existed, exists = old.depth >= 0, (old if same_links else new).depth >= 0
        moved = old.threshold.astype(old.precision) != new.threshold.astype(old.precision)
        changed = (old.value != new.value).any(axis=1)
        kinds = existed, exists & old.has_threshold & moved, exists & old.is_leaf & changed, existed & ~exists
        level = np.minimum(old.depth, _N_LEVELS - 1)
        counts += [np.bincount(level[nodes], minlength=_N_LEVELS) for nodes in kinds]
        bases_changed += int((old.base != new.base).sum())
    _, thresholds_moved, leaves_changed, nodes_removed = counts.sum(axis=1).tolist()
    return Edits(
        n_thresholds=sum(int(old.has_threshold.sum()) for old in before),
        n_leaves=sum(int(old.is_leaf.sum()) for old in before),
        thresholds_moved=thresholds_moved,
        leaves_changed=leaves_changed,
        nodes_removed=nodes_removed,
        bases_changed=bases_changed,
        by_depth=tuple(Level(*level) for level in counts.T.tolist() if level[0]),
    )


def have_same_shape(before: Sequence[Ensemble], after: Sequence[Ensemble]) -> bool:
    """Return whether two files' nodes correspond one to one, as they do when nothing was pruned."""
    return len(before) == len(after) and all(
        old.value.shape == new.value.shape
        and old.n_outputs == new.n_outputs
        and all(
            np.array_equal(getattr(old, part), getattr(new, part)) for part in ("left", "right", "feature")
        )
        for old, new in zip(before, after, strict=True)
    )
