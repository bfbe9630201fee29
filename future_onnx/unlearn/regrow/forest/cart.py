"""CART as scikit-learn grows it, down to which features count as tried and where a threshold sits.

A regrown branch that followed other rules could be told from the stored ones, and so point at its cause.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from future_onnx.kernels import kernel
from future_onnx.trees.ensemble import Flags, Floats, Indices
from future_onnx.unlearn.regrow.forest.table import Table

Keys = NDArray[np.uint64]  # a row's rank on one feature in the high half, and its number in the low half

_FEW_ROWS = 20  # sorted by insertion
_MOST_DIGIT_BITS = 11
_HALF, _LOW = np.uint64(32), np.uint64(0xFFFFFFFF)


class Rules(NamedTuple):
    """The split search and the stopping rule. Sizes count the distinct rows that were drawn."""

    max_depth: int
    min_leaf: int
    min_split: int
    min_gain: float  # in summed impurity
    n_tried: int  # features drawn at each split
    random_cuts: bool
    entropy: bool
    learns_missing: bool  # each split chooses a side for NaN, which otherwise goes right


class Nodes(NamedTuple):
    """Branches laid end to end, each depth first."""

    feature: Indices
    threshold: Floats
    missing_left: Flags
    right: Indices  # how far ahead the right child is, or 0 at a leaf; the left one comes next
    gain: Floats
    mean: Floats  # (nodes, slots)


class Scratch(NamedTuple):
    keys: Keys  # (rows,)
    spare: Keys  # (rows,)
    digits: Indices  # (2 ** _MOST_DIGIT_BITS + 1,)
    total: Floats  # (slots,) of the node
    moved: Floats  # (slots,) of the rows left of a cut
    centre: Floats  # (slots,) taken off a regressor's labels, whose squares would otherwise drown the gain
    pending: Indices  # (rows, 4) the start, stop, depth and parent of right children
    random: Keys  # (1,)


def make_nodes(table: Table, n: int) -> Nodes:
    feature, right = np.zeros((2, n), np.int32)
    return Nodes(feature, np.zeros(n), np.zeros(n, bool), right, np.empty(n), np.empty((n, table.n_slots)))


def make_scratch(table: Table, n_rows: int, random: np.random.Generator) -> Scratch:
    keys, spare = np.empty((2, n_rows), np.uint64)
    total, moved, centre = np.zeros((3, table.n_slots))
    digits, pending = np.empty((1 << _MOST_DIGIT_BITS) + 1, np.int32), np.empty((n_rows + 1, 4), np.int32)
    seed = random.integers(1 << 63, size=1, dtype=np.uint64)
    return Scratch(keys, spare, digits, total, moved, centre, pending, seed)


@kernel
def grow(
    table: Table, rules: Rules, features: Indices, rows: Indices, weight: Floats, bounds: Indices,
    depths: Indices, s: Scratch, nodes: Nodes, offsets: Indices,
) -> None:  # fmt: skip
    """Grow branch i on `rows[bounds[i]:bounds[i + 1]]`, as `nodes[offsets[i]:offsets[i + 1]]`.

    `weight` has an entry for each row of the table. `rows` and `features` are shuffled.
    """
    node = 0
    for branch in range(len(depths)):
        start, stop, depth, n_pending = bounds[branch], bounds[branch + 1], depths[branch], 0
        while True:
            own = rows[start:stop]
            mass, is_pure = _summarise(table, own, weight, s, nodes.mean[node])
            nodes.gain[node], n_left = -np.inf, 0
            if (
                not is_pure
                and depth < rules.max_depth
                and len(own) >= max(rules.min_split, 2 * rules.min_leaf)
            ):
                _search(table, rules, features, own, weight, mass, s, nodes, node)
            if nodes.gain[node] >= rules.min_gain:
                values = table.values[nodes.feature[node]]
                n_left = partition(own, values, nodes.threshold[node], nodes.missing_left[node])
            nodes.right[node] = 0
            node += 1
            if n_left:
                depth += 1
                later = s.pending[n_pending]
                later[0], later[1], later[2], later[3] = start + n_left, stop, depth, node - 1
                stop, n_pending = start + n_left, n_pending + 1
            elif n_pending:
                n_pending -= 1
                later = s.pending[n_pending]
                start, stop, depth = later[0], later[1], later[2]
                nodes.right[later[3]] = node - later[3]
            else:
                break
        offsets[branch + 1] = node


@kernel
def try_splits(
    table: Table, rules: Rules, features: Indices, rows: Indices, weight: Floats, bounds: Indices, s: Scratch,
    nodes: Nodes,
) -> None:  # fmt: skip
    """Give `nodes` the best split of each group of rows on each of its (groups, n) `features`."""
    for group in range(len(features)):
        own = rows[bounds[group] : bounds[group + 1]]
        mass, _ = _summarise(table, own, weight, s, nodes.mean[group])
        for i in range(features.shape[1]):
            node = group * features.shape[1] + i
            nodes.gain[node] = -np.inf
            _search(table, rules, features[group, i : i + 1], own, weight, mass, s, nodes, node)


@kernel
def partition(rows: Indices, values: NDArray[np.float32], cut: float, missing_left: bool) -> int:
    """Put the rows that go left first, and return their number."""
    n_left = 0
    for i in range(len(rows)):
        row = rows[i]
        x = values[row]
        rows[i], rows[n_left] = rows[n_left], row
        n_left += (x <= cut) | (missing_left & (x != x))
    return n_left


@kernel
def _summarise(table: Table, rows: Indices, weight: Floats, s: Scratch, mean: Floats) -> tuple[float, bool]:
    """Set the node's mean and total. Return its weight, and whether its labels are all one."""
    for slot in range(table.n_slots):
        s.total[slot] = 0.0
    mass, is_pure, first = 0.0, True, rows[0]
    for row in rows:
        mass += weight[row]
        for k in range(table.slots.shape[1]):
            slot, amount = table.slots[row, k], table.amounts[row, k]
            s.total[slot] += weight[row] * amount
            is_pure &= (slot == table.slots[first, k]) & (amount == table.amounts[first, k])
    for slot in range(table.n_slots):
        mean[slot] = s.total[slot] / mass
        if table.slots.shape[1] == table.n_slots:
            s.centre[slot], s.total[slot] = mean[slot], 0.0
    return mass, is_pure


