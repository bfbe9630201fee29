"""What the codes of an XGBoost model stand for, which version 5 keeps in the header's extension fields."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from future_onnx.errors import UnsupportedModel
from future_onnx.trees.structure import corrupt, offsets_of

Listed = list[list[Any] | None]  # each column's categories, if it has any

FIELDS = {
    "cat_kind": "u1", "int_cat_values": "<i8", "int_cat_feature_segments": "<i4", "int_cat_type": "u1",
    "int_sorted_idx": "<i4", "str_cat_values": "u1", "str_cat_offsets": "<i4",
    "str_cat_feature_segments": "<i4", "str_sorted_idx": "<i4",
}  # fmt: skip
_INTEGER, _TEXT = 1, 2


def read_categories(fields: Mapping[str, NDArray[Any]], n_columns: int) -> Listed | None:
    if not any(len(fields.get(name, ())) for name in ("int_cat_values", "str_cat_values")):
        return None
    check_ascii(fields.get("str_cat_values", np.empty(0)))
    try:
        texts = [
            bytes(run).decode() for run in _runs(fields["str_cat_values"].data, fields["str_cat_offsets"])
        ]
        numbers = _runs(fields["int_cat_values"].tolist(), fields["int_cat_feature_segments"])
        names = _runs(texts, fields["str_cat_feature_segments"])
        columns = zip(range(n_columns), fields["int_cat_type"], numbers, names, strict=True)
        return [own_numbers or own_names or None for _, _, own_numbers, own_names in columns]
    except (KeyError, ValueError):  # Their messages may quote a category.
        raise corrupt("its lists of categories do not fit together") from None


def write_categories(listed: Listed | None, integer_types: bytes) -> dict[str, NDArray[Any]]:
    """Return the fields. `integer_types` has Treelite's code for the type of each column of numbers."""
    if listed is None:
        return {name: np.empty(0, dtype) for name, dtype in FIELDS.items()}
    kinds = [0 if not known else _TEXT if isinstance(known[0], str) else _INTEGER for known in listed]
    fields: dict[str, Any] = {"cat_kind": kinds, "int_cat_type": list(integer_types)}
    for prefix, kind in ("int", _INTEGER), ("str", _TEXT):
        lists = [known if known and own == kind else [] for known, own in zip(listed, kinds, strict=True)]
        fields[f"{prefix}_cat_values"] = [category for known in lists for category in known]
        fields[f"{prefix}_cat_feature_segments"] = offsets_of(np.array([*map(len, lists)]))
        fields[f"{prefix}_sorted_idx"] = np.concatenate([np.argsort(known) for known in lists])
    texts = [text.encode() for text in fields["str_cat_values"]]
    fields["str_cat_values"] = np.frombuffer(b"".join(texts), np.uint8)
    fields["str_cat_offsets"] = offsets_of(np.array([*map(len, texts)], int))
    return {name: np.array(fields[name], dtype) for name, dtype in FIELDS.items()}


def check_ascii(letters: NDArray[Any]) -> None:
    if np.any((letters < 0) | (letters > 127)):  # XGBoost counts characters where it stores bytes.
        raise UnsupportedModel(
            "This XGBoost model has categories with letters outside ASCII, which XGBoost saves garbled. "
            "Fit it on ASCII categories, or on whole numbers."
        )


def _runs(items: Any, bounds: NDArray[np.int32]) -> list[Any]:
    """Cut `items` at `bounds`. An item that no run took would stay in the file unseen."""
    if len(items) and (
        not len(bounds) or bounds[0] or bounds[-1] != len(items) or (np.diff(bounds) < 0).any()
    ):
        raise ValueError("the bounds do not cover the items")
    return [items[start:stop] for start, stop in pairwise(bounds.tolist())]
