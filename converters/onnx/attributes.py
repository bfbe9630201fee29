"""Node attributes as arrays, and arrays back into attribute bytes, with no Python object for an item."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converters.onnx.schema import ELEMENT_TYPES, AttributeProto, Message
from converters.structure import corrupt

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


_FIELDS = {
    AttributeProto.FLOAT: "f", AttributeProto.INT: "i", AttributeProto.STRING: "s",
    AttributeProto.FLOATS: "floats", AttributeProto.INTS: "ints", AttributeProto.STRINGS: "strings",
}  # fmt: skip
_TENSOR_FIELDS = {
    1: "float_data", 7: "int64_data", 8: "string_data", 11: "double_data", 12: "uint64_data", 13: "uint64_data",
}  # fmt: skip

# The first byte of an item on the wire, and of a whole list in the packed form.
_FLOAT_TAG, _INT_TAG, _PACKED_FLOATS_TAG, _PACKED_INTS_TAG = 0x3D, 0x40, 0x3A, 0x42

# `nodes_modes` is a string for each node. Each is swapped for one byte that UTF-8 never uses.
_MODES_PREFIX = AttributeProto(name="nodes_modes").SerializeToString()
_FIRST_CODE = 0xF8
_MODE_CODES = {
    AttributeProto(strings=[mode.name.encode()]).SerializeToString(): bytes([_FIRST_CODE + mode])
    for mode in Mode
    if mode is not Mode.BRANCH_MEMBER
}


@dataclass(frozen=True)
class Attribute:
    name: str
    value: Array  # a scalar has no dimensions; a graph or another type that we do not read is empty
    shell: bytes  # the attribute without its list or tensor data
    size: int  # bytes in the file

    def encode(self, value: Array) -> bytes:
        """Return this attribute with another (items,) list or tensor, and all else as it was."""
        message = AttributeProto.FromString(self.shell)
        if message.type == AttributeProto.TENSOR:
            message.t.dims[:] = value.shape
            message.t.raw_data = value.astype(self.value.dtype.newbyteorder("<")).tobytes()
            return bytes(message.SerializeToString())
        name = AttributeProto(name=self.name).SerializeToString()
        rest = self.shell.removeprefix(name)
        if message.type == AttributeProto.STRINGS:
            return b"".join([name, _mode_items(value), rest])
        floats = message.type == AttributeProto.FLOATS
        items = _float_items if floats else _int_items
        encoded = b"".join([name, items(value, tagged=True), rest])
        if len(encoded) <= self.size:
            return encoded
        # Some exporters pack their lists, which saves the tag on each item.
        packed, tag = items(value, tagged=False), _PACKED_FLOATS_TAG if floats else _PACKED_INTS_TAG
        return b"".join([name, bytes([tag]), _int_items(np.array([len(packed)]), tagged=False), packed, rest])


class Attributes(dict[str, Attribute]):
    """A node's attributes in file order, with getters that refuse a value of the wrong type."""

    def __init__(self, encoded: Iterable[bytes]) -> None:
        for attribute in map(_decode, encoded):
            if attribute.name in self:
                raise corrupt(f"a node has two attributes named {attribute.name!r}")
            self[attribute.name] = attribute

    def ints(self, name: str) -> Array:
        return self._items(name, "iu", np.int64)

    def floats(self, name: str) -> Array:
        return self._items(name, "f", np.float32)

    def texts(self, name: str) -> list[str]:
        return [item.decode() for item in self._items(name, "O", np.object_)]

    def integer(self, name: str, default: int) -> int:
        return int(next(iter(self.ints(name)), default))

    def text(self, name: str, default: str) -> str:
        return next(iter(self.texts(name)), default)

    def _items(self, name: str, kinds: str, default: type[Any]) -> Array:
        if name not in self or not self[name].value.size:
            return np.empty(0, default)
        if self[name].value.dtype.kind not in kinds:
            raise corrupt(f"the attribute {name} has the wrong type")
        return self[name].value.ravel()


