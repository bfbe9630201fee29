"""Bounds-checked reading of the pieces that checkpoints of every version are made of."""

import struct
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from future_onnx.errors import UnsupportedModel
from future_onnx.trees.structure import corrupt

LENGTH = struct.Struct("<Q")  # precedes every array
PRECISIONS: dict[int, type[np.floating]] = {2: np.float32, 3: np.float64}

_CUT_SHORT = "it is cut short, or a length in it is wrong"


class Cursor:
    """Reads a file from front to back, and never past its end."""

    def __init__(self, data: bytes) -> None:
        self._view = memoryview(data)
        self._position = 0

    @property
    def remaining(self) -> int:
        return len(self._view) - self._position

    def take(self, n_bytes: int) -> memoryview:
        start = self._position
        self._position += n_bytes
        if self._position > len(self._view):
            raise corrupt(_CUT_SHORT)
        return self._view[start : self._position]

    def scalars(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def items(self, item_size: int) -> memoryview:
        """Return the bytes of an array that follows its length."""
        return self.take(LENGTH.unpack(self.take(LENGTH.size))[0] * item_size)

    def append_arrays(self, buffers: list[bytearray], item_sizes: list[int]) -> list[int]:
        """Append the next array to each buffer, and return their lengths: `items`, without its calls."""
        view, position, end, lengths = self._view, self._position, len(self._view), []
        for buffer, item_size in zip(buffers, item_sizes, strict=True):
            start = position + LENGTH.size
            if start > end:
                raise corrupt(_CUT_SHORT)
            (length,) = LENGTH.unpack_from(view, position)
            position = start + length * item_size
            buffer += view[start:position]
            lengths.append(length)
        self.take(position - self._position)
        return lengths

    def precision(self) -> type[np.floating]:
        threshold_type, leaf_type = self.scalars("<BB")
        if threshold_type != leaf_type or threshold_type not in PRECISIONS:
            raise corrupt("its thresholds and leaves are not both float32 or both float64")
        return PRECISIONS[threshold_type]

    def extensions(self, known: Mapping[str, str] = MappingProxyType({})) -> dict[str, NDArray[Any]]:
        """Return the fields in a slot for optional ones. Each must be `known`, which gives its type."""
        fields = {}
        for _ in range(self.scalars("<I")[0]):
            if (name := str(self.items(1), "latin-1")) not in known or name in fields:
                raise UnsupportedModel(
                    "The checkpoint is corrupt, or has extension fields whose contents are unknown and may "
                    "describe training rows. Loading and saving it with Treelite 5.0 drops such fields."
                )
            dtype = np.dtype(known[name])
            if self.scalars("<Q") != (dtype.itemsize,):
                raise corrupt(f"its field {name} has the wrong type")
            fields[name] = np.frombuffer(self.items(dtype.itemsize), dtype)
        return fields

    def finish(self) -> None:
        if self.remaining:
            raise corrupt(f"{self.remaining:,} bytes follow the last tree")
