"""A forest's leaves as its trainer computed them, from values that arithmetic has blurred."""

import numpy as np

from converters.ensemble import Floats

_BLUR = 4  # units in the last place
_COINCIDENCE = 1 / 64  # the share of arbitrary numbers that may pass for fractions


def as_fractions(values: Floats, precision: type[np.floating], least_size: float = 0) -> Floats:
    """Round to `precision`, and then to a ratio of small integers wherever one is within rounding error.

    That error is relative to each value, or to `least_size` if that is larger.
    """
    x, inverse = np.unique(values.astype(precision).astype(np.float64), return_inverse=True)
    tolerance = _BLUR * float(np.finfo(precision).eps) * np.maximum(np.abs(x), least_size)
    # A continued fraction, whose last two convergents are p / q and the ones before them.
    pending, rest = np.arange(len(x)), x.copy()
    p, q, p_before, q_before = np.ones(len(x)), np.zeros(len(x)), np.zeros(len(x)), np.ones(len(x))
    with np.errstate(over="ignore", invalid="ignore"):
        while len(pending):
            whole = np.rint(rest)
            p, q, p_before, q_before = whole * p + p_before, whole * q + q_before, p, q
            is_simple = q * q * tolerance[pending] <= _COINCIDENCE
            found = is_simple & (np.abs(p / q - x[pending]) <= tolerance[pending])
            x[pending[found]] = p[found] / q[found] + 0.0  # never -0.0
            left = np.flatnonzero(is_simple & ~found & (rest != whole))
            pending, rest = pending[left], 1 / (rest[left] - whole[left])
            p, q, p_before, q_before = p[left], q[left], p_before[left], q_before[left]
    return x[inverse].reshape(values.shape)
