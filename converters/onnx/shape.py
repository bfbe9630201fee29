"""Stored nodes as the strict trees of an `Ensemble`, and edits of those trees as changes to stored nodes."""

from dataclasses import dataclass

import numpy as np

from converters.ensemble import Ensemble, Flags, Indices, Link, Split
from converters.errors import BadModel, UnsupportedModel
from converters.onnx.stored import Change, Pruning, StoredTrees, follow
from converters.onnx.wire import Array, Mode
from converters.structure import MAX_DEPTH, corrupt, keep_nodes, offsets_of, order_nodes

# By mode. Where a mode is the negation of its split, the true edge is the right child.
_SPLITS = np.array(
    [Split.AT_MOST, Split.BELOW, Split.BELOW, Split.AT_MOST, *[Split.MEMBER] * 3, Split.LEAF], np.uint8
)
_NEGATES = np.isin(list(Mode), [Mode.BRANCH_GTE, Mode.BRANCH_GT, Mode.BRANCH_NEQ])


@dataclass(frozen=True, eq=False)
class Shape:
    stored: StoredTrees
    trees: Ensemble  # with no leaf values yet
    position: Indices  # (nodes,) where each node is stored; for a chain, its first link
    links: Array  # (later links,) positions of the equality tests that were folded into an earlier one
    heads: Array  # (later links,) that earlier one

    def node_of(self, positions: Indices) -> Indices:
        """Return the node stored at each position, or -1 where it is unreachable."""
        if len(self.position) == len(self.stored.mode) and np.all(self.position[1:] > self.position[:-1]):
            return positions
        node = np.full(len(self.stored.mode), -1, np.int32)
        node[self.position] = np.arange(len(self.position))
        return node[positions]

    def change(self, edit: Ensemble, nodes: slice | Indices, roots: Indices, alive: Flags | None) -> Change:
        """Return the thresholds and pruning that our trees have in `edit`.

        `nodes` and `roots` are ours in its numbering, and `alive` marks the reachable ones if it prunes.
        """
        stored, wanted = self.stored, edit.threshold[nodes]
        moved = np.flatnonzero((wanted != self.trees.threshold) & self.trees.has_threshold)
        threshold = None
        if len(moved):
            threshold = stored.threshold.copy()
            threshold[self.position[moved]] = wanted[moved]
        if alive is None or alive[nodes].all():
            return Change(threshold)

        kept = np.zeros(len(stored.mode), bool)
        kept[self.position] = alive[nodes]
        kept[self.links] = kept[self.heads]
        shift = np.arange(edit.n_nodes, dtype=np.int32)[nodes] - np.arange(len(wanted), dtype=np.int32)
        left, right = edit.left[nodes] - shift, edit.right[nodes] - shift
        rewired = ((left != self.trees.left) | (right != self.trees.right)) & ~self.trees.is_leaf
        at, left, right = self.position[rewired], self.position[left[rewired]], self.position[right[rewired]]
        negates = _NEGATES[stored.mode[at]]
        true, false = stored.true.copy(), stored.false.copy()
        true[at] = np.where(negates, right, left)
        true[self.links] = true[self.heads]
        # A chain is left by the false edge of its last link.
        last = np.arange(len(kept), dtype=np.int32)
        ends = ~np.isin(stored.false[self.links], self.links)
        last[self.heads[ends]] = self.links[ends]
        false[last[at]] = np.where(negates, left, right)
        new_roots = self.position[np.subtract(roots, shift[self.trees.roots])]
        return Change(threshold, pruning=Pruning(kept, new_roots, true, false))


