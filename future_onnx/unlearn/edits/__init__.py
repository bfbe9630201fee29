"""Changes to trees that are kept: their thresholds, branches and leaves."""
