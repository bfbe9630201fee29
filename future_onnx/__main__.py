"""`python -m future_onnx` is the `future-onnx` command."""

from future_onnx.cli import main

main()
