"""A forest's leaf is a mean over whole draws, and where labels lie on a grid its digits tell how many."""

import numpy as np
from numpy.typing import NDArray

from future_onnx.trees.ensemble import Ensemble, Floats
from future_onnx.trees.fractions import least_denominators

_FLOAT32_ERROR = 1.5e-7  # relative, after a division and the rounding
_COINCIDENCE = 0.15  # tolerance times the denominator squared, past which too many numbers fit one by chance
_LARGEST = 1000
_UNITS = 10.0 ** np.arange(4, -5, -1)
_MOSTLY = 0.9  # of the labels. A cap or a code for "unknown" may lie off their grid.
_GLANCE_LEAVES = 2000
_MOST_FACTOR, _EM_ROUNDS = 32, 30


def denominators(means: Floats) -> Floats:
    """Return the least number of whole labels that gives each row of (leaves, width) means, or else NaN."""
    found, is_broken = np.ones(len(means)), (means != np.rint(means)).any(axis=1)  # Most leaves are pure.
    means = means[is_broken]
    values, place = np.unique(means, return_inverse=True)
    tolerance = _FLOAT32_ERROR * np.abs(values)
    largest = np.minimum(_LARGEST, np.sqrt(_COINCIDENCE / (tolerance + 1e-300)))
    least = least_denominators(values, tolerance, largest).astype(np.int64)
    common = np.ones(len(means), np.int64)
    for column in least[place.reshape(means.shape)].T:
        common = np.lcm(common, column)
        common[common > _LARGEST] = 0
    found[is_broken] = np.where(common > 0, common, np.nan)
    return found


def label_unit(e: Ensemble, labels: Floats) -> float | None:
    """Return the step of any grid that most of these labels and the leaves share, such as a cent."""
    if e.link.classifies:
        return 1.0
    means = e.value[e.is_leaf][:_GLANCE_LEAVES] * e.n_voters + e.base
    for unit in _UNITS:
        on_grid = np.isclose(labels, np.rint(labels / unit) * unit, rtol=_FLOAT32_ERROR, atol=0)
        if on_grid.mean() >= _MOSTLY and np.mean(denominators(means / unit) > 0) > 2 * _COINCIDENCE:
            return float(unit)
    return None


def guess_draws(
    e: Ensemble, leaves: NDArray[np.integer], count: Floats, unit: float | None, random: np.random.Generator
) -> Floats:
    """Return the (nodes,) likely draws in these leaves, and NaN where a leaf cannot lose one unseen.

    A fraction hides any factor common to its counts, so that is drawn by how usual each size of leaf is in
    the file, and by the (nodes,) rough `count` of other rows. Guesses that ran low or high would show.
    """
    least, draws = np.full(e.n_nodes, np.nan), np.full(e.n_nodes, np.nan)
    if unit:
        least[e.is_leaf] = denominators((e.value[e.is_leaf] * e.n_voters + e.base) / unit)
    leaves = np.unique(leaves)
    if e.count is not None and e.weight is not None and not (e.weight % 1).any():  # The file says.
        draws[leaves] = np.where((e.count > 1) & (least != 1), e.weight, np.nan)[leaves]
        return draws
    if not e.link.classifies:  # A mean that shows no count may be any number, before and after.
        # One that other trees repeat is someone's label, and a new number in its place would show.
        values, copies = np.unique(e.value[e.is_leaf, 0], return_counts=True)
        is_lone = copies[np.searchsorted(values, e.value[leaves, 0])] == 1
        free = leaves[np.isnan(least[leaves]) & (count[leaves] >= 1) & is_lone]
        draws[free] = np.rint(count[free] + 1)
    if len(leaves := leaves[least[leaves] > 1]):
        usual = np.append(_leaf_sizes(least[least > 1].astype(int)), 0)
        sizes = least[leaves, None].astype(int) * np.arange(1, _MOST_FACTOR + 1)
        rough = (count[leaves, None] + 1) * np.median(least[leaves]) / np.median(count[leaves] + 1)
        # A leaf is the likelier to hold a given row the larger it is, which offsets its many other fractions.
        odds = usual[np.minimum(sizes, len(usual) - 1)] * np.exp(-(np.log(sizes / rough) ** 2))
        guess = sizes[np.arange(len(sizes)), (odds / random.exponential(size=odds.shape)).argmax(axis=1)]
        # A large leaf that is taken for a small one would move everyone in it, and further with each request.
        draws[leaves] = np.where(guess > rough[:, 0] / 1.5, guess, np.nan)
    return draws


def total_draws(least: Floats, n_classes: NDArray[np.intp]) -> float:
    """Return the draws in leaves with these denominators. Counts of three classes seldom share a factor."""
    sizes = _leaf_sizes(least[n_classes == 2].astype(int))
    return float(sizes @ np.arange(len(sizes)) + least[n_classes > 2].sum())


def _leaf_sizes(least: NDArray[np.int64]) -> Floats:
    """Return how many leaves held each number of draws, given their reduced denominators, by EM."""
    sizes, seen = np.arange(2, least.max(initial=2) + 1), np.bincount(least, minlength=3)[2:]
    divides = sizes % sizes[:, None] == 0
    # Of the b - 1 fractions of b draws, Euler's totient of d reduce to a denominator d.
    totient = np.linalg.solve(divides.T.astype(float), sizes - 1.0)
    chance, usual = divides * totient[:, None] / (sizes - 1), np.ones(len(sizes))
    for _ in range(_EM_ROUNDS):
        usual *= (seen / (chance @ usual + 1e-300)) @ chance
    return np.pad(usual, (2, 0))
