"""Long protobuf lists straight from and to their bytes.

ONNX tags every item of a list. Protobuf reads such items one at a time, and can only write them from
Python objects, which takes seconds for a large forest.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from future_onnx.kernels import kernel

Array = NDArray[Any]


class Mode(IntEnum):
    """A node's test, numbered as in the TreeEnsemble operator, which stores its leaves apart."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6
    LEAF = 7


# The byte that opens an item of AttributeProto's floats, ints or strings, and one that opens a packed list.
_FLOAT, _INT, _STRING, _PACKED_FLOATS, _PACKED_INTS = 0x3D, 0x40, 0x4A, 0x3A, 0x42
_TAGGED_FLOAT = np.dtype([("tag", "u1"), ("value", "<f4")])

_MODE_ITEMS = [bytes([_STRING, len(mode.name)]) + mode.name.encode() for mode in Mode]
_MODE_SIZES = np.array([len(item) for item in _MODE_ITEMS])
_MODE_BYTES = np.array(_MODE_ITEMS).view(np.uint8).reshape(len(Mode), -1)
_MEMBER = Mode.BRANCH_MEMBER.value


def read_floats(items: Array) -> Array | None:
    """Return the floats in these bytes, or None if they hold anything but tagged floats."""
    if len(items) % _TAGGED_FLOAT.itemsize:
        return None
    tagged = items.view(_TAGGED_FLOAT)
    return tagged["value"].astype(np.float32) if np.all(tagged["tag"] == _FLOAT) else None


def read_ints(items: Array) -> Array | None:
    """Return the integers in these bytes, or None if they hold anything but tagged ones below 2 ** 28."""
    values = np.empty(np.count_nonzero(items < 0x80) // 2, np.int32)  # Each has a tag and a last byte.
    return values if _read_varints(items, values) else None


def read_modes(items: Array) -> Array | None:
    """Return the `Mode` of each tagged string in these bytes, or None if they hold anything else."""
    modes = np.empty(np.count_nonzero(items == _STRING), np.uint8)  # No mode's name holds that letter.
    return modes if _read_modes(items, modes) else None


def write_modes(modes: Array) -> Array:
    items = np.empty(np.bincount(modes, minlength=len(Mode)) @ _MODE_SIZES, np.uint8)
    _write_modes(np.require(modes, np.uint8, "W"), items)
    return items


def write_floats(values: Array, packed: bool) -> Array:
    if packed:
        return _delimited(_PACKED_FLOATS, values.astype("<f4").view(np.uint8))
    items = np.empty(len(values), _TAGGED_FLOAT)
    items["tag"], items["value"] = _FLOAT, values
    return items.view(np.uint8)


def write_ints(values: Array, packed: bool) -> Array:
    return (
        _delimited(_PACKED_INTS, _varints(values, tagged=False)) if packed else _varints(values, tagged=True)
    )


def _delimited(tag: int, payload: Array) -> Array:
    return np.concatenate(
        [np.array([tag], np.uint8), _varints(np.array([len(payload)]), tagged=False), payload]
    )


def _varints(values: Array, tagged: bool) -> Array:
    """Seven bits a byte, lowest first, with the top bit set on all but the last."""
    unsigned = values.astype(np.int64).view(np.uint64)
    items = np.empty(len(values) * (tagged + 1 + int(unsigned.max(initial=0)).bit_length() // 7), np.uint8)
    return items[: _write_varints(unsigned, tagged, items)]


@kernel
def _read_varints(items: Array, values: Array) -> bool:
    at = 0
    for i in range(len(values)):
        if items[at] != _INT:
            return False
        value = shift = 0
        while True:  # It ends, since `values` has room for only as many as do.
            at += 1
            value, shift = value | (items[at] & 0x7F) << shift, shift + 7
            if items[at] < 0x80:
                break
            if shift == 28:
                return False
        values[i], at = value, at + 1
    return at == len(items)


@kernel
def _write_varints(values: Array, tagged: bool, items: Array) -> int:
    at = 0
    for value in values:
        items[at] = _INT
        at += tagged
        while value > 0x7F:
            items[at], at, value = value | np.uint64(0x80), at + 1, value >> np.uint64(7)
        items[at], at = value, at + 1
    return at


@kernel
def _read_modes(items: Array, modes: Array) -> bool:
    at = 0
    for i in range(len(modes)):
        for mode in range(len(_MODE_SIZES)):
            size, n_equal = min(_MODE_SIZES[mode], len(items) - at), 0
            while n_equal < size and items[at + n_equal] == _MODE_BYTES[mode, n_equal]:
                n_equal += 1
            if n_equal == _MODE_SIZES[mode] and mode != _MEMBER:
                modes[i], at = mode, at + size
                break
        else:
            return False
    return at == len(items)


@kernel
def _write_modes(modes: Array, items: Array) -> None:
    at = 0
    for mode in modes:
        for i in range(_MODE_SIZES[mode]):
            items[at + i] = _MODE_BYTES[mode, i]
        at += _MODE_SIZES[mode]
