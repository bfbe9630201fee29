"""What an operator's weights mean under onnxruntime's rules, and how edited leaves become weights again."""

from dataclasses import dataclass, replace

import numpy as np

from converters.ensemble import Floats, Indices, Link
from converters.errors import UnsupportedModel
from converters.onnx.graph import CLASSIFIER, OPSET_5
from converters.onnx.shape import Shape
from converters.onnx.stored import Change, StoredTrees, Weights
from converters.onnx.wire import Array
from converters.structure import check_size, corrupt

_TRANSFORMS = {"NONE": None, "LOGISTIC": Link.LOGISTIC, "SOFTMAX": Link.SOFTMAX}
_ROUNDING = 1e-3  # how far float32 shares may be from adding up
_EXPORT_AGAIN = "Export the model again with a current exporter."


@dataclass(frozen=True)
class Pairing:
    """How the weights of two classes make one score."""

    gain: tuple[float, float]  # what a weight of each class adds to the score
    spread: tuple[float, float]  # the direction in which they move when the score rises
    base: tuple[float, ...]  # what each base value adds to the score


_ONE_COLUMN = Pairing((1, 0), (1, 0), (1,))
_SECOND_COLUMN = Pairing((0, 1), (-1, 1), ())
_DIFFERENCE = Pairing((-1, 1), (-1, 1), (-1, 1))
_CROSSED = Pairing((1, 0), (1, -1), (0, 1))  # given two bases, the runtime adds the second to class 0


@dataclass(frozen=True, eq=False)
class Leaves:
    shape: Shape
    link: Link
    pairing: Pairing | None
    first_output: Indices  # (trees,)
    value: Floats  # (nodes, width) as stored: before averaging and before later operators
    base: Floats  # (outputs,)
    entries: Array | slice  # the weights that sit on reachable leaves
    cells: Array  # (entries,) where each lands in the flattened `value`

    @property
    def takes_base(self) -> bool:
        return 0 < len(self.shape.stored.base) == len(self.pairing.base if self.pairing else self.base)

    @property
    def is_difference(self) -> bool:
        return self.pairing is _DIFFERENCE

    @property
    def is_crossed(self) -> bool:
        return self.pairing is _CROSSED

    @property
    def label_cut(self) -> float | None:
        """The score above which a two-class operator gives its second label, if the score settles that."""
        if self.pairing is _ONE_COLUMN and self.shape.stored.weights.value.min() >= 0:
            return 0.5  # even for margins
        return None if self.is_difference else 0.0

    def change(self, change: Change, step: Floats, base_step: Floats) -> Change:
        """Add (nodes, width) steps of the leaves and (outputs,) steps of the base to `change`."""
        stored = self.shape.stored
        if base_step.any() and not self.takes_base:
            step, base_step = step + self._in_first_trees(base_step), np.zeros_like(base_step)
        weights = self._stepped(step.ravel()) if step.any() else stored.weights
        if self.link is Link.PROBABILITY and weights.value.min() < 0:
            weights = replace(weights, value=np.maximum(weights.value, 0))
        if self.pairing is _ONE_COLUMN:
            weights, shifted = _keep_sign_rule(stored, weights, change)
            base_step = base_step - shifted
        if base_step.any():
            base = stored.base if len(stored.base) else np.zeros(1)
            direction = np.array(self.pairing.base if self.pairing else 1.0)
            change = replace(change, base=base + base_step * direction / np.abs(direction).sum())
        return change if weights is stored.weights else replace(change, weights=weights)

    def _stepped(self, step: Floats) -> Weights:
        old, amounts = self.shape.stored.weights, step[self.cells]
        if self.pairing and self.pairing is not _ONE_COLUMN:
            output = old.output[self.entries]
            gain, spread = np.take(self.pairing.gain, output), np.take(self.pairing.spread, output)
            amounts = amounts * spread / np.bincount(self.cells, gain * spread)[self.cells]
        value, before = old.value.copy(), old.value[self.entries]
        value[self.entries] = np.where(amounts != 0, before + amounts, before)
        unlisted = step != 0
        unlisted[self.cells] = False
        if not unlisted.any():
            return Weights(old.node, old.output, value)
        # The file left these cells out because they were zero.
        cells = np.flatnonzero(unlisted)
        node, column = np.divmod(cells, self.value.shape[1])
        output = self.first_output[self.shape.trees.tree[node]] + column + self.is_difference
        return Weights(
            np.r_[old.node, self.shape.position[node]],
            np.r_[old.output, output],
            np.r_[value, (self.value.ravel()[cells] + step[cells]).astype(value.dtype)],
        )

    def _in_first_trees(self, base_step: Floats) -> Floats:
        """Return the (nodes, width) step of each output's first tree that stands in for a base."""
        trees, width = self.shape.trees, self.value.shape[1]
        outputs, first = np.unique(self.first_output, return_index=True)
        steps = np.zeros((trees.n_trees, width))
        steps[first] = base_step[outputs[:, None] + np.arange(width)]
        if self.shape.stored.averages:  # The base is added after averaging.
            steps *= trees.n_trees
        return steps[trees.tree] * trees.is_leaf[:, None]


