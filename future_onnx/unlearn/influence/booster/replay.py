"""Replays a booster's rounds on some rows, to recover the residuals that each tree was fitted to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from future_onnx.kernels import in_parallel, kernel
from future_onnx.trees.ensemble import Ensemble, Floats, Indices
from future_onnx.trees.sweeps import sum_up
from future_onnx.unlearn.losses import Loss
from future_onnx.unlearn.recipe.shape import rounds_of
from future_onnx.unlearn.rows.counts import NodeCounts
from future_onnx.unlearn.rows.group import Group

_CELLS = 1 << 17  # rounds times rows times outputs, which stay in cache


@dataclass(frozen=True)
class Sums:
    """What a group of rows brought to each node."""

    gradient: Floats  # (nodes, width) of residuals
    curvature: Floats  # (nodes, width)
    square: Floats  # (nodes, width) of squared residuals
    residuals: NDArray[np.float32]  # (rounds, rows, outputs)


class Booster:
    """An ensemble as a starting score and rounds of steps. A round's trees share residuals."""

    def __init__(self, counts: NodeCounts, side_by_side: bool) -> None:
        e = self.ensemble = counts.ensemble
        rounds = rounds_of(e, side_by_side)
        self.rounds = [(trees, e.only(trees)) for trees in rounds]
        self.round_of = np.repeat(np.arange(len(rounds)), [trees.stop - trees.start for trees in rounds])
        # LightGBM keeps the starting score in the first round's leaves, so their mean is moved out of them.
        self.steps, self.start = e.value.copy(), e.base.copy()
        self.n_first_nodes = int(e.offsets[self.rounds[0][0].stop])
        if not e.base.any():
            passing = counts.anchor_count + counts.forget_count
            for tree in range(self.rounds[0][0].stop):
                nodes = slice(*e.offsets[tree : tree + 2])
                mean = passing[nodes] @ e.value[nodes] / passing[e.roots[tree]]
                self.steps[nodes] -= e.is_leaf[nodes, None] * mean
                self.start[e.first_output[tree] :][: len(mean)] += mean

    def replay(self, group: Group, loss: Loss) -> Sums:
        """Replay as many rounds as the group has leaves for."""
        e, n_rounds = self.ensemble, self.round_of[len(group.leaves) - 1] + 1
        moments = np.zeros((*e.value.shape, 3))
        residuals = np.empty((n_rounds, *group.scores.shape), np.float32)
        scores, size = np.tile(self.start, (len(group), 1)), max(1, _CELLS // group.scores.size)
        for first in range(0, n_rounds, size):  # A round at a time, Python would take longer than the sums.
            rounds = self.rounds[first : min(first + size, n_rounds)]
            trees = slice(rounds[0][0].start, rounds[-1][0].stop)
            leaves, turn = group.leaves[trees], self.round_of[trees] - first
            found = np.empty((len(rounds), *scores.shape))
            _advance(leaves.view(np.uint32), e.first_output[trees], turn, self.steps, scores, found)
            residuals[first : first + size] = add_moments(
                e.only(trees), leaves, turn, group, loss, found, moments
            )
        sum_up(e, moments.reshape(e.n_nodes, -1))
        gradient, curvature, square = np.ascontiguousarray(np.moveaxis(moments, 2, 0))
        return Sums(gradient, curvature, square, residuals)

    def sum_residuals(self, group: Group, sums: Sums, factor: Floats) -> Floats:
        """Return the (rows, outputs) sum of each tree's residual times its leaf's (nodes, width) factor."""
        total, e = np.zeros(group.scores.shape), self.ensemble
        _sum_residuals(
            group.leaves.view(np.uint32), e.first_output, self.round_of, sums.residuals, factor, total
        )
        return total


def add_moments(
    members: Ensemble, leaves: Indices, turn: NDArray[np.intp], group: Group, loss: Loss, scores: Floats,
    moments: Floats,
) -> Floats:  # fmt: skip
    """Add each row's residual, curvature and squared residual to its leaves' (nodes, width, 3) `moments`.

    Tree t saw `scores[turn[t]]`, of (rounds, rows, outputs). Return the residuals, in that shape.
    """
    # Single precision is what the trainers use, and its exponential is several times as fast.
    at: Any = scores.astype(np.float32) if loss.link.classifies else scores
    residual, curvature = (group.weights * part for part in loss(group.labels, at))
    arguments = leaves.view(np.uint32), members.first_output, turn, residual, curvature, moments
    in_parallel(_add_moments, len(leaves), *arguments, work=leaves.size * moments.shape[1])
    return residual


@kernel
def _advance(
    leaves: Indices, first: Indices, turn: NDArray[np.intp], steps: Floats, scores: Floats, found: Floats
) -> None:
    """Add the trees to (rows, outputs) `scores`, and keep those that each round `found`."""
    for tree in range(len(leaves)):
        for k in range(scores.shape[1] * (tree == 0 or turn[tree] != turn[tree - 1])):
            for row in range(leaves.shape[1]):
                found[turn[tree], row, k] = scores[row, k]
        for k in range(steps.shape[1]):
            output = np.uint32(first[tree] + k)
            for row in range(leaves.shape[1]):
                scores[row, output] += steps[leaves[tree, row], k]


@kernel
def _add_moments(
    start: int, stop: int, leaves: Indices, first: Indices, turn: NDArray[np.intp], residuals: Floats,
    slopes: Floats, moments: Floats,
) -> None:  # fmt: skip
    # Most rows share a few leaves, so each addition waits for the last. Three at once wait no longer.
    for tree in range(start, stop):
        residual, slope = residuals[turn[tree]], slopes[turn[tree]]
        for k in range(moments.shape[1]):
            output = np.uint32(first[tree] + k)
            for row in range(leaves.shape[1]):
                leaf, error = leaves[tree, row], residual[row, output]
                moments[leaf, k, 0] += error
                moments[leaf, k, 1] += slope[row, output]
                moments[leaf, k, 2] += error * error


@kernel
def _sum_residuals(
    leaves: Indices, first: Indices, round_of: NDArray[np.intp], residuals: NDArray[np.float32],
    factor: Floats, total: Floats,
) -> None:  # fmt: skip
    for tree in range(len(leaves)):
        for k in range(factor.shape[1]):
            own, output = residuals[round_of[tree]], np.uint32(first[tree] + k)
            for row in range(leaves.shape[1]):
                total[row, output] += own[row, output] * factor[leaves[tree, row], k]
