"""Reading tables, binding their columns to a model's inputs, and selecting the rows of a request."""

from future_onnx.tables.options import TableOptions
from future_onnx.tables.request import Source, read_request, read_rows
from future_onnx.tables.results import Binding, Misfit, NoIdMatches, Request
from future_onnx.tables.rows import Rows

__all__ = [
    "Binding",
    "Misfit",
    "NoIdMatches",
    "Request",
    "Rows",
    "Source",
    "TableOptions",
    "read_request",
    "read_rows",
]
