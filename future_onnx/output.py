"""Writing results whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from future_onnx.errors import OutputError


def check_output(path: Path, force: bool = False) -> None:
    """Raise OutputError unless a file could be written at `path`. Call it before any work."""
    with _explained(path):
        _check_vacant(path, force)
        with _staging_folder(path):
            pass


def check_distinct(path: Path, *others: object) -> None:
    """Raise OutputError if `path` is among `others`, which not even `--force` may replace."""
    for other in others:
        if isinstance(other, str | os.PathLike) and os.path.realpath(other) == os.path.realpath(path):
            raise OutputError(f"{path} is another file of this same run. Name a new path.")


def write_file(path: Path, data: bytes, force: bool = False) -> None:
    """Write `data` to `path` atomically."""
    with staged(path, force) as draft:
        draft.write_bytes(data)


@contextmanager
def staged(path: Path, force: bool = False) -> Iterator[Path]:
    """Yield a hidden place to build a file or a folder, which becomes `path` only if the block succeeds."""
    with _explained(path), _staging_folder(path) as folder:
        draft = Path(folder, "draft")
        yield draft
        for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
            # Some file systems only report a full disk here, and a power cut must not leave an empty model.
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        _check_vacant(path, force)
        if path.exists():  # A private file stays private.
            shutil.copymode(path, draft)
        draft.replace(path)


def _check_vacant(path: Path, force: bool) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise OutputError(f"{path} is a folder, a link or a device, and is never replaced. Name a new path.")
    if path.exists() and not force:
        raise OutputError(f"{path} exists. Name a new path, or pass --force to replace it.")


def _staging_folder(path: Path) -> TemporaryDirectory[str]:
    # Beside the destination, since a rename is atomic only within one file system.
    return TemporaryDirectory(prefix=".future-onnx-", dir=path.parent)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}. Nothing was changed.") from None
