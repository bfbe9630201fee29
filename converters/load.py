"""Tell model files apart by content, and hand each to its reader.

Readers are imported on demand, so that a run pays only for the library that its file needs.
"""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from converters.errors import BadModel, UnsupportedModel

if TYPE_CHECKING:
    import onnx
    import treelite

    from converters.model import Model

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | treelite.Model | Model"
Format = Literal["onnx", "treelite", "xgboost-json", "xgboost-ubj", "lightgbm"]

MAX_FILE_BYTES = 4 << 30
_HEAD_BYTES = 4096
_EXPORT = "Export the model to ONNX or to a Treelite checkpoint"

_SIGNATURES: dict[Format, bytes] = {
    "treelite": rb"[\x01-\x07]\0\0\0.\0\0\0.\0\0\0",  # no magic number, but three int32 of a version
    "onnx": rb"\x08",  # the tag of ir_version, which protobuf writes first
    "xgboost-json": rb'\s*\{.*"learner"\s*:',
    "xgboost-ubj": rb"\{[LlIUi].*\x07learner",
    "lightgbm": rb"tree\r?\nversion=",
}
# gzip, bzip2, xz, lzma, zstd, lz4, zlib and zip
_COMPRESSED = rb"\x1f\x8b|BZh\d|\xfd7zXZ|]\0\0|\x28\xb5\x2f\xfd|\x04\x22M\x18|x[\x01\x5e\x9c\xda]|PK\x03\x04"
_REFUSALS = {
    rb"....ORTM": "This is an .ort file, which cannot be edited. Use the .onnx file that it was made from, "
    "then convert the result to .ort again.",
    rb"\x80[\x02-\x05]|c[\w.]+\n\w+\n": "This is a pickle or joblib file, which is never loaded because it "
    f"can run code. {_EXPORT}.",
    _COMPRESSED: "This is a compressed file or an archive. Unpack it if it holds an ONNX or Treelite model. "
    "If it is a pickle or joblib file, which is never loaded, export the model to one of those formats.",
    rb"CBM1": 'This is a native CatBoost model. Export it with save_model(path, format="onnx").',
    rb"binf": "This is an XGBoost model in the old binary format. Save it as JSON with XGBoost, then run "
    "`future-onnx convert`.",
    rb"version https://git-lfs": "This is a Git LFS pointer, not the model. Run `git lfs pull`.",
}


def load(source: ModelSource) -> Model:
    """Read an ONNX model or a Treelite checkpoint. The caller's object is never changed."""
    from converters.model import Model

    if isinstance(source, Model):
        return source
    if _is_instance(source, "onnx", "ModelProto"):
        return _read_onnx(source, None)
    if _is_instance(source, "treelite", "Model"):
        return _read_treelite(source)
    data, folder = read_bytes(source)
    found = identify(data)
    if found == "onnx":
        return _read_onnx(data, folder)
    if found == "treelite":
        return _read_treelite(data)
    raise UnsupportedModel(
        f"This is a native {'LightGBM' if found == 'lightgbm' else 'XGBoost'} model. Make it an ONNX or "
        "Treelite file first: future-onnx convert MODEL -o model.onnx"
    )


def read_bytes(source: object) -> tuple[bytes, Path | None]:
    """Return the contents of a path or a buffer, and the folder that external data would lie in."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), None
    if not isinstance(source, str | os.PathLike):
        raise UnsupportedModel(f"A {type(source).__name__} object is not a model file. {_EXPORT}.")
    path = Path(source)
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise BadModel(f"{path} is not a regular file. Name the .onnx or .tl file itself.")
        if size > MAX_FILE_BYTES:
            raise BadModel(f"{path} has {size:,} bytes, and the limit for a model is {MAX_FILE_BYTES:,}.")
        with path.open("rb") as file:
            identify(file.read(_HEAD_BYTES))  # Refuse a huge file of another kind without reading it.
        return path.read_bytes(), path.parent
    except OSError as error:
        raise BadModel(f"Cannot read the model {path}: {error.strerror}.") from error


def identify(data: bytes) -> Format:
    """Name the format of a file from its first bytes, or refuse it with the remedy."""
    head = data[:_HEAD_BYTES]
    if not head:
        raise BadModel("The model file is empty. Copy or export it again.")
    for signature, refusal in _REFUSALS.items():
        if re.match(signature, head, re.DOTALL):
            raise UnsupportedModel(refusal)
    for name, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return name
    raise BadModel(
        "This is neither an ONNX model nor a Treelite checkpoint. Check that the right file was given as "
        "the model."
    )


def _is_instance(source: object, module: str, name: str) -> bool:
    """An object of a library's class exists only if the caller has imported that library."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], name, ()))


def _read_onnx(source: Any, folder: Path | None) -> Model:
    from converters.onnx import read

    return read(source, folder)


def _read_treelite(source: Any) -> Model:
    from converters.treelite import read

    return read(source)
