"""XGBoost's model, in JSON or UBJSON. Our history is one of its attributes, which XGBoost keeps."""

import codecs
import json
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from future_onnx.errors import UnsupportedModel
from future_onnx.trees.ensemble import Ensemble, Floats, Link
from future_onnx.trees.structure import check_size, corrupt, offsets_of, spans
from future_onnx_converters.coding import NAMES_KEY, Category
from future_onnx_converters.load import Format
from future_onnx_converters.model import HISTORY_KEY
from future_onnx_converters.native import ubjson
from future_onnx_converters.native.model import NativeModel, make_checkpoint, make_header
from future_onnx_converters.treelite.categories import check_ascii
from future_onnx_converters.treelite.checkpoint import (
    CATEGORIES_KEY,
    Checkpoint,
    Comparison,
    Header,
    TaskType,
)

Document = dict[str, Any]

_TASKS = {"binary": TaskType.BINARY, "multi": TaskType.MULTICLASS, "rank": TaskType.RANKING}
_POSTPROCESSORS = {
    **dict.fromkeys(["binary:logistic", "reg:logistic"], "sigmoid"),
    **dict.fromkeys(["multi:softmax", "multi:softprob"], "softmax"),
    **dict.fromkeys(
        ["count:poisson", "reg:gamma", "reg:tweedie", "survival:aft", "survival:cox"], "exponential"
    ),
    "binary:hinge": "hinge",
}
_LOSSES = {
    "reg:absoluteerror": "absolute",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
    **dict.fromkeys(["survival:aft", "survival:cox"], "survival"),
}
_OLD_SCORES = ("best_score", "best_msg")  # attributes that measure the old model, perhaps on the people
_NO_PARENT, _NO_THRESHOLD = 2**31 - 1, 1e-45


class XGBoostModel(NativeModel):
    format: Format = "xgboost-json"

    def _loads(self, data: bytes) -> Any:
        return json.loads(data, object_pairs_hook=_compact)

    def _dumps(self, document: Document) -> bytes:
        # XGBoost does not undo \u escapes.
        return json.dumps(document, ensure_ascii=False, separators=(",", ":"), default=_shortest).encode()

    def _load_bytes(self, frontend: Any, data: bytes) -> Any:
        return frontend.from_xgboost_json(data.removeprefix(codecs.BOM_UTF8))

    def _objective(self) -> str | None:
        stated = self._document["learner"]["objective"]
        if stated["name"] == "reg:quantileerror":
            return f"quantile:{float(stated['quantile_loss_param']['quantile_alpha'].strip('[]'))}"
        if stated["name"] == "reg:tweedie":
            return f"tweedie:{float(stated['tweedie_regression_param']['tweedie_variance_power'])}"
        return _LOSSES.get(stated["name"])

    def _parse(self) -> Checkpoint:
        document = self._document = self._loads(self._data)
        _check_supported(document)
        header = _read_header(document["learner"])
        return _read_trees(header, _forest(document["learner"])["trees"], _tree_weights(document["learner"]))

    def _load(self, frontend: Any) -> Any:
        if not self.coding.categories:
            return self._load_bytes(frontend, self._data)
        document = deepcopy(self._document)
        del _forest(document["learner"])["cats"]  # Treelite refuses them, and takes codes.
        return self._load_bytes(frontend, self._dumps(document))

    def _storable_base(self, base: Floats) -> Floats:
        margins = _margins(self._base_score(base), self._reading.checkpoint.header.postprocessor)
        return self._reading.outputs.scores(margins[None]).ravel()

    def _base_score(self, base: Floats) -> NDArray[np.float32]:
        """Return the (classes,) base score to store: a mean label, or else the classes' margins."""
        header, settings = self._reading.checkpoint.header, self._document["learner"]["learner_model_param"]
        n_classes = len(header.base_scores)
        n_stored = settings["base_score"].count(",") + 1  # Before version 3.1, all classes share one.
        if np.array_equal(base, self.ensembles[0].base) or not n_classes == n_stored == len(base):
            return _read_base_score(settings["base_score"], n_classes)
        if header.postprocessor == "sigmoid":
            return np.minimum(Link.LOGISTIC.apply(base), 1 - np.finfo(np.float32).eps).astype(np.float32)
        return (np.exp(base) if header.postprocessor == "exponential" else base).astype(np.float32)

    def _write(self, e: Ensemble, leaves: Floats, attributes: dict[str, Any]) -> bytes:
        document = deepcopy(self._document)
        learner, forest = document["learner"], _forest(document["learner"])
        leaves = leaves / _tree_weights(learner)[e.tree, None]
        _write_trees(forest["trees"], e, leaves)

        settings = learner["learner_model_param"]
        score = ",".join(self._base_score(e.base)[: settings["base_score"].count(",") + 1].astype(str))
        settings["base_score"] = f"[{score}]" if settings["base_score"].startswith("[") else score
        kept = {key: text for key, text in learner.get("attributes", {}).items() if key not in _OLD_SCORES}
        learner["attributes"] = kept | {key: attributes[key] for key in attributes.keys() & {HISTORY_KEY}}
        if CATEGORIES_KEY in attributes:
            _write_categories(forest["cats"], attributes[CATEGORIES_KEY])
        return self._dumps(document)