def applied_link(stored: StoredTrees) -> Link | None:
    """Return the link that the operator itself applies."""
    if stored.transform not in _TRANSFORMS:
        raise UnsupportedModel(
            f"The trees end in the {stored.transform!r} transform. Export them with the NONE, LOGISTIC or "
            "SOFTMAX one."
        )
    link = _TRANSFORMS[stored.transform]
    # The runtime ignores a transform on one target, and a softmax of one score.
    if stored.n_outputs == 1 or (link is Link.SOFTMAX and _has_one_column(stored)):
        return None
    return link


def read_leaves(shape: Shape, later: Link | None, classifies: bool, paired: bool, scale: float) -> Leaves:
    """Read the weights of an operator whose output the graph scales and then gives the `later` link.

    `paired` says that the graph reports a lone score s as [1 - s, s].
    """
    stored, weights = shape.stored, shape.stored.weights
    if not (np.isfinite(weights.value).all() and np.isfinite(stored.base).all()):
        raise corrupt("a leaf weight or base value is not finite")
    node = shape.node_of(weights.node)
    counted = (node >= 0) & stored.is_leaf[weights.node]
    entries = slice(None) if counted.all() else np.flatnonzero(counted)
    node, output, value = node[entries], weights.output[entries], weights.value[entries]

    if not classifies and stored.n_outputs > 1 and len(stored.base) == stored.n_outputs:
        _check_targets_have_trees(stored, output)

    link = applied_link(stored) or later
    if link is None and classifies:
        is_share = _are_shares(stored, paired, scale)
        link = Link.PROBABILITY if is_share else Link.SOFTMAX if stored.n_outputs > 2 else Link.LOGISTIC
    pairing = _pairing(stored, link) if classifies and stored.n_outputs == 2 else None
    n_outputs = 1 if pairing else stored.n_outputs
    first_output, width = np.zeros(stored.n_trees, np.int32), n_outputs
    if n_outputs > 1 and (link is not Link.PROBABILITY or stored.operator.kind == OPSET_5):
        tree = shape.trees.tree[node]
        first_output[tree] = output
        width = 1 if np.array_equal(first_output[tree], output) else n_outputs
        first_output *= width == 1
    n_nodes = shape.trees.n_nodes
    check_size(n_nodes=n_nodes, width=width)
    cells = node if width == 1 else node * np.int32(width) + output

    two_columns = pairing not in (None, _ONE_COLUMN)
    listed = np.zeros(n_nodes * width * (1 + two_columns), bool)
    listed[2 * cells + output if two_columns else cells] = True
    if np.count_nonzero(listed) < len(cells):
        raise UnsupportedModel(f"A leaf has several weights for one output. {_EXPORT_AGAIN}")
    if pairing and two_columns:
        values = _pair_up(shape, pairing, link, Weights(node, output, value))
    else:
        values = np.zeros(n_nodes * width)
        if stored.n_outputs == 1:  # here a leaf without a weight yields its threshold
            bare = np.flatnonzero(shape.trees.is_leaf & ~listed)
            values[bare] = stored.threshold[shape.position[bare]]
        values[cells] = value
    link = Link.LOGISTIC if pairing and link is Link.SOFTMAX else link or Link.IDENTITY
    base = _base(stored, pairing)
    return Leaves(shape, link, pairing, first_output, values.reshape(-1, width), base, entries, cells)


