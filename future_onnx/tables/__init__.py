"""Reading tables, binding their columns to a model's inputs, and selecting the rows of a request."""

from future_onnx.tables.ids import match_ids
from future_onnx.tables.labels import class_positions
from future_onnx.tables.options import TableOptions
from future_onnx.tables.request import read_request, read_rows
from future_onnx.tables.results import Binding, Misfit, NoIdMatches, Request, UnclearIds
from future_onnx.tables.rows import Rows
from future_onnx.tables.scale import PLAIN, Scale
from future_onnx.tables.sources.opening import Source

__all__ = [
    "PLAIN",
    "Binding",
    "Misfit",
    "NoIdMatches",
    "Request",
    "Rows",
    "Scale",
    "Source",
    "TableOptions",
    "UnclearIds",
    "class_positions",
    "match_ids",
    "read_request",
    "read_rows",
]