class BinaryXGBoostModel(XGBoostModel):
    format = "xgboost-ubj"

    def _loads(self, data: bytes) -> Any:
        return ubjson.loads(data)

    def _dumps(self, document: Document) -> bytes:
        return ubjson.dumps(document)

    def _load_bytes(self, frontend: Any, data: bytes) -> Any:
        return frontend.from_xgboost_ubjson(data)


def _compact(pairs: list[tuple[str, Any]]) -> Document:
    """Hold a tree's numbers in arrays as soon as it is parsed, which take a fraction of the memory."""
    found = dict(pairs)
    if len(found) < len(pairs):
        raise corrupt("a key occurs twice")
    if "tree_param" not in found:
        return found
    return {key: np.array(value) if isinstance(value, list) else value for key, value in found.items()}


def _shortest(array: NDArray[Any]) -> Any:
    """Return a list whose floats print with no more digits than tell one float32 from the next."""
    return (array.astype(np.float32).astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()


def _forest(learner: Document) -> Any:
    booster = learner["gradient_booster"]
    return booster.get("gbtree", booster)["model"]  # Dart wraps a gbtree.


def _tree_weights(learner: Document) -> NDArray[np.float32]:
    n_trees = len(_forest(learner)["trees"])
    weights = np.array(learner["gradient_booster"].get("weight_drop", np.ones(n_trees)), np.float32)
    if weights.shape != (n_trees,) or not np.all(weights > 0):
        raise corrupt("it does not have one positive weight for each tree")
    return weights


def _check_supported(document: Document) -> None:
    if "learner" not in document or "learner_train_param" in document["learner"]:
        raise UnsupportedModel(
            "This is XGBoost's configuration or a snapshot of its memory. Save the model with save_model."
        )
    learner = document["learner"]
    if learner["gradient_booster"]["name"] == "gblinear":
        raise UnsupportedModel(
            "This XGBoost model is linear (gblinear) and has no trees. Retrain it instead."
        )
    if int(learner["learner_model_param"].get("num_target", 1)) > 1:
        raise UnsupportedModel("The model predicts several targets at once. Train one for each target.")
    forest, n_rounds = _forest(learner), int(learner.get("attributes", {}).get("best_iteration", -1)) + 1
    n_in_round = len(set(forest["tree_info"])) * int(forest["gbtree_model_param"].get("num_parallel_tree", 1))
    if 0 < n_rounds * n_in_round < len(forest["trees"]):
        raise UnsupportedModel(
            "This XGBoost model stopped early and still holds the later trees, which Booster.predict uses "
            "and the scikit-learn classes skip. Save the ones that you serve: "
            f"booster[:{n_rounds}].save_model(path), or booster[:] for all."
        )


def _read_header(learner: Document) -> Header:
    settings, objective, forest = (
        learner["learner_model_param"],
        learner["objective"]["name"],
        _forest(learner),
    )
    n_classes, postprocessor = max(int(settings["num_class"]), 1), _POSTPROCESSORS.get(objective, "identity")
    check_size(n_trees=len(forest["trees"]), n_outputs=n_classes)
    class_id = np.array(forest["tree_info"], np.int32).reshape(len(forest["trees"]))
    if int(forest["trees"][0]["tree_param"]["size_leaf_vector"]) > 1:
        class_id[:] = -1
    names = learner.get("feature_names", [])
    are_numbers = names == list(map(str, range(len(names))))  # as a data frame made from an array has
    attributes = {
        HISTORY_KEY: learner.get("attributes", {}).get(HISTORY_KEY),
        NAMES_KEY: None if are_numbers else names,
        CATEGORIES_KEY: list(map(_read_categories, forest.get("cats", {}).get("enc", []))) or None,
    }
    base = _margins(_read_base_score(settings["base_score"], n_classes), postprocessor)
    task = _TASKS.get(objective.partition(":")[0], TaskType.REGRESSION)
    return make_header(
        np.float32, int(settings["num_feature"]), task, postprocessor, base, class_id, attributes
    )


def _read_base_score(text: str, n_classes: int) -> NDArray[np.float32]:
    return np.broadcast_to(np.array(text.strip("[]").split(","), np.float32), n_classes)


def _margins(base_score: NDArray[np.float32], postprocessor: str) -> Floats:
    score: Floats = base_score.astype(np.float64)
    if postprocessor == "sigmoid":
        return -np.log(1 / score - 1)
    return np.log(score) if postprocessor == "exponential" else score


def _read_categories(encoded: Document) -> list[Category] | None:
    values = np.asarray(encoded["values"])
    if "offsets" not in encoded:
        return values.tolist() or None
    check_ascii(values)
    text = values.astype(np.uint8).tobytes().decode()
    return [text[start:stop] for start, stop in pairwise(encoded["offsets"])] or None


def _write_categories(cats: Document, categories: list[Any]) -> None:
    for encoded, known in zip(cats["enc"], categories, strict=True):
        if known and "offsets" in encoded:
            _put(encoded, "offsets", offsets_of(np.array(list(map(len, known)))))
            _put(encoded, "values", np.frombuffer("".join(known).encode(), np.uint8))
        elif known:
            _put(encoded, "values", np.array(known))
    _put(cats, "sorted_idx", np.concatenate([np.argsort(known or []) for known in categories]))


def _put(owner: Document, key: str, values: NDArray[Any]) -> None:
    """Replace an array, in its own type, if this version of XGBoost has it."""
    old = owner.get(key)
    if isinstance(old, np.ndarray):  # JSON shows the wrong type for an empty list.
        owner[key] = (
            values.astype(old.dtype) if (old.dtype.kind == "f") == (values.dtype.kind == "f") else values
        )
    elif old is not None:
        owner[key] = values.tolist()


def _read_trees(header: Header, trees: list[Document], weights: NDArray[np.float32]) -> Checkpoint:
    sizes, width = (
        np.array([int(t["tree_param"]["num_nodes"]) for t in trees]),
        int(header.leaf_vector_shape[1]),
    )
    check_size(n_nodes=int(sizes.sum()), width=width)
    nodes = offsets_of(sizes)

    def lengths(key: str) -> NDArray[np.intp]:
        return np.array([len(tree.get(key, ())) for tree in trees])

    def joined(key: str, dtype: DTypeLike, expected: Any = sizes) -> NDArray[Any]:
        if np.any(lengths(key) != expected):
            raise corrupt(f"a tree's {key} has the wrong length")
        arrays = [np.asarray(tree.get(key, ())) for tree in trees]
        return np.concatenate(arrays, dtype=dtype, casting="unsafe").reshape(np.sum(expected))

    left, right = (joined(f"{side}_children", np.int32) for side in ("left", "right"))
    conditions, is_leaf = joined("split_conditions", np.float32), left == -1
    leaves = joined("base_weights", np.float32, sizes * width).reshape(-1, width)
    leaves = leaves if width > 1 else (conditions * np.repeat(weights, sizes))[:, None]
    is_categorical = (
        joined("split_type", np.uint8) > 0 if lengths("split_type").any() else np.zeros_like(is_leaf)
    )

    n_sets, n_members = lengths("categories_nodes"), lengths("categories")
    owners, starts, n_each = (
        joined(f"categories_{key}", np.int64, n_sets) for key in ("nodes", "segments", "sizes")
    )
    tree = np.repeat(np.arange(len(trees)), n_sets)
    is_inside = (owners >= 0) & (owners < sizes[tree]) & (np.minimum(starts, n_each) >= 0)
    is_inside &= (starts <= n_members[tree]) & (n_each <= n_members[tree] - starts)
    owners += nodes[tree]
    if not is_inside.all() or n_each.sum() > n_members.sum() or np.any(np.diff(owners) <= 0):
        raise corrupt("a split's categories are out of range")
    n_categories = np.zeros(len(left), np.int64)
    n_categories[owners] = n_each
    members = joined("categories", np.uint32, n_members)[spans(offsets_of(n_members)[tree] + starts, n_each)]

    fields = {
        "cleft": left,
        "cright": right,
        "split_index": np.where(is_leaf, -1, joined("split_indices", np.int32)),
        "default_left": joined("default_left", np.uint8) * ~is_leaf,
        "threshold": np.where(is_leaf | is_categorical, 0, conditions),
        "category_list": members,
        "category_list_right_child": is_categorical & ~is_leaf,
    }
    statistics = {
        name: joined(key, np.float32) if lengths(key).any() else None
        for name, key in (("sum_hess", "sum_hessian"), ("gain", "loss_changes"))
    }
    return make_checkpoint(
        header, nodes, fields, leaves, is_categorical, n_categories, Comparison.LT, statistics
    )


def _write_trees(trees: list[Document], e: Ensemble, leaves: Floats) -> None:
    """Number the nodes level by level, for XGBoost takes a right child to follow the left one."""
    assert e.weight is not None and e.gain is not None
    n_categories, has_vectors = np.diff(e.category_offsets), leaves.shape[1] > 1
    is_swapped = ~e.is_leaf & ~e.has_threshold  # The members of a set go right.
    left, right = np.where(is_swapped, e.right, e.left), np.where(is_swapped, e.left, e.right)
    levels = [e.roots]
    while len(splits := levels[-1][~e.is_leaf[levels[-1]]]):
        levels.append(np.column_stack([left[splits], right[splits]]).ravel())
    order = np.concatenate(levels)
    order = order[np.argsort(e.tree[order], kind="stable")]
    number = np.full(e.n_nodes + 1, -1)  # The spare slot maps a leaf's -1 to itself.
    number[order] = np.arange(e.n_nodes) - e.offsets[e.tree]

    # XGBoost cannot load an empty set, so a threshold that no number reaches stands for one.
    tested = np.select(
        [e.has_threshold, n_categories > 0], [e.threshold, _NO_THRESHOLD], np.finfo(np.float32).max
    )
    # A split's own weight is the step that it would take as a leaf, before the learning rate.
    gain, saved = (np.add.reduceat(x, e.offsets[:-1]) for x in (e.gain, e.error_saved(leaves, e.weight)))
    unshrunk = np.sqrt(gain.clip(0) / np.where(saved > 0, saved, np.inf))[e.tree]
    by_node: dict[str, NDArray[Any]] = {
        "base_weights": e.mean_below(leaves, e.weight) * np.where(e.is_leaf, 1, unshrunk)[:, None],
        "default_left": (e.missing_left ^ is_swapped).astype(np.uint8),
        "leaf_child_counts": np.zeros(e.n_nodes, np.int32),
        "left_children": number[left],
        "loss_changes": e.gain,
        "parents": np.where(e.depth > 0, number[e.parent], -1 if has_vectors else _NO_PARENT),
        "right_children": number[right],
        "split_conditions": np.where(e.is_leaf, _NO_THRESHOLD if has_vectors else leaves[:, 0], tested),
        "split_indices": e.feature,
        "split_type": (n_categories > 0).astype(np.uint8),
        "sum_hessian": e.weight,
    }
    for tree, nodes in zip(trees, np.split(order, e.offsets[1:-1]), strict=True):
        sets, is_leaf = nodes[n_categories[nodes] > 0], e.is_leaf[nodes]
        arrays = {key: values[nodes].ravel() for key, values in by_node.items()} | {
            "categories": e.categories[spans(e.category_offsets[sets], n_categories[sets])].astype(np.int32),
            "categories_nodes": number[sets],
            "categories_segments": offsets_of(n_categories[sets])[:-1],
            "categories_sizes": n_categories[sets],
        }
        if "leaf_weights" in tree:  # From version 3.2, a leaf's right child says where its vector is.
            arrays["leaf_weights"] = leaves[nodes[is_leaf]].ravel()
            arrays["right_children"][is_leaf] = np.arange(np.count_nonzero(is_leaf))
        for key, values in arrays.items():
            _put(tree, key, values)
        tree["tree_param"] |= {"num_deleted": "0", "num_nodes": str(len(nodes))}