@kernel
def _search(
    table: Table, rules: Rules, features: Indices, rows: Indices, weight: Floats, mass: float, s: Scratch,
    nodes: Nodes, node: int,
) -> None:  # fmt: skip
    """Give the node the best split on the features drawn. A constant one counts, unless all have been."""
    n, any_varied = len(rows), False
    for turn in range(len(features)):
        if turn >= rules.n_tried and any_varied:
            break
        pick = turn + int(_uniform(s.random) * (len(features) - turn))
        features[turn], features[pick] = features[pick], features[turn]
        values, ranks = table.values[features[turn]], table.ranks[features[turn]]
        low, high = np.uint64(1) << np.uint64(63), np.uint64(0)
        for i in range(n):
            s.keys[i] = key = np.uint64(ranks[rows[i]]) << _HALF | np.uint64(rows[i])
            low, high = min(low, key), max(high, key)
        if low >> _HALF == high >> _HALF:
            continue
        any_varied, has_missing, cut = True, np.isnan(values[high & _LOW]), np.nan
        if rules.random_cuts:
            cut, low, high = _draw_cut(values, rows, s), np.uint64(0), np.uint64(2) << _HALF
        keys = s.spare if _sort(s, n, low >> _HALF, high >> _HALF) else s.keys
        n_missing = 0
        while has_missing and np.isnan(values[keys[n - 1 - n_missing] & _LOW]):
            n_missing += 1
        first, last = 0, int(has_missing and rules.learns_missing)
        if rules.random_cuts and last:
            first = last = int(_uniform(s.random) < 0.5)
        for side in range(first, last + 1):
            gain, n_left = _scan(table, rules, keys[:n], side * n_missing, weight, mass, s)
            if gain > nodes.gain[node]:
                at = n_left - side * n_missing
                below, above = values[keys[at - 1] & _LOW], values[keys[at] & _LOW]
                middle = cut if rules.random_cuts else np.float64(below) / 2 + np.float64(above) / 2
                nodes.gain[node], nodes.feature[node] = gain, features[turn]
                nodes.threshold[node] = np.inf if np.isnan(above) else middle
                nodes.missing_left[node] = rules.learns_missing and (side if has_missing else 2 * n_left > n)


