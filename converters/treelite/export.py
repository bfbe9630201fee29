"""Write an `Ensemble` as a new Treelite checkpoint."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Ensemble, Floats, Indices, Link, Split
from converters.errors import UnsupportedModel
from converters.structure import check_size, round_thresholds
from converters.treelite.checkpoint import CLASSES_KEY, Comparison, Header, NodeType, TaskType, encode
from converters.treelite.writer import assemble

_VERSION = (4, 0, 0)  # Treelite warns about a file from a later version than its own.
_POSTPROCESSORS = {
    Link.IDENTITY: "identity",
    Link.EXP: "exponential",
    Link.PROBABILITY: "identity_multiclass",
    Link.LOGISTIC: "sigmoid",
    Link.SOFTMAX: "softmax",
}


def export(e: Ensemble, classes: tuple[int | str, ...], precision: type[np.floating]) -> bytes:
    """Return a checkpoint that scores rows of `precision` as `e` does, given whole category codes."""
    is_forest = e.link is Link.PROBABILITY
    stored, base = _class_shares(e) if is_forest else (e.value, e.base)
    width, is_multiclass = stored.shape[1], len(base) > 1
    is_against_rest = is_multiclass and e.link is Link.LOGISTIC
    header = Header(
        version=_VERSION,
        precision=precision,
        num_feature=e.n_features,
        task_type=TaskType.MULTICLASS
        if is_multiclass
        else TaskType.BINARY
        if classes
        else TaskType.REGRESSION,
        average_tree_output=is_forest,
        num_target=1,
        num_class=np.array([len(base)], np.int32),
        leaf_vector_shape=np.array([1, width], np.int32),
        target_id=np.zeros(e.n_trees, np.int32),
        class_id=np.full(e.n_trees, -1, np.int32) if width > 1 else e.first_output,
        postprocessor="multiclass_ova" if is_against_rest else _POSTPROCESSORS[e.link],
        sigmoid_alpha=1.0,
        ratio_c=1.0,
        base_scores=base,
        attributes={} if classes == tuple(range(len(classes))) else {CLASSES_KEY: classes},
    )
    tests, n_categories = _tests(e, precision)
    return encode(assemble(header, e, tests, np.zeros(e.n_nodes, np.bool_), stored, width > 1, n_categories))


def _class_shares(e: Ensemble) -> tuple[Floats, Floats]:
    """Return leaves and base scores as Treelite keeps a forest's: a probability for each class, averaged."""
    shares = e.value * e.n_trees
    if e.n_outputs == 1:
        rest = 1 - shares
        rest[np.abs(rest) < 1e-6] = 0  # what rounding left of a pure leaf
        return np.hstack([rest, shares]) * e.is_leaf[:, None], np.array([-e.base[0], e.base[0]])
    if shares.shape[1] == 1:
        check_size(n_nodes=e.n_nodes, width=e.n_outputs)
        shares = shares * (e.first_output[e.tree, None] == np.arange(e.n_outputs))
    return shares, e.base


def _tests(e: Ensemble, precision: type[np.floating]) -> tuple[dict[str, NDArray[Any]], Indices]:
    """Return the fields that describe tests, and the (nodes,) lengths of their category lists."""
    n_members = np.diff(e.category_offsets)
    is_equality = (e.split == Split.MEMBER.value) & (n_members == 1)
    is_categorical = (e.split >= Split.MEMBER.value) & ~is_equality
    codes = e.categories[np.repeat(is_categorical, n_members)]
    largest = min(2 ** (np.finfo(precision).nmant + 1), 2**32 - 1)
    if np.any((codes < 0) | (codes > largest) | (codes != np.floor(codes))):
        raise UnsupportedModel(
            "A split tests for a set of values that Treelite cannot hold: its categories are whole numbers "
            f"from 0 to {largest:,}. Keep the model as ONNX."
        )
    threshold = round_thresholds(e.threshold, e.split, precision)
    threshold[is_equality] = e.categories[e.category_offsets[:-1][is_equality]]
    comparisons = [e.split == Split.AT_MOST.value, e.split == Split.BELOW.value, is_equality]
    return {
        "node_type": np.select(
            [e.is_leaf, is_categorical], [NodeType.LEAF, NodeType.CATEGORICAL], NodeType.NUMERICAL
        ),
        "split_index": np.where(e.is_leaf, -1, e.feature),
        "default_left": e.missing_left,
        "threshold": threshold,
        "cmp": np.select(comparisons, [Comparison.LE, Comparison.LT, Comparison.EQ], Comparison.NONE),
        "category_list_right_child": np.zeros(e.n_nodes, np.uint8),
        "category_list": codes,
    }, n_members * is_categorical
