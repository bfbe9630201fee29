"""XGBoost's and LightGBM's own files to a checkpoint, through Treelite's loaders.

Those loaders trust their input: a damaged file can crash them, or make them loop while they allocate. So
they run in a child process, with limits on its time and memory.
"""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from converters.convert import loader
from converters.errors import UnsupportedModel
from converters.load import Format
from converters.structure import corrupt

_SECONDS, _SECONDS_PER_BYTE = 60, 1e-6
_TO_TEXT = rb'(?:"\s*:\s*"|SL.{8})'  # from a key to its string value, in JSON or in XGBoost's UBJSON
_ZERO_IS_MISSING = (
    0b0100  # in LightGBM's decision_type, under a mask of the missing type and categorical bits
)


def read_native(data: bytes, found: Format) -> bytes:
    """Return the Treelite checkpoint of a training library's file."""
    if found == "lightgbm":
        _check_lightgbm(data)
    else:
        _check_xgboost(data)
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "source"), Path(folder, "target")
        source.write_bytes(data)
        command = [sys.executable, "-P", loader.__file__, found, str(source), str(target)]
        try:
            child = subprocess.run(
                command, capture_output=True, timeout=_SECONDS + _SECONDS_PER_BYTE * len(data)
            )
        except subprocess.TimeoutExpired:
            raise corrupt("Treelite's loader does not finish on it") from None
        if child.returncode == loader.REFUSED:
            reason = target.read_text("ascii")
            if "category_container" in reason:
                raise UnsupportedModel(
                    "This XGBoost model was fitted on a data frame's categories, which Treelite cannot load. "
                    "Fit it on integer codes, marked as categorical with feature_types."
                )
            raise UnsupportedModel(
                f"Treelite cannot load this model: {reason}. If the file is whole, export it to ONNX with "
                "onnxmltools instead."
            )
        if child.returncode:
            raise corrupt("Treelite's loader fails on it")
        return target.read_bytes()


def _check_xgboost(data: bytes) -> None:
    """Refuse a model with no trees, and one whose library has two answers."""

    def setting(name: bytes, default: int) -> int:
        found = re.search(name + _TO_TEXT + rb"(\d{1,9})", data, re.DOTALL)
        return int(found[1]) if found else default

    if re.search(b"name" + _TO_TEXT + b"gblinear", data, re.DOTALL):
        raise UnsupportedModel(
            "This XGBoost model is linear (gblinear) and has no trees. Retrain it instead."
        )
    n_rounds = setting(b"best_iteration", -1) + 1
    n_groups = 1 if setting(b"size_leaf_vector", 1) > 1 else max(1, setting(b"num_class", 1))
    if 0 < n_rounds * n_groups * setting(b"num_parallel_tree", 1) < setting(b"num_trees", 0):
        raise UnsupportedModel(
            "This XGBoost model stopped early and still holds the later trees, which Booster.predict uses "
            "and the scikit-learn classes skip. Save the ones that you serve: "
            f"booster[:{n_rounds}].save_model(path), or booster[:] for all."
        )


def _check_lightgbm(data: bytes) -> None:
    """Refuse what Treelite would load, and then score differently from LightGBM."""
    if b"\nend of trees" not in data:
        raise corrupt("it is cut short")
    if re.search(rb"^is_linear=1", data, re.MULTILINE):
        raise UnsupportedModel(
            "This LightGBM model has linear leaves, which neither ONNX nor Treelite can express. "
            "Train without linear_tree."
        )
    lines = re.findall(rb"^decision_type=([\d ]*)", data, re.MULTILINE)
    decisions = {int(token[:3]) for token in set(b" ".join(lines).split())}
    if any(decision & 0b1101 == _ZERO_IS_MISSING for decision in decisions):
        raise UnsupportedModel(
            "This LightGBM model treats zero as missing, which neither ONNX nor Treelite can express. "
            "Train without zero_as_missing."
        )