@kernel
def _draw_cut(values: NDArray[np.float32], rows: Indices, s: Scratch) -> float:
    """Return a uniform cut, and rank the rows as 0 below it, 1 above, and 2 if missing."""
    low, high = np.inf, -np.inf
    for row in rows:
        if not np.isnan(values[row]):
            low, high = min(low, values[row]), max(high, values[row])
    cut = low + _uniform(s.random) * (high - low)
    for i in range(len(rows)):
        x = values[rows[i]]
        s.keys[i] = np.uint64(2 if x != x else x > cut) << _HALF | np.uint64(rows[i])
    return float(cut)


@kernel
def _scan(
    table: Table, rules: Rules, keys: Keys, n_ahead: int, weight: Floats, mass: float, s: Scratch
) -> tuple[float, int]:
    """Return the best cut's gain, and the rows left of it. The last `n_ahead` keys go left at every cut."""
    n, left_mass, left, right = len(keys), 0.0, 0.0, 0.0
    for k in range(table.n_slots):
        s.moved[k] = 0.0
        right += _term(s.total[k], rules.entropy)
    whole, best, best_left = _purity(right, mass, rules.entropy), -np.inf, 0
    for i in range(-n_ahead, min(n - rules.min_leaf, n - 1) - n_ahead):
        row = keys[i] & _LOW
        left_mass += weight[row]
        for k in range(table.slots.shape[1]):
            slot = np.uint32(table.slots[row, k])
            before = s.moved[slot]
            s.moved[slot] = after = before + weight[row] * (table.amounts[row, k] - s.centre[slot])
            left += _term(after, rules.entropy) - _term(before, rules.entropy)
            right += _term(s.total[slot] - after, rules.entropy) - _term(
                s.total[slot] - before, rules.entropy
            )
        if keys[i] >> _HALF != keys[i + 1] >> _HALF and i >= max(0, rules.min_leaf - 1 - n_ahead):
            purity = _purity(left, left_mass, rules.entropy) + _purity(right, mass - left_mass, rules.entropy)
            if purity > best:
                best, best_left = purity, i + 1 + n_ahead
    return max(best - whole, 0.0) if best_left else -np.inf, best_left


@kernel
def _term(amount: float, entropy: bool) -> float:
    if entropy:
        return float(amount * np.log(amount)) if amount > 0 else 0.0
    return amount * amount


@kernel
def _purity(terms: float, mass: float, entropy: bool) -> float:
    """Return minus the summed impurity, up to a constant for each row."""
    return terms - _term(mass, entropy) if entropy else terms / mass


@kernel
def _sort(s: Scratch, n: int, low: np.uint64, high: np.uint64) -> bool:
    """Sort the first `n` keys by rank, given the lowest and highest. Return whether they end in `spare`."""
    keys, spare = s.keys, s.spare
    if n <= _FEW_ROWS:
        for i in range(1, n):
            key, j = keys[i], i
            while j and keys[j - 1] > key:
                keys[j], j = keys[j - 1], j - 1
            keys[j] = key
        return False
    # A radix sort, in as few passes as keep the digits fewer than the rows, or nearly.
    n_bits = int(np.log2(high - low)) + 1
    n_passes = -(-n_bits // min(int(np.log2(n)) + 2, _MOST_DIGIT_BITS))
    width = -(-n_bits // n_passes)
    floor, mask = low << _HALF, np.uint64((1 << width) - 1)
    for turn in range(n_passes):
        shift = np.uint64(32 + turn * width)
        for digit in range((1 << width) + 1):
            s.digits[digit] = 0
        for i in range(n):
            s.digits[((keys[i] - floor) >> shift & mask) + np.uint64(1)] += 1
        for digit in range(1 << width):
            s.digits[digit + 1] += s.digits[digit]
        for i in range(n):
            place = (keys[i] - floor) >> shift & mask
            spare[np.uint32(s.digits[place])] = keys[i]
            s.digits[place] += 1
        keys, spare = spare, keys
    return n_passes % 2 == 1


@kernel
def _uniform(state: Keys) -> float:
    """SplitMix64. NumPy's generators need the reference counts that kernels do without."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = (state[0] ^ state[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return float((z ^ z >> np.uint64(31)) >> np.uint64(11)) / (1 << 53)
