"""Model files to `Ensemble` and back. Knows nothing of torch or of unlearning."""
