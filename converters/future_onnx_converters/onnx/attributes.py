"""Node attributes as arrays, and arrays back into attribute bytes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from future_onnx.kernels import each_in_parallel
from future_onnx.trees.structure import corrupt
from future_onnx_converters.onnx import wire
from future_onnx_converters.onnx.schema import ELEMENT_TYPES, AttributeProto, Message
from future_onnx_converters.onnx.wire import Array

_FIELDS = {
    AttributeProto.FLOAT: "f", AttributeProto.INT: "i", AttributeProto.STRING: "s",
    AttributeProto.FLOATS: "floats", AttributeProto.INTS: "ints", AttributeProto.STRINGS: "strings",
}  # fmt: skip
_TENSOR_FIELDS = {
    1: "float_data", 7: "int64_data", 8: "string_data", 11: "double_data",
    12: "uint64_data", 13: "uint64_data",
}  # fmt: skip
_MODES = "nodes_modes"
_BYTES_A_STEP = 16  # about what a node takes
_TYPE_SIZE = len(AttributeProto(type=AttributeProto.INTS).SerializeToString())


@dataclass(frozen=True)
class Attribute:
    name: str
    value: Array  # a scalar has no dimensions; a graph or another type that we do not read is empty
    shell: bytes  # the attribute without its list or tensor data
    packed: bool = False  # Some exporters pack lists, saving a byte an item.

    def encode(self, value: Array) -> bytes:
        """Return this attribute with another (items,) list or tensor, and all else as it was."""
        message = AttributeProto.FromString(self.shell)
        if message.type == AttributeProto.TENSOR:
            message.t.dims[:] = value.shape
            if self.value.dtype == object:
                message.t.string_data[:] = value.tolist()
            else:
                message.t.raw_data = value.astype(self.value.dtype.newbyteorder("<")).tobytes()
            return bytes(message.SerializeToString())
        name = AttributeProto(name=self.name).SerializeToString()
        rest = self.shell.removeprefix(name)
        if message.type != AttributeProto.STRINGS:
            write = wire.write_floats if message.type == AttributeProto.FLOATS else wire.write_ints
            items = write(value, self.packed).data
        elif self.name == _MODES:
            items = wire.write_modes(value).data
        else:
            items = AttributeProto(strings=value.tolist()).SerializeToString()
        return b"".join([name, items, rest])


def new_list(name: str, value: Array) -> bytes:
    """Encode a list of numbers that the node does not have yet."""
    kind = AttributeProto.FLOATS if value.dtype.kind == "f" else AttributeProto.INTS
    return Attribute(name, value, AttributeProto(name=name, type=kind).SerializeToString()).encode(value)


class Attributes(dict[str, Attribute]):
    """A node's attributes in file order, with getters that refuse a value of the wrong type."""

    def __init__(self, encoded: Iterable[bytes]) -> None:
        listed = list(encoded)
        for attribute in each_in_parallel(_decode, listed, work=sum(map(len, listed)) // _BYTES_A_STEP):
            if not isinstance(attribute.name, str):  # Protobuf gives bytes for what is not UTF-8.
                raise corrupt("an attribute's name is not text")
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
    return _decode_plain_list(encoded) or _decode_any(encoded)


def _decode_plain_list(encoded: bytes) -> Attribute | None:
    """Take the short way where the bytes are just a name, a list of tagged items, and a type."""
    if len(encoded) < 256 or encoded[0] != 0x0A or encoded[1] > 0x7F:
        return None
    start, stop = 2 + encoded[1], len(encoded) - _TYPE_SIZE
    name, items = encoded[2:start].decode(), np.frombuffer(encoded, np.uint8)[start:stop]
    shell, value = encoded[:start] + encoded[stop:], None
    if shell == AttributeProto(name=name, type=AttributeProto.FLOATS).SerializeToString():
        value = wire.read_floats(items)
    elif shell == AttributeProto(name=name, type=AttributeProto.INTS).SerializeToString():
        value = wire.read_ints(items)
    elif shell == AttributeProto(name=_MODES, type=AttributeProto.STRINGS).SerializeToString():
        value = wire.read_modes(items)
    return None if value is None else Attribute(name, value, shell)


def _decode_any(encoded: bytes) -> Attribute:
    message = AttributeProto.FromString(encoded)
    field, packed = _FIELDS.get(message.type), len(encoded) < message.ByteSize()
    value: Array | None
    if message.type == AttributeProto.TENSOR:
        value = tensor_value(message.t)
        for data in ("raw_data", "int32_data", *_TENSOR_FIELDS.values()):
            message.t.ClearField(data)
    elif field in ("floats", "ints"):
        value = np.array(getattr(message, field), np.float32 if field == "floats" else np.int64)
        message.ClearField(field)
    elif field == "strings" and message.name == _MODES:
        items = AttributeProto(strings=message.strings).SerializeToString()
        value = wire.read_modes(np.frombuffer(items, np.uint8))
        if value is None:
            raise corrupt("nodes_modes holds an unknown comparison")
        message.ClearField(field)
    elif field == "strings":
        value = np.array(list(message.strings), object)
        message.ClearField(field)
    elif field:
        value = np.array(getattr(message, field), object if field == "s" else None)
    else:
        value = np.empty(0, np.void)
    return Attribute(message.name, value, message.SerializeToString(), packed)
