"""A Treelite checkpoint as a `Model`, with GTIL, Treelite's reference predictor, as its runtime."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from future_onnx.errors import RuntimeMismatch, UnsupportedModel
from future_onnx.trees.ensemble import Ensemble, Floats, Link, Split
from future_onnx.trees.restructure import with_base
from future_onnx.trees.rounding import summing_error
from future_onnx.trees.structure import corrupt
from future_onnx_converters.coding import NAMES_KEY, Coding, read_names
from future_onnx_converters.load import Format
from future_onnx_converters.model import HISTORY_KEY, Columns, Model, Prediction
from future_onnx_converters.treelite.checkpoint import (
    CATEGORIES_KEY,
    CLASSES_KEY,
    Checkpoint,
    decode,
    encode,
)
from future_onnx_converters.treelite.reader import read_ensemble
from future_onnx_converters.treelite.versions import upgraded
from future_onnx_converters.treelite.writer import apply_edit, is_edit

# GTIL takes up to a microsecond for one row in one tree.
_VERIFIED_CELLS = 200_000
_FEWEST_VERIFIED_ROWS = 16


def read(source: Any) -> "TreeliteModel":
    """Read the bytes of a checkpoint, or a `treelite.Model`."""
    return TreeliteModel(source if isinstance(source, bytes) else bytes(source.serialize_bytes()))


class TreeliteModel(Model):
    """Treelite itself is imported only to predict, and sees no file that has not passed every check."""

    format: Format = "treelite"
    open_width = False

    def __init__(self, data: bytes) -> None:
        self._data = data
        with np.errstate(all="ignore"):  # Corrupt numbers end in a refusal, not in warnings.
            self._reading = read_ensemble(self._decode())
        e = self._reading.ensemble
        n_classes = max(2, e.n_outputs) if e.link.classifies else 0
        self.task = "multiclass" if n_classes > 2 else "binary" if n_classes else "regression"
        attributes = self._attributes = self._reading.checkpoint.header.attributes
        self.classes = _read_classes(attributes.get(CLASSES_KEY, list(range(n_classes))), n_classes)
        self.coding = Coding.read(attributes.get(CATEGORIES_KEY), e.n_features)
        names = read_names(attributes.get(NAMES_KEY), e.n_features)
        self.inputs = tuple(self.coding.input(name, feature) for feature, name in enumerate(names))
        self.ensembles = (e,)
        self.history = attributes.get(HISTORY_KEY)
        if not isinstance(self.history, str | None):
            raise corrupt("its record of earlier requests is not text")
        self.fitted_data, self.notices = self._describe()

    @property
    def data(self) -> bytes:
        return self._data

    def features(self, columns: Columns) -> Floats:
        """Round to the file's precision and no further.

        scikit-learn trains on float32 and stores float64 thresholds, but it puts them between the rows of
        a node, so those rows take the same side without being rounded.
        """
        e = self.ensembles[0]
        if len(columns) != e.n_features:
            raise ValueError(f"the model reads {e.n_features} columns, and was given {len(columns)}")
        with np.errstate(over="ignore"):
            return np.asarray(np.array(self.coding.encode(columns), e.precision).T, np.float64, order="C")

    def predict(self, columns: Columns) -> Prediction:
        scores = self._predict(self.features(columns))
        return Prediction(scores, scores.argmax(axis=1) if self.classes else None)

    def verify(self, columns: Columns, ensembles: Sequence[Ensemble] | None = None) -> None:
        from future_onnx.trees.routing import route, sum_leaves

        (e,) = ensembles or self.ensembles
        n_rows = max(_FEWEST_VERIFIED_ROWS, _VERIFIED_CELLS // e.n_trees)
        step = max(1, -(-len(columns[0]) // n_rows))
        rows = self.features([column[::step] for column in columns])
        leaves = route(e, rows)
        ours = e.base + sum_leaves(e, leaves, e.value)
        theirs = self._reading.outputs.scores(self._run(rows, margins=True))

        magnitude = np.abs(e.base) + sum_leaves(e, leaves, np.abs(e.value)) + e.link.classifies
        tolerance = summing_error(e.n_trees, e.precision) * magnitude
        _compare(ours, theirs, tolerance)

        # Margins show errors that a saturated link would hide, and a few predictions check the link.
        few = slice(_FEWEST_VERIFIED_ROWS)
        with np.errstate(over="ignore"):
            expected = e.link.predict(theirs[few])
        _compare(expected, self._predict(rows[few]), 1e-4 * (np.abs(expected) + e.link.classifies) + 1e-37)

    def storable(self, ensembles: Sequence[Ensemble]) -> list[Ensemble]:
        """FIL before cuML 25.12 loads only equal base scores, so their shift goes into the first trees."""
        (e,), base, stored = ensembles, self.ensembles[0].base, self._reading.checkpoint.header.base_scores
        may_differ = len(stored) == 1 or np.ptp(stored)
        return [e if may_differ or np.array_equal(e.base, base) else with_base(e, base)]

    def start_runtime(self) -> None:
        """Treelite loads a checkpoint about as fast as it can be copied, so there is nothing to overlap."""

    def reload(self, patched: bytes) -> Model:
        return type(self)(patched)

    def release_runtime(self) -> None:
        vars(self).pop("_runtime", None)

    def patch(self, ensembles: Sequence[Ensemble], history: str | None = None) -> bytes:
        (edited,) = ensembles
        if history in (None, self.history) and not is_edit(self.ensembles[0], edited):
            return self._data
        return self._encode(edited, self._attributes | ({} if history is None else {HISTORY_KEY: history}))

    def own_categories(self, forgotten: Columns, retained: Columns) -> int:
        return sum(map(len, self.coding.own(forgotten, retained).values()))

    def without_categories(self, forgotten: Columns, retained: Columns) -> Model:
        if not self.own_categories(forgotten, retained):
            return self
        categories = self.coding.without(forgotten, retained).listed(len(self.inputs))
        return self.reload(self._encode(self.ensembles[0], self._attributes | {CATEGORIES_KEY: categories}))

    def as_checkpoint(self, e: Ensemble, attributes: dict[str, Any] | None = None) -> bytes:
        """Return a checkpoint of this edit, with the file's own attributes unless others are given."""
        checkpoint = apply_edit(self._reading, e)
        names = [column.name for column in self.inputs]  # which may come from a folder around the file
        own = self._attributes | ({NAMES_KEY: names} if any(names) else {})
        header = replace(checkpoint.header, attributes=own if attributes is None else attributes)
        return encode(replace(checkpoint, header=header))

    def _decode(self) -> Checkpoint:
        return decode(self._upgraded)

    def _encode(self, e: Ensemble, attributes: dict[str, Any]) -> bytes:
        return self.as_checkpoint(e, attributes)

    def _load_runtime(self, treelite: Any) -> Any:
        if (needed := self._reading.checkpoint.header.version[0]) > int(treelite.__version__.split(".")[0]):
            raise UnsupportedModel(
                f"The checkpoint is from Treelite {needed}, and {treelite.__version__} cannot run it. "
                "Upgrade Treelite."
            )
        return treelite.Model.deserialize_bytes(self._upgraded)

    @cached_property
    def _upgraded(self) -> bytes:
        return upgraded(self._data)

    @cached_property
    def _runtime(self) -> Any:
        import treelite

        return self._load_runtime(treelite)

    def _run(self, rows: Floats, *, margins: bool) -> Floats:
        """Return GTIL's (rows, classes) output, on our threads, since OpenMP's spin when idle."""
        from treelite import gtil

        from future_onnx.kernels import in_parallel

        runtime = self._runtime
        output = np.empty((len(rows), self._reading.checkpoint.header.num_class[0]))

        def run(start: int, stop: int) -> None:
            output[start:stop] = gtil.predict(runtime, rows[start:stop], nthread=1, pred_margin=margins)[:, 0]

        if len(rows):
            in_parallel(run, len(rows))
        return output

    def _predict(self, rows: Floats) -> Floats:
        output = self._run(rows, margins=False)
        if self._reading.outputs.is_raw:
            return Link.LOGISTIC.predict(output)
        return Link.PROBABILITY.predict(output) if self.classes else output

    def _describe(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return `fitted_data` and `notices`."""
        (e,), fitted_data, notices = self.ensembles, [], []
        if np.any(e.split >= Split.MEMBER.value):
            fitted_data.append("category codes in the splits")
        if self.coding.categories:
            fitted_data.append("the categories that the codes stand for")
            notices.append("Rows give categories as the training frame had them, and not as codes.")
        if set(self._attributes) - {HISTORY_KEY, CLASSES_KEY, NAMES_KEY, CATEGORIES_KEY}:
            fitted_data.append("free-form attributes in the header")
        if self.format == "treelite" and self._upgraded is not self._data:
            notices.append(
                "This is a Treelite 3.9 checkpoint. An edit is saved as version 4, which Treelite 3 cannot "
                "load."
            )
        if self._reading.outputs.is_raw:
            notices.append("The model returns margins. Its probabilities are taken to be their sigmoid.")
        return tuple(fitted_data), tuple(notices)


def _read_classes(labels: Any, n_classes: int) -> tuple[int | str, ...]:
    is_uniform = isinstance(labels, list) and set(map(type, labels)) in (set(), {int}, {str})
    if not is_uniform or not len(labels) == len(set(labels)) == n_classes:
        raise corrupt("it does not have one label for each class")
    return tuple(labels)


def _compare(ours: Floats, theirs: Floats, tolerance: Floats) -> None:
    with np.errstate(invalid="ignore"):
        agrees = (ours == theirs) | (np.abs(ours - theirs) <= tolerance)
    if not agrees.all():
        raise RuntimeMismatch(
            f"Our scores differ from Treelite's on {np.count_nonzero(~agrees.all(axis=1)):,} of "
            f"{len(agrees):,} rows checked, so the model cannot be edited safely. Please report this, with "
            "the library and options that exported it."
        )
