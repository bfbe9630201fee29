"""One tree operator's contents in a form common to all three operators, and a change to them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from converters.ensemble import Flags, Floats, Indices
from converters.errors import UnsupportedModel
from converters.onnx.attributes import Attributes
from converters.onnx.graph import Operator
from converters.onnx.wire import Array, Mode
from converters.structure import corrupt

Rewrites = dict[str, bytes]  # encoded attributes, by name


@dataclass(frozen=True)
class Weights:
    """(entries,) arrays: the leaf at `node` adds `value` to `output`."""

    node: Indices
    output: Indices
    value: Array


@dataclass(frozen=True)
class Pruning:
    kept: Flags  # (nodes,)
    roots: Indices
    true: Indices
    false: Indices


@dataclass(frozen=True)
class Change:
    """New contents, numbered as before pruning. None leaves that part of the file alone."""

    threshold: Array | None = None
    weights: Weights | None = None  # the old entries in their order, then any new ones
    base: Floats | None = None
    pruning: Pruning | None = None


@dataclass(frozen=True, eq=False)
class StoredTrees(ABC):
    """Nodes as the file has them, tree by tree. Children are positions in these (nodes,) arrays."""

    operator: Operator
    offsets: Indices  # (trees + 1,)
    roots: Indices
    mode: Array
    feature: Indices
    threshold: Array  # float32 or float64
    true: Indices
    false: Indices
    missing_true: Flags
    member_node: Indices  # (set members,) the membership test that each belongs to
    member_value: Floats
    weights: Weights
    base: Floats  # may be empty
    n_outputs: int
    transform: str
    averages: bool

    @property
    def n_trees(self) -> int:
        return len(self.roots)

    @cached_property
    def is_leaf(self) -> Flags:
        return np.equal(self.mode, Mode.LEAF.value)

    @cached_property
    def tree(self) -> Indices:
        return np.repeat(np.arange(self.n_trees, dtype=np.int32), np.diff(self.offsets))

    @abstractmethod
    def write(self, change: Change) -> Rewrites:
        """Encode the attributes that the change touches."""

    def _encode(self, values: dict[str, Array]) -> Rewrites:
        """Encode those of `values` that the operator has: an optional list stays absent."""
        stored = self.operator.attributes
        present = [name for name in values if name in stored and stored[name].value.size]
        return {name: stored[name].encode(values[name]) for name in present}


def check_lengths(attributes: Attributes, length: int, required: list[str], optional: list[str]) -> None:
    for name in (*required, *optional):
        size = attributes[name].value.size if name in attributes else 0
        if size != length and (size or name in required):
            raise corrupt(f"{name} has {size:,} entries where {length:,} are needed")


def indices(values: Array, stop: int, name: str) -> Indices:
    """Narrow ids that must lie in `range(stop)`."""
    if len(values) and (values.min() < 0 or values.max() >= stop):
        raise corrupt(f"{name} holds an id that is out of range")
    return values.astype(np.int32)


def averages(aggregate: str) -> bool:
    if aggregate not in ("SUM", "AVERAGE"):
        raise UnsupportedModel(
            f"The trees are combined by {aggregate!r}. Only ensembles that sum or average them can be edited."
        )
    return aggregate == "AVERAGE"


def follow(pointer: Indices) -> Indices:
    """Return where each of (n,) pointers ends, at an item that points to itself, in log(n) passes."""
    for _ in range(len(pointer).bit_length()):
        further = pointer[pointer]
        if np.array_equal(further, pointer):
            break
        pointer = further
    return pointer
