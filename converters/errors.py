"""The error family. Messages name the cause and the remedy, and never quote a cell or an id."""


class FutureOnnxError(Exception):
    """A job could not run. `code` is stable, for scripts that read `--json`."""

    code = "error"


class BadModel(FutureOnnxError):
    """The file is unreadable, corrupt or past a size limit."""

    code = "bad_model"


class UnsupportedModel(FutureOnnxError):
    """The file is sound, but holds something that we would have to guess at."""

    code = "unsupported_model"


class RuntimeMismatch(FutureOnnxError):
    """Our scores differ from those of the file's own runtime."""

    code = "runtime_mismatch"
