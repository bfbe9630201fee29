"""Treelite checkpoints: `checkpoint` is the byte layout, `reader` and `writer` map it to `Ensemble`."""

from converters.treelite.model import TreeliteModel, read

__all__ = ["TreeliteModel", "read"]
