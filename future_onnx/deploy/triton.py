"""Triton model folders: `config.pbtxt` beside numbered versions, for the onnxruntime and FIL backends."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from converters.errors import BadModel
from converters.model import Model
from future_onnx.deploy.deployment import Deployment, member
from future_onnx.output import restrict, staged

# The native files are listed so that reading them can say how to convert them.
_DEFAULT_NAMES = ("model.onnx", "checkpoint.tl", "xgboost.json", "xgboost.ubj", "xgboost.model", "model.txt")
_FILE_NAME = re.compile(r"""^[^#\n]*?\bdefault_model_filename\s*:\s*["']([^"'\n]+)""", re.MULTILINE)
_PINNED = re.compile(r"^[^#\n]*?\bspecific\s*[:{]", re.MULTILINE)


def versions_in(folder: Path) -> list[int]:
    """Return the version numbers, ascending. Like Triton, pass over names with a leading zero."""
    names = (entry.name for entry in folder.iterdir() if entry.is_dir())
    return sorted(int(name) for name in names if re.fullmatch("0|[1-9][0-9]*", name))


@dataclass(frozen=True)
class TritonFolder(Deployment):
    """`root` is the highest version, and its successor is the next number."""

    versioned = True

    @classmethod
    def at(cls, folder: Path) -> Self:
        version = folder / str(versions_in(folder)[-1])
        config_file = folder / "config.pbtxt"
        config = config_file.read_text("utf-8", "replace") if config_file.is_file() else ""
        names = _FILE_NAME.findall(config) or _DEFAULT_NAMES
        found = [path for name in names if (path := member(version, name, config_file)).exists()]
        if len(found) != 1:
            raise BadModel(
                f"{version} must hold exactly one of {', '.join(names)}. "
                "Set default_model_filename in config.pbtxt, or name the model file itself."
            )
        # A model with external data is a folder under the file's name.
        model_file = found[0] / "model.onnx" if found[0].is_dir() else found[0]
        notices = ["Check that Triton serves the new version, then delete the older ones."]
        if _PINNED.search(config):
            notices.append("The version_policy in config.pbtxt names specific versions. Add the new one.")
        return cls(version, model_file, notices=tuple(notices))

    @property
    def guards(self) -> list[Path]:
        return [self.root.parent, *super().guards]

    def default_output(self) -> Path:
        return self.root.with_name(str(int(self.root.name) + 1))

    def write(self, output: Path, model: Model, force: bool) -> None:
        # Nothing else is carried over: caches and external data beside the model were made from the old one.
        with staged(output, limits=self.access) as draft:
            file = self.model_file_in(draft)
            file.parent.mkdir(parents=True)
            file.write_bytes(model.data)
            for path in draft.rglob("*"):
                restrict(path, self.access)
