"""The jobs, one module each. They are exported from `future_onnx`, and the command line is thin over them."""
