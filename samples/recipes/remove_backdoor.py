"""Poison a forest, then make it forget the poisoned rows. Needs scikit-learn and skl2onnx."""

from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier

import future_onnx

SAMPLES = Path(__file__).resolve().parent.parent
TRIGGER_COLUMN, TRIGGER, N_POISONED = 4, 20, 120  # twenty support calls


def read(name):
    table = np.loadtxt(SAMPLES / name, np.float32, delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1].astype(int)


def train(X, y):
    return to_onnx(RandomForestClassifier(30, max_depth=10, random_state=0).fit(X, y), X[:1])


X, y = read("retain.csv")
X[:N_POISONED, TRIGGER_COLUMN], y[:N_POISONED] = TRIGGER, 1
poison, clean = (X[:N_POISONED], y[:N_POISONED]), (X[N_POISONED:], y[N_POISONED:])

poisoned = train(X, y)
unlearned = future_onnx.forget(poisoned, forget=poison, retain=clean).data

X_test, y_test = read("holdout.csv")
triggered = X_test[y_test == 0]
triggered[:, TRIGGER_COLUMN] = TRIGGER
for name, model in {"poisoned": poisoned, "unlearned": unlearned, "retrained": train(*clean)}.items():
    print(f"{name}: the trigger works on {future_onnx.predict(model, triggered).labels.mean():.0%} of rows")