def read_shape(stored: StoredTrees) -> Shape:
    s, n_nodes = stored, len(stored.mode)
    split, negates = _SPLITS[s.mode], _NEGATES[s.mode]
    links, heads, false = _chains(s)
    left, right = np.where(negates, false, s.true), np.where(negates, s.true, false)
    position = order_nodes(s.offsets, s.roots, left, right, s.is_leaf)
    if len(links) and np.isin(links, position).any():
        raise corrupt("a node has two parents, or a tree has a cycle")
    if np.any(np.isnan(s.threshold) & (s.mode < Mode.BRANCH_MEMBER.value)):
        raise corrupt("a threshold is not a number")

    equalities = np.flatnonzero((split == Split.MEMBER.value) & (s.mode != Mode.BRANCH_MEMBER.value))
    owners = equalities.copy()
    owners[np.searchsorted(equalities, links)] = heads
    category_offsets, categories = _category_sets(
        np.r_[owners, s.member_node], np.r_[s.threshold[equalities], s.member_value], n_nodes
    )
    trees = Ensemble(
        offsets=s.offsets,
        roots=s.roots,
        first_output=np.zeros(s.n_trees, np.int32),
        split=split,
        feature=s.feature,
        threshold=np.where(s.mode < Mode.BRANCH_EQ.value, s.threshold, np.float64(0)),
        left=np.where(s.is_leaf, np.int32(-1), left),
        right=np.where(s.is_leaf, np.int32(-1), right),
        # Without the flag the plain comparison decides, and NaN passes only "not equal".
        missing_left=((s.missing_true | (s.mode == Mode.BRANCH_NEQ.value)) ^ negates) & ~s.is_leaf,
        category_offsets=category_offsets,
        categories=categories,
        value=np.empty((n_nodes, 0)),
        base=np.zeros(1),
        link=Link.IDENTITY,
        n_features=int(s.feature.max()) + 1,
        precision=s.threshold.dtype.type,
    )
    trees = keep_nodes(trees, position)
    if len(links):
        _check_path_lengths(trees, 1 + np.bincount(heads, minlength=n_nodes)[position])
    return Shape(s, trees, position, links, heads)


def _check_path_lengths(trees: Ensemble, n_tests: Array) -> None:
    """onnxruntime loads a tree by recursion, link by link, and a long enough path overflows its stack."""
    nodes, above = trees.roots, np.zeros(trees.n_trees, np.int64)
    while len(nodes):
        if above.max() > MAX_DEPTH:
            raise BadModel(
                f"A path through a tree tests more than the limit of {MAX_DEPTH:,} splits and categories. "
                "Group rare categories, or use a Treelite checkpoint."
            )
        is_split = ~trees.is_leaf[nodes]
        splits, above = nodes[is_split], np.tile((above + n_tests[nodes])[is_split], 2)
        nodes = np.concatenate([trees.left[splits], trees.right[splits]])


def _chains(s: StoredTrees) -> tuple[Array, Array, Indices]:
    """Find runs of equality tests on one feature that share their true child: a category set.

    Return the later links, the first link of each, and false edges that skip the rest of a chain.
    """
    tests = np.flatnonzero(s.mode == Mode.BRANCH_EQ.value)
    after = s.false[tests]
    continues = (s.mode[after] == Mode.BRANCH_EQ.value) & (s.feature[after] == s.feature[tests])
    continues &= s.true[after] == s.true[tests]
    links = after[continues]
    if not len(links):
        return links, links, s.false
    previous, at = np.arange(len(tests), dtype=np.int32), np.searchsorted(tests, links)
    previous[at] = np.flatnonzero(continues)
    first = tests[follow(previous)]
    if len(np.unique(links)) < len(links) or np.isin(first, links).any():
        raise corrupt("a node has two parents, or a tree has a cycle")
    if np.any(s.missing_true[tests] & ~s.missing_true[first]):
        raise UnsupportedModel(
            "The tests of one category set disagree on where a missing value goes, and runtimes read that "
            "differently. Give them all the same nodes_missing_value_tracks_true."
        )
    false = s.false.copy()
    false[first[~continues]] = after[~continues]
    return links, first[at], false


def _category_sets(nodes: Array, values: Array, n_nodes: int) -> tuple[Indices, Array]:
    if not len(nodes):
        return np.zeros(n_nodes + 1, np.int32), np.empty(0)
    order = np.lexsort((values, nodes))
    nodes, values = nodes[order], values[order]
    distinct = np.r_[True, (nodes[1:] != nodes[:-1]) | (values[1:] != values[:-1])]
    return offsets_of(np.bincount(nodes[distinct], minlength=n_nodes)), values[distinct]
