"""What wrote a file and for which ONNX, to name one that is too old or too new for the runtime."""

import re

from future_onnx.errors import UnsupportedModel
from future_onnx_converters.onnx.schema import Message

_FIRST_IR = 3  # with operator sets and typed attributes
_FIRST_OPSET = 7  # of those that onnxruntime has all the operators of


def describe(model: Message) -> str:
    opsets = [f"{opset.domain or 'ai.onnx'} {opset.version}" for opset in model.opset_import[:4]]
    producer = f"{model.producer_name!s:.40} {model.producer_version!s:.20}".strip()
    writer = f", written by {producer!r}" if producer else ""
    return (
        f"IR version {model.ir_version}, {' and '.join(dict.fromkeys(opsets)) or 'no operator set'}{writer}"
    )


def check_not_old(model: Message) -> None:
    """Call this when a file cannot be read, since many old ones can."""
    is_early = any(o.domain in ("", "ai.onnx") and o.version < _FIRST_OPSET for o in model.opset_import)
    if is_early or model.ir_version < _FIRST_IR:
        raise UnsupportedModel(
            f"This is an old ONNX file ({describe(model)}), which onnxruntime no longer runs. Export the "
            f"model again for opset {_FIRST_OPSET} or later."
        ) from None


def is_recent_skl2onnx(model: Message) -> bool:
    """From 1.21 it writes HistGradientBoosting's log link, and every tree's side for missing values."""
    numbers = re.findall(r"\d{1,9}", str(model.producer_version))[:2]
    return model.producer_name == "skl2onnx" and tuple(map(int, numbers)) >= (1, 21)
