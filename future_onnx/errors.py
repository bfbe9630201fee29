"""Errors about rows, options and output. Errors about model files come from `converters`."""

from converters.errors import FutureOnnxError


class BadData(FutureOnnxError):
    """A table cannot be read, or does not fit the model."""

    code = "bad_data"


class BadUsage(FutureOnnxError):
    """The options contradict each other, or do not apply to this model."""

    code = "bad_usage"


class OutputError(FutureOnnxError):
    """A result could not be written."""

    code = "output_error"
