"""Small requests on the samples."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import future_onnx

KEY = "5f0c1e7ab94d2386c0de41f7a2b8935e6d17c4a0"


def people(start, count=1):
    return Path("forget_ids.txt").read_text().split()[start : start + count]


def ask(ticket, ids, model="model.tl"):
    """Return the command for a request. Without a ticket if that is None."""
    Path(name := f"ids-{len(list(Path().glob('ids-*')))}.txt").write_text("".join(f"{i}\n" for i in ids))
    named = f"--request-id {ticket}" if ticket else ""
    return f"forget {model} --data train.csv --id-column customer_id --forget-ids {name} {named}"


def tickets_in(model):
    return [entry.id for entry in future_onnx.inspect(model).history.requests]


def purge(ids):
    lines = Path("train.csv").read_text().splitlines(keepends=True)
    Path("train.csv").write_text("".join(line for line in lines if line.split(",")[0] not in ids))


def fleet(ticket, ids, *models):
    Path("ids.txt").write_text("".join(f"{i}\n" for i in ids))
    top = 'forget_ids = "ids.txt"\ndata = "train.csv"\nid_column = "customer_id"\n'
    Path("fleet.toml").write_text(top + "".join(f"[[model]]\n{model}\n" for model in models))
    return f"fleet fleet.toml --workers 1 --request-id {ticket}"


def lay_out(kind):
    """Return a model in this layout."""
    if kind == "triton":
        Path("churn/1").mkdir(parents=True)
        Path("churn/1/checkpoint.tl").write_bytes(Path("model.tl").read_bytes())
    elif kind == "mlflow":
        Path("churn").mkdir()
        Path("churn/MLmodel").write_text("flavors:\n  onnx:\n    data: model.onnx\n")
        Path("churn/model.onnx").write_bytes(Path("model.onnx").read_bytes())
    return "model.tl" if kind == "file" else "churn"


@pytest.fixture
def on_threads(monkeypatch):
    monkeypatch.setattr("future_onnx.jobs.fleet.LocalProcesses", ThreadPoolExecutor)


@pytest.fixture
def stop_after_the_model(monkeypatch):
    """Interrupt the next run between its model and its records."""
    save = future_onnx.ForgetResult.save

    def save_and_stop(*args, **keywords):
        monkeypatch.setattr(future_onnx.ForgetResult, "save", save)
        save(*args, **keywords)
        raise KeyboardInterrupt

    monkeypatch.setattr(future_onnx.ForgetResult, "save", save_and_stop)
