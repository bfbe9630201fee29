"""Forget customers by id from Python, and keep the evidence. Writes to the current folder."""

from pathlib import Path

import future_onnx

SAMPLES = Path(__file__).resolve().parent.parent

result = future_onnx.forget(
    SAMPLES / "model.onnx",
    data=SAMPLES / "train.csv",
    id_column="customer_id",
    forget_ids=SAMPLES / "forget_ids.txt",
    holdout=SAMPLES / "holdout.csv",
    request_id="ticket-1042",
)
print(f"{result.edits.thresholds_moved} thresholds moved, {result.edits.leaves_changed} leaves changed")
print(f"{result.evidence.verdict}: {result.evidence.summary}")

result.save("churn.unlearned.onnx")  # raises GateFailed if the evidence does not allow it
Path("churn.unlearned.html").write_text(result.report(written=True).to_html(), encoding="utf-8")
