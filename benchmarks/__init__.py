"""Measures forgetting and speed against real retraining. Run `python -m benchmarks --help` in a checkout."""
