"""The differentiable stand-in for a tree ensemble."""

from future_onnx.surrogate.forest import SoftForest

__all__ = ["SoftForest"]