def _check_targets_have_trees(stored: StoredTrees, output: Indices) -> None:
    if stored.base[np.bincount(output, minlength=stored.n_outputs) == 0].any():
        raise UnsupportedModel(
            "A target has a base value and no tree, so onnxruntime scores it as 0. XGBoost's exporter gives "
            "every target's trees to the first. Export one model for each target."
        )


def _has_one_column(stored: StoredTrees) -> bool:
    return stored.operator.kind == CLASSIFIER and stored.n_outputs == 2 and not stored.weights.output.any()


def _are_shares(stored: StoredTrees, paired: bool, scale: float) -> bool:
    """Tell class probabilities from margins, where the file applies no link to say."""
    weights = stored.weights
    if weights.value.min() < 0:
        return False
    if stored.n_outputs == 1 or _has_one_column(stored):
        return paired or stored.n_outputs == 2
    total = np.bincount(weights.node, weights.value, len(stored.mode))
    least = np.minimum.reduceat(np.where(stored.is_leaf, total, np.inf), stored.offsets[:-1]).sum()
    most = np.maximum.reduceat(total, stored.offsets[:-1]).sum()
    adds_up = any(least * s - _ROUNDING <= 1 <= most * s + _ROUNDING for s in (1, scale))
    return adds_up and not stored.base.any()


def _pairing(stored: StoredTrees, link: Link | None) -> Pairing:
    is_classifier, n_bases = stored.operator.kind == CLASSIFIER, len(stored.base)
    if _has_one_column(stored) and n_bases < 2:
        return _ONE_COLUMN
    if is_classifier and (np.ptp(stored.weights.output) == 0 or (n_bases == 2 and link is Link.SOFTMAX)):
        raise UnsupportedModel(
            "onnxruntime does not score this two-class encoding as two complementary probabilities. Give "
            "every weight class id 0, and keep at most one base value."
        )
    if is_classifier and n_bases == 2:
        return _CROSSED
    return _DIFFERENCE if link is Link.SOFTMAX else _SECOND_COLUMN


def _pair_up(shape: Shape, pairing: Pairing, link: Link | None, weights: Weights) -> Floats:
    """Return each node's one score, refusing two columns that one score cannot stand for."""
    trees = shape.trees
    if pairing is not _DIFFERENCE:
        total = np.bincount(weights.node, weights.value, trees.n_nodes)[trees.is_leaf]
        tree = trees.tree[trees.is_leaf]
        share = total[np.searchsorted(tree, tree)] if link is Link.PROBABILITY else 0
        if len(weights.node) != 2 * len(total) or not np.allclose(total, share, rtol=1e-5, atol=1e-9):
            raise UnsupportedModel(f"The scores of the two classes are not complementary. {_EXPORT_AGAIN}")
    amounts = np.take(pairing.gain, weights.output) * weights.value
    return np.bincount(weights.node, amounts, trees.n_nodes).astype(np.float64)


def _base(stored: StoredTrees, pairing: Pairing | None) -> Floats:
    gain = pairing.base if pairing else range(stored.n_outputs)
    if len(stored.base) == len(gain) > 0:
        return np.array([stored.base @ gain]) if pairing else stored.base
    if stored.base.any():
        raise UnsupportedModel(f"The base values do not match the operator's outputs. {_EXPORT_AGAIN}")
    return np.zeros(1 if pairing else stored.n_outputs)


def _keep_sign_rule(stored: StoredTrees, weights: Weights, change: Change) -> tuple[Weights, float]:
    """Shift whole trees so that some weight is negative exactly if one was. Also return the net shift.

    onnxruntime picks a two-class model's label rule, and how it writes the first score, by that alone.
    """
    had_negative = bool(stored.weights.value.min() < 0)
    kept = change.pruning.kept[weights.node] if change.pruning else np.True_
    if bool(np.any((weights.value < 0) & kept)) == had_negative:
        return weights, 0.0
    tree = stored.tree[weights.node]
    least = np.full(stored.n_trees, np.inf)
    np.minimum.at(least, tree, np.where(kept, weights.value, np.inf))
    if not had_negative:
        net = max(-least.sum(), 0.0)
        shift = (least.sum() + net) / len(least) - least
    else:
        shift = np.zeros(stored.n_trees)
        shift[0] = -least[0] - _ROUNDING
        shift[1:2] = -shift[0]
        net = shift.sum()
    return replace(weights, value=(weights.value + shift[tree]).astype(weights.value.dtype)), float(net)
