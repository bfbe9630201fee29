"""From an `Ensemble` to a checkpoint: as an edit of the one that it was read from."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Ensemble, Flags, Floats, Indices
from converters.structure import compact, offsets_of, round_thresholds, spans
from converters.treelite.checkpoint import LISTS, STATISTICS, Checkpoint, Header, NodeType
from converters.treelite.reader import Reading, list_spans

_COPIED = ("node_type", "split_index", "default_left", "cmp", "category_list_right_child")


def is_edit(original: Ensemble, edited: Ensemble) -> bool:
    """Tell whether anything that a patch writes has changed."""
    names = ("base", "roots", "value", "threshold", "left", "right")
    return not all(np.array_equal(getattr(original, name), getattr(edited, name)) for name in names)


def apply_edit(reading: Reading, edited: Ensemble) -> Checkpoint:
    """Return the checkpoint with the edit, less unreachable nodes and statistics.

    A number that the edit did not change keeps its bits.
    """
    source, outputs, original = reading.checkpoint, reading.outputs, reading.ensemble
    if edited.value.shape != original.value.shape or not np.array_equal(edited.split, original.split):
        raise ValueError("an edit must keep the nodes, and their tests, of the ensemble that was read")
    e, kept = compact(edited)
    position = reading.position[kept]
    fields = {name: source.fields[name][position] for name in _COPIED}

    rounded = round_thresholds(e.threshold, e.split, e.precision)
    fields["threshold"] = np.where(e.has_threshold, rounded, source.fields["threshold"][position])
    stored = reading.stored[position]
    changed = np.flatnonzero(e.is_leaf & (e.value != original.value[kept]).any(axis=1))
    stored[changed] = outputs.unfolded(
        e.value[changed] / outputs.scale[e.tree[changed], None], stored[changed]
    )

    header = source.header
    if not np.array_equal(e.base, original.base):
        base_scores = outputs.unfolded(e.base[None] / outputs.alpha, header.base_scores[None])[0]
        header = replace(header, base_scores=base_scores)

    listed = np.flatnonzero(fields["node_type"] == NodeType.CATEGORICAL.value)
    starts, lengths = list_spans(source, "category_list", position[listed])
    n_categories = np.zeros(e.n_nodes, np.int32)
    n_categories[listed] = lengths
    fields["category_list"] = source.fields["category_list"][spans(starts, lengths)]
    has_vectors = len(source.fields["leaf_vector"]) > 0
    return assemble(header, e, fields, reading.swapped[position], stored, has_vectors, n_categories)


def assemble(
    header: Header, e: Ensemble, tests: dict[str, NDArray[Any]], swapped: Flags, stored: Floats,
    has_vectors: bool, n_categories: Indices,
) -> Checkpoint:  # fmt: skip
    """Lay out a compact ensemble, given the fields of its tests and its (nodes, stored width) leaves."""
    fields = dict(tests)
    start = e.offsets[e.tree]
    for name, child, other in (("cleft", e.left, e.right), ("cright", e.right, e.left)):
        fields[name] = np.where(e.is_leaf, np.int32(-1), np.where(swapped, other, child) - start)
    fields["leaf_value"] = np.zeros(e.n_nodes) if has_vectors else stored[:, 0]
    fields["leaf_vector"] = stored[e.is_leaf].ravel() if has_vectors else np.empty(0)
    offsets = dict.fromkeys(fields, e.offsets)

    n_values = e.is_leaf * np.int32(stored.shape[1] if has_vectors else 0)
    for name, lengths in zip(LISTS, (n_values, n_categories), strict=True):
        bounds = offsets_of(lengths)
        offsets[name] = bounds[e.offsets]
        begin = bounds[:-1] - bounds[start]
        fields |= {f"{name}_begin": begin, f"{name}_end": begin + lengths}
        offsets |= {f"{name}_begin": e.offsets, f"{name}_end": e.offsets}
    for name in STATISTICS:
        fields[name], offsets[name] = np.empty(0), np.zeros_like(e.offsets)
    return Checkpoint(header, fields, offsets)
