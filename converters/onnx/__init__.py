"""ONNX-ML tree ensembles: finding them in a graph, checking them against onnxruntime, and patching them."""

from converters.onnx.reader import read

__all__ = ["read"]
