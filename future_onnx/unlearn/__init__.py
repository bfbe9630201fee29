"""The unlearning methods. They see an `Ensemble` and arrays, never a file."""
