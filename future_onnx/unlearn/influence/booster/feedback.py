"""A row also moves its neighbours, and later trees pull them back, undoing part of its influence."""

import numpy as np
from numpy.typing import NDArray

from converters.ensemble import Floats, Indices
from converters.kernels import kernel
from converters.routing import sum_leaves, sum_rows
from future_onnx.unlearn.influence.booster.training import Training
from future_onnx.unlearn.influence.contrasts import Contrasts
from future_onnx.unlearn.sweeps import sum_down, sum_up


def share_that_lasts(
    training: Training, splits: Contrasts, search: Floats, own: Floats, n_trained: float
) -> float:
    """Return the share of the forget rows' (rows, outputs) `own` pull that survives the later trees.

    Their residuals get random signs, so that what they do to each other averages out.
    """
    census, e, rate = training.census, training.census.ensemble, training.newton.rate
    probes, neighbours, curvatures = census.forget, census.anchors, training.anchors.curvatures
    if not census.retain:
        n = (len(probes) + 3) // 4
        probes, neighbours, curvatures = probes[:n], probes[n:], training.forget.curvatures[:, n:].copy()
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(probes), 1))
    kicks = np.zeros(e.value.shape)
    for residual, (trees, members) in zip(training.forget.residuals, training.booster.rounds, strict=True):
        sum_rows(members, probes.leaves[trees], signs * residual[: len(probes)], kicks)
    kicks = sum_up(e, kicks) / splits.mass
    field = rate * sum_down(e, search * (kicks - kicks[e.parent]))

    # Each row counts by the change in its prediction, along its own pull.
    own = own[: len(probes)]
    gauge = signs * np.sign(own) * e.link.slope(e.link.apply(probes.scores - own / 2))
    before = (gauge * sum_leaves(e, probes.leaves, field)).sum()
    echo = np.minimum(rate * search, 1)
    echo[e.roots] = rate
    _pull_back(
        e.offsets, e.parent, e.first_output, training.booster.round_of, neighbours.leaves, curvatures, echo,
        training.newton.unit, field, np.zeros(neighbours.scores.shape), *np.zeros((3, *field.shape)),
    )  # fmt: skip
    after = (gauge * sum_leaves(e, probes.leaves, field)).sum()
    # Below a half, this first-order view overstates the pull. A sample, short of neighbours, understates it.
    coverage = min(1.0, len(neighbours) / max(n_trained - len(census.forget), 1))
    return max(0.72, float(coverage**0.08)) * (float(np.clip(after / before, 0.5, 1)) if before > 0 else 1.0)


@kernel
def _pull_back(
    offsets: Indices, parent: Indices, first_output: Indices, round_of: NDArray[np.intp], leaves: Indices,
    curvatures: NDArray[np.float32], echo: Floats, prior: float, field: Floats, moved: Floats,
    mean: Floats, weight: Floats, reply: Floats,
) -> None:  # fmt: skip
    """Subtract from each tree's `field` its reply to how far the earlier ones have moved the rows."""
    for tree in range(len(leaves)):
        root, end, at = offsets[tree], offsets[tree + 1], leaves[tree]
        for k in range(field.shape[1]):
            output = first_output[tree] + k
            for row in range(len(at)):
                curvature = curvatures[round_of[tree], row, output]
                mean[at[row], k] += curvature * moved[row, output]
                weight[at[row], k] += curvature
            for node in range(end - 1, root, -1):
                mean[parent[node], k] += mean[node, k]
                weight[parent[node], k] += weight[node, k]
            for node in range(root, end):
                above = mean[parent[node], k] if node > root else 0.0
                mean[node, k] = (mean[node, k] + prior * above) / (weight[node, k] + prior)
                reply[node, k] = reply[parent[node], k] + echo[node, k] * (mean[node, k] - above)
                field[node, k] -= reply[node, k]
            for row in range(len(at)):
                moved[row, output] += field[at[row], k]
