"""The paper's engine: gradient steps on thresholds. This is the only part of unlearning that needs torch."""
