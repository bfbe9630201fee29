"""Checks that bound rows are the kind of rows that the model was trained on."""
