"""The names of a file's columns, and the categories that its codes stand for."""

import json
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from future_onnx.trees.ensemble import Floats
from future_onnx.trees.structure import corrupt
from future_onnx_converters.model import Columns, Input

Category = str | int | float

NAMES_KEY = "future_onnx.names"  # in the metadata of a converted model


def read_names(names: Any, n_columns: int) -> list[str | None]:
    """Return a name or None for each column, from a stored list of them, if there is one."""
    if names is None:
        return [None] * n_columns
    if not (
        isinstance(names, list) and len(names) == n_columns and set(map(type, names)) <= {str, type(None)}
    ):
        raise corrupt("it does not have one name for each column")
    return names


def with_names(inputs: tuple[Input, ...], metadata: dict[str, str]) -> tuple[Input, ...]:
    """Name the inputs as `convert` did in this metadata, if it did."""
    if NAMES_KEY not in metadata:
        return inputs
    try:
        names = read_names(json.loads(metadata[NAMES_KEY]), len(inputs))
    except (ValueError, RecursionError):
        raise corrupt("the names of its columns are not a JSON list") from None
    return tuple(replace(spec, name=spec.name or name) for spec, name in zip(inputs, names, strict=True))


@dataclass(frozen=True)
class Coding:
    """Boosters fitted on a data frame test each category's position in a list. Others count as missing."""

    categories: dict[int, list[Category]]  # of each coded column

    @classmethod
    def read(cls, listed: Any, n_columns: int) -> "Coding":
        """Invert `listed`."""
        if listed is None:
            return cls({})
        if not (isinstance(listed, list) and len(listed) == n_columns):
            raise corrupt("its categories are not listed by column")
        categories = {column: known for column, known in enumerate(listed) if known is not None}
        for known in categories.values():
            is_plain = isinstance(known, list) and set(map(type, known)) <= {str, int, float, bool}
            if not (is_plain and len(np.unique(_as_cells(known))) == len(known)):
                raise corrupt("its categories are not distinct numbers or texts")
        return cls(categories)

    def listed(self, n_columns: int) -> list[list[Category] | None]:
        return [self.categories.get(column) for column in range(n_columns)]

    def input(self, name: str | None, column: int) -> Input:
        if column not in self.categories:
            return Input(name, "float", column)
        known = self.cells(column)
        if known.dtype == object:
            return Input(name, "text", column, categories=frozenset(known))
        return Input(name, "float")  # Its cells are not in the thresholds' units.

    def cells(self, column: int) -> NDArray[Any]:
        """Return the (codes,) categories of a column as a table gives them: floats, or str objects."""
        return _as_cells(self.categories[column])

    def encode(self, columns: Columns) -> Columns:
        return [
            self._codes(at, cells) if at in self.categories else cells for at, cells in enumerate(columns)
        ]

    def own(self, forgotten: Columns, retained: Columns) -> dict[int, list[int]]:
        """Return each column's codes that a forgotten row has and no retained row does."""
        own = {}
        for column in self.categories:
            codes = np.setdiff1d(
                self._codes(column, forgotten[column]), self._codes(column, retained[column])
            )
            own[column] = codes[~np.isnan(codes)].astype(int).tolist()
        return own

    def without(self, forgotten: Columns, retained: Columns) -> "Coding":
        """Put stand-ins in place of their `own` categories. Closing the gaps would change others' codes."""
        categories = {column: list(known) for column, known in self.categories.items()}
        for column, codes in self.own(forgotten, retained).items():
            known, taken = categories[column], set(categories[column])
            is_text = any(isinstance(category, str) for category in known)
            made_up = (f"(removed {n})" if is_text else n for n in count())  # Any type holds a small number.
            for code, stand_in in zip(codes, (name for name in made_up if name not in taken), strict=False):
                known[code] = stand_in
        return Coding(categories)

    def _codes(self, column: int, cells: NDArray[Any]) -> Floats:
        code_of = {category: code for code, category in enumerate(self.cells(column).tolist())}
        return np.array(list(map(code_of.get, cells.tolist())), np.float64)  # None becomes NaN.


def _as_cells(known: list[Category]) -> NDArray[Any]:
    are_numbers = not any(isinstance(x, str) or (isinstance(x, int) and abs(x) > 2**53) for x in known)
    return np.array(known, np.float64) if are_numbers else np.array(list(map(str, known)), object)
