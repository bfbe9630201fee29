"""Replace a registered MLflow model with one that has forgotten some rows.

Needs mlflow and pandas. Makes a SQLite registry in the current folder.
"""

import os
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import mlflow
import onnx
import pandas as pd

import future_onnx

SAMPLES = Path(__file__).resolve().parent.parent
mlflow.set_tracking_uri("sqlite:///registry.db")

# What training once did. As usual, the input example is a real customer's row.
example = pd.read_csv(SAMPLES / "forget.csv", nrows=1).drop(columns="label").to_numpy("float32")
model = onnx.load(SAMPLES / "model.onnx")
mlflow.onnx.log_model(
    model,
    name="churn",
    registered_model_name="churn",
    input_example=example,
    pip_requirements=["onnxruntime"],
)

# The request: download, forget, register.
folder = mlflow.artifacts.download_artifacts("models:/churn/1", dst_path="churn")
result = future_onnx.forget(folder, SAMPLES / "forget.csv", SAMPLES / "retain.csv", request_id="ticket-1042")
print(*result.notices, sep="\n")
with mlflow.start_run() as run:
    mlflow.log_artifacts(result.save(), "model")
    mlflow.log_dict(result.report(written=True).document, "erasure.json")
version = mlflow.MlflowClient().create_model_version(
    "churn", f"{run.info.artifact_uri}/model", run.info.run_id
)

# Version 1 still holds the rows. Delete it and its files once the new one is served.
served = mlflow.pyfunc.load_model(f"models:/churn/{version.version}")
print(f"version {version.version} predicts", served.predict(example))
