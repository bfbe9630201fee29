"""One tree operator's contents in a form common to all three operators, and a change to them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from future_onnx.errors import UnsupportedModel
from future_onnx.kernels import each_in_parallel
from future_onnx.trees.ensemble import Flags, Floats, Indices
from future_onnx.trees.structure import corrupt
from future_onnx_converters.onnx.attributes import Attributes, new_list
from future_onnx_converters.onnx.graph import Operator
from future_onnx_converters.onnx.wire import Array, Mode

Rewrites = dict[str, bytes]  # encoded attributes, by name


@dataclass(frozen=True)
class Weights:
    """(entries,) arrays: the leaf at `node` adds `value` to `output`."""

    node: Indices
    output: Indices
    value: Array


@dataclass(frozen=True, eq=False)
class Nodes:
    """Nodes as a file has them, tree by tree. Children are positions in these (nodes,) arrays."""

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

    @property
    def n_trees(self) -> int:
        return len(self.roots)

    @cached_property
    def is_leaf(self) -> Flags:
        return np.equal(self.mode, Mode.LEAF.value)

    @cached_property
    def tree(self) -> Indices:
        return np.repeat(np.arange(self.n_trees, dtype=np.int32), np.diff(self.offsets))


@dataclass(frozen=True)
class Change:
    """New contents. None leaves that part of the file alone."""

    threshold: Array | None = None  # of the stored nodes
    nodes: Nodes | None = None  # in place of them all, which takes new weights too
    weights: Weights | None = None
    base: Floats | None = None


@dataclass(frozen=True, eq=False)
class StoredTrees(Nodes, ABC):
    operator: Operator
    weights: Weights
    base: Floats  # may be empty
    n_outputs: int
    transform: str
    averages: bool

    @property
    def numbers_its_leaves(self) -> bool:
        node = self.weights.node
        return np.array_equal(self.weights.value, node - self.offsets[self.tree[node]])

    @property
    def blank_hit_rates(self) -> Rewrites:
        """The rewrites that blank any hit rates which say something. No runtime reads them."""
        stored = self.operator.attributes
        rates = {name: stored.floats(name) for name in stored if "hitrates" in name}
        return self._encode({name: np.ones_like(old) for name, old in rates.items() if (old != 1).any()})

    @abstractmethod
    def write(self, change: Change) -> Rewrites:
        """Encode the attributes that the change touches."""

    def _encode(self, values: dict[str, Array]) -> Rewrites:
        """Encode `values`. An optional list that the operator lacks is added only if it says something."""
        stored = self.operator.attributes

        def encode(name: str) -> bytes | None:
            if name in stored and stored[name].value.size:
                return stored[name].encode(values[name])
            return new_list(name, values[name]) if values[name].any() and "hitrates" not in name else None

        encoded = each_in_parallel(encode, list(values), work=len(self.mode))
        return {name: data for name, data in zip(values, encoded, strict=True) if data}


def check_lengths(attributes: Attributes, length: int, required: list[str], optional: list[str]) -> None:
    for name in (*required, *optional):
        size = attributes[name].value.size if name in attributes else 0
        if size != length and (size or name in required):
            raise corrupt(f"{name} has {size:,} entries where {length:,} are needed")


def indices(values: Array, stop: int, name: str) -> Indices:
    """Narrow ids that must lie in `range(stop)`."""
    if len(values) and (values.min() < 0 or values.max() >= stop):
        raise corrupt(f"{name} holds an id that is out of range")
    return values.astype(np.int32, copy=False)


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
