"""Sums each split's pull along the forget rows' paths, and measures the scale of the result."""

import numpy as np

from future_onnx.trees.ensemble import Floats
from future_onnx.trees.routing import sum_leaves
from future_onnx.trees.sweeps import sum_down
from future_onnx.unlearn import constants
from future_onnx.unlearn.influence.booster.replay import Sums
from future_onnx.unlearn.influence.booster.training import Training
from future_onnx.unlearn.influence.scale import Split, measure_scale
from future_onnx.unlearn.rows.group import Group

_MEASURED_ROWS = 3000


def measured_influence(
    training: Training, step: Floats, pull: Floats, noise_share: Floats, doubt: float
) -> Floats:
    """Return the forget rows' influence, from each split's (nodes, width) `pull` on a unit of residual."""
    counts, booster, e = training.counts, training.booster, training.counts.ensemble

    def parted(share: Floats) -> tuple[Split, Split | None, Split | None]:
        noise, whole, noisy = (sum_down(e, part) for part in (share * step, pull.copy(), share * pull))

        def split(group: Group, sums: Sums | None = None, n_alike: Floats | float = 1.0) -> Split:
            own, on_noise = (
                n_alike * booster.sum_residuals(group, sums, part) if sums else np.zeros(group.scores.shape)
                for part in (whole, noisy)
            )
            return Split(group, sum_leaves(e, group.leaves, noise), own, on_noise)

        retained = split(counts.anchors[:_MEASURED_ROWS], training.anchors) if counts.labelled else None
        unseen = split(counts.unseen) if counts.unseen else None
        return split(counts.forget, training.forget, counts.n_alike), retained, unseen

    # The weak splits of the first third of the rounds may well be signal.
    forget, retained, _ = parted(noise_share * (3 * booster.round_of >= len(booster.rounds))[e.tree, None])
    # Rows that never trained the model would leave about their share of the leaves unexplained.
    is_proved = training.newton.misfit < len(counts.forget) / counts.n_known / 100
    factor = measure_scale(counts, forget, retained, training.late_signal, doubt, is_proved=is_proved)
    if counts.unseen:
        forget, retained, unseen = parted(noise_share**constants.HOLDOUT_NOISE_POWER)
        assert unseen is not None
        rows = forget.times(factor), retained and retained.times(factor)
        factor *= measure_scale(counts, *rows, unseen, constants.COUNTED_DOUBT, is_proved=is_proved)
    return factor * forget.influence