def tensor_value(tensor: Message) -> Array:
    """Return a TensorProto's data, or an empty array for an element type that trees have no use for."""
    dtype = ELEMENT_TYPES.get(tensor.data_type)
    if dtype is None or dtype is np.float16:
        return np.empty(0, np.void)
    items: Array
    if tensor.raw_data and dtype is not np.object_:
        raw, little = tensor.raw_data, np.dtype(dtype).newbyteorder("<")
        items = np.frombuffer(raw, little, len(raw) // little.itemsize)
    else:
        stored = getattr(tensor, _TENSOR_FIELDS.get(tensor.data_type, "int32_data"))
        items = np.array(list(stored), object) if dtype is np.object_ else np.array(stored).astype(dtype)
    if len(tensor.dims) > 32 or min(tensor.dims, default=0) < 0 or math.prod(tensor.dims) != len(items):
        raise corrupt("a tensor's shape does not match its data")
    return items.reshape(tuple(tensor.dims)) if len(items) else items


def _decode(encoded: bytes) -> Attribute:
    if encoded.startswith(_MODES_PREFIX + b"J"):  # J opens a string item
        return _decode_modes(encoded)
    message = AttributeProto.FromString(encoded)
    field = _FIELDS.get(message.type)
    if message.name == "nodes_modes" and message.strings:  # its fields came in an unusual order
        return _decode_modes(message.SerializeToString())
    if message.type == AttributeProto.TENSOR:
        value = tensor_value(message.t)
        for data in ("raw_data", "int32_data", *_TENSOR_FIELDS.values()):
            message.t.ClearField(data)
    elif field in ("floats", "ints"):
        value = np.array(getattr(message, field), np.float32 if field == "floats" else np.int64)
        message.ClearField(field)
    elif field == "strings":
        value = np.array(list(message.strings), object)
        message.ClearField(field)
    elif field:
        value = np.array(getattr(message, field), object if field == "s" else None)
    else:
        value = np.empty(0, np.void)
    return Attribute(message.name, value, message.SerializeToString(), len(encoded))


def _decode_modes(encoded: bytes) -> Attribute:
    short = encoded
    for item, code in sorted(_MODE_CODES.items(), key=lambda pair: pair[0] not in encoded[:4096]):
        short = short.replace(item, code)
    codes = np.frombuffer(short, np.uint8)
    is_mode = codes >= _FIRST_CODE
    shell = codes[~is_mode].tobytes()
    rest = AttributeProto.FromString(shell)
    if rest.strings or rest.type != AttributeProto.STRINGS:
        raise corrupt("nodes_modes holds an unknown comparison")
    return Attribute("nodes_modes", codes[is_mode] - np.uint8(_FIRST_CODE), shell, len(encoded))


def _mode_items(modes: Array) -> bytes:
    items = (modes + _FIRST_CODE).astype(np.uint8).tobytes()
    for item, code in _MODE_CODES.items():
        items = items.replace(code, item)
    return items


def _float_items(values: Array, tagged: bool) -> bytes:
    if not tagged:
        return values.astype("<f4").tobytes()
    items = np.empty(len(values), [("tag", "u1"), ("value", "<f4")])
    items["tag"], items["value"] = _FLOAT_TAG, values
    return items.tobytes()


def _int_items(values: Array, tagged: bool) -> bytes:
    """Encode varints: seven bits a byte, lowest first, with the top bit set on all but the last."""
    rest = values.astype(np.int64).view(np.uint64)
    largest = int(rest.max(initial=0))
    rest = rest.astype(np.min_scalar_type(largest))
    cells = np.full((len(values), tagged + max(1, math.ceil(largest.bit_length() / 7))), _INT_TAG, np.uint8)
    used = np.ones(cells.shape, bool)
    for column in range(tagged, cells.shape[1]):
        more = rest > 0x7F
        cells[:, column] = rest.astype(np.uint8) & 0x7F | more.view(np.uint8) << 7
        if column + 1 < cells.shape[1]:
            used[:, column + 1] = more
        rest >>= 7
    return (cells if largest <= 0x7F else cells.ravel()[used.ravel()]).tobytes()
