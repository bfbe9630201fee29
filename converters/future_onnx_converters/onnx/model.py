"""An ONNX file as a `Model`."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from future_onnx.errors import FutureOnnxError
from future_onnx.trees.ensemble import Ensemble, Floats, Link
from future_onnx.trees.restructure import check_edit, is_restructured
from future_onnx.trees.structure import corrupt
from future_onnx_converters.coding import with_names
from future_onnx_converters.model import HISTORY_KEY, Columns, Model, Prediction
from future_onnx_converters.onnx import agreement, categories
from future_onnx_converters.onnx.disclosure import encodes_targets, fitted_data, notices
from future_onnx_converters.onnx.graph import Graph
from future_onnx_converters.onnx.inputs import Port, split_columns
from future_onnx_converters.onnx.layout import Layout, read_layout
from future_onnx_converters.onnx.runtime import Session
from future_onnx_converters.onnx.schema import PRODUCER, ModelProto
from future_onnx_converters.onnx.versions import is_recent_skl2onnx
from future_onnx_converters.onnx.wire import Array

_CELLS_PER_CHECK = 1 << 24  # rows times trees


class OnnxModel(Model):
    format = "onnx"

    def __init__(self, data: bytes, external_files: tuple[Path, ...] = ()) -> None:
        self._data = data
        graph, layout = self._graph, self._layout
        self.classes = layout.tail.classes
        self.task = "regression" if not self.classes else "binary" if len(self.classes) == 2 else "multiclass"
        self.inputs, self.open_width = layout.features.inputs, layout.features.open_width
        self.inputs = with_names(self.inputs, {e.key: e.value for e in graph.model.metadata_props})
        self.ensembles = tuple(member.ensemble for member in layout.members)
        self.has_opaque_tail = not layout.tail.is_exact
        producer = graph.model.producer_name
        has_its_link = layout.curve or is_recent_skl2onnx(graph.model)
        self.omitted_links = () if has_its_link else _omitted_links(producer, self.ensembles[0])
        # `convert` writes a classifier for any logistic loss, as Treelite reads it.
        self.trained_on_classes = bool(layout.tail.label) and producer != PRODUCER
        self.fitted_data = tuple(fitted_data(graph, layout))
        self.encodes_targets = encodes_targets(graph, layout)
        self.external_files = external_files
        inlined = "External data is written into the new file. Delete the old data files with the old model."
        self.notices = (*notices(graph, layout), *([inlined] if external_files else []))
        self.history = next((e.value for e in graph.model.metadata_props if e.key == HISTORY_KEY), None)
        if not isinstance(self.history, str | None):
            raise corrupt("its history is not text")

        self._features = replace(layout.features, columns={})  # Their keys would keep the graph alive.
        ports, sources = layout.features.ports, layout.features.sources
        checked = dict.fromkeys(agreement.tensors_to_check(layout))
        hidden = self._hidden = [name for name in checked if name not in graph.outputs]
        needed = self._needed = _needed_outputs(graph, ports, list(checked))
        # Neither session refers back to the model, so dropping a model frees its memory at once.
        self._whole = Session(lambda: _cut(data, needed) if needed else _with_outputs(data, hidden), ports)
        self._preprocessing = Session(lambda: _cut(data, sources), ports)

    @cached_property
    def _graph(self) -> Graph:
        return Graph(ModelProto.FromString(self._data))

    @cached_property
    def _layout(self) -> Layout:
        return read_layout(self._graph)

    @property
    def data(self) -> bytes:
        return self._data

    def features(self, columns: Columns) -> Floats:
        features = self._features
        if not len(columns[0]):
            return np.empty((0, features.width))
        tensors = split_columns(features.ports, columns)
        if computed := [name for name in features.sources if name not in tensors]:
            tensors |= self._preprocessing.run(computed, tensors)
        blocks = [tensors[name][:, :width] for name, width in features.sources.items()]
        if sum(block.shape[1] for block in blocks if block.dtype.kind in "fiu") < features.width:
            raise corrupt("a split reads a feature that its input does not have")
        # The runtime compares an integer with a threshold as a float32.
        blocks = [block if block.dtype.kind == "f" else block.astype(np.float32) for block in blocks]
        return np.concatenate(blocks, axis=1, dtype=np.float64)

    def predict(self, columns: Columns) -> Prediction:
        tail, classes, ensemble = self._layout.tail, self.classes, self.ensembles[0]
        if not len(columns[0]):
            none = np.empty((0, len(classes) or ensemble.n_outputs))
            return Prediction(none, np.empty(0, np.int64) if classes else None)
        label = tail.label
        found = self._run([tail.scores, *([label.tensor] if label else [])], columns)
        scores = found[tail.scores].astype(np.float64)
        if not classes:
            return Prediction(scores, None)
        if self._layout.gives_margins:
            scores = ensemble.link.predict(scores[:, -ensemble.n_outputs :])
        elif scores.shape[1] == 1:
            scores = np.hstack([1 - scores, scores])
        if label is None:
            return Prediction(scores, scores.argmax(axis=1))
        return Prediction(scores, agreement.positions(found[label.tensor], tail.label_values))

    def as_trained(self, labels: Floats) -> Floats:
        curve = self._layout.curve
        if curve is None or not len(labels):
            return labels
        return curve.invert(labels.reshape(len(labels), -1)).reshape(labels.shape)

    def verify(self, columns: Columns, ensembles: Sequence[Ensemble] | None = None) -> None:
        ensembles = self.ensembles if ensembles is None else ensembles
        size = max(1, _CELLS_PER_CHECK // sum(e.n_trees + e.n_outputs for e in ensembles))
        for start in range(0, len(columns[0]), size):
            batch = [column[start : start + size] for column in columns]
            found = self._run(agreement.tensors_to_check(self._layout), batch)
            agreement.check(self._layout, ensembles, self.features(batch), found)

    def storable(self, ensembles: Sequence[Ensemble]) -> list[Ensemble]:
        return [member.storable(edit) for member, edit in zip(self._layout.members, ensembles, strict=True)]

    def start_runtime(self) -> None:
        self._whole.start()

    def reload(self, patched: bytes) -> Model:
        if self._needed:
            return OnnxModel(patched)
        # A patch leaves the graph's wiring alone, so the runtime can go first. We then parse the bytes in
        # the memory that it needed only to load them, which spares a large forest a seventh of its peak.
        hidden, ports = self._hidden, self._features.ports
        session = Session(lambda: _with_outputs(patched, hidden), ports)
        with suppress(FutureOnnxError):  # The first run raises it again.
            session.start()()
        model = OnnxModel(patched)
        if (model._hidden, model._features.ports) == (hidden, ports):
            model._whole = session
        return model

    def release_runtime(self) -> None:
        self._whole.close()

    def release(self) -> None:
        super().release()
        for name in "_graph", "_layout":
            vars(self).pop(name, None)

    def patch(self, ensembles: Sequence[Ensemble], history: str | None = None) -> bytes:
        pairs = list(zip(self._layout.members, ensembles, strict=True))
        for member, edit in pairs:
            check_edit(member.ensemble, edit)
        # Trees left in their old order would show which of the others were edited.
        afresh = any(is_restructured(member.ensemble, edit) for member, edit in pairs)
        rewrites = dict(item for member, edit in pairs for item in member.rewrites(self._graph, edit, afresh))
        if not any(rewrites.values()) and history in (None, self.history):
            return self._data
        for stored in (part.stored for member in self._layout.members for part in member.parts):
            rewrites[stored.operator] = stored.blank_hit_rates | rewrites[stored.operator]
        model = ModelProto.FromString(self._data)
        for op, encoded in rewrites.items():
            op.rewrite(model, encoded)
        if history is not None:
            entry = next((entry for entry in model.metadata_props if entry.key == HISTORY_KEY), None)
            (entry or model.metadata_props.add(key=HISTORY_KEY)).value = history
        return bytes(model.SerializeToString())

    def own_categories(self, forgotten: Columns, retained: Columns) -> int:
        return categories.count_own(self._graph, self._layout.features, forgotten, retained)

    def without_categories(self, forgotten: Columns, retained: Columns) -> Model:
        return categories.remove_own(self, self._graph, self._layout.features, forgotten, retained, OnnxModel)

    def _run(self, tensors: Sequence[str], columns: Columns) -> dict[str, Array]:
        return self._whole.run(tensors, split_columns(self._features.ports, columns))


def _needed_outputs(graph: Graph, ports: Sequence[Port], checked: Sequence[str]) -> list[str]:
    """Return the outputs to cut the graph down to, or none if the file can be run as it is.

    A function hides its tensors, and an operator may reject what stands in for an input that is not needed.
    """
    aside = graph.descendants(port.name for port in ports if not port.used)
    works_aside = any(op.kind != "Identity" and aside.intersection(op.reads) for op in graph.operators)
    if not (works_aside or graph.has_tree_functions):
        return []
    return list(dict.fromkeys([*checked, *(name for name in graph.outputs if name not in aside)]))


def _cut(data: bytes, outputs: Collection[str]) -> bytes:
    graph = Graph(ModelProto.FromString(data))
    return graph.cut(graph.inputs.values(), outputs)


def _with_outputs(data: bytes, hidden: Sequence[str]) -> bytes:
    """Return the file with these tensors among its outputs, so that one session serves every check."""
    if not hidden:
        return data
    # Protobuf merges messages that are laid end to end.
    return data + bytes(ModelProto(graph={"output": [{"name": name} for name in hidden]}).SerializeToString())


def _omitted_links(producer: str, e: Ensemble) -> tuple[Link, ...]:
    """Exporters write these regressors with their raw scores, and no sign of the loss."""
    if e.link is not Link.IDENTITY:
        return ()
    if producer == "CatBoost":  # whose other losses start from the labels' mean or a quantile
        return () if e.base.any() else (Link.EXP,)
    if not e.base.any():  # a forest, or LightGBM, whose exporter writes the link or fails
        return ()
    if producer == "skl2onnx":  # Only HistGradientBoosting has such losses, and only it sends gaps left.
        return (Link.EXP,) if e.missing_left.any() else ()
    return (Link.LOGISTIC,) if producer == "OnnxMLTools" else (Link.EXP, Link.LOGISTIC)
