"""One request over many models, on local processes and on a Dask cluster."""

import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import future_onnx
from future_onnx.deploy import executors
from tests.cli.running import IDS, contents, error_code, run, run_json

pytestmark = pytest.mark.usefixtures("workspace")

TOP = 'request_id = "T-1"\nforget_ids = "forget_ids.txt"\ndata = "train.csv"\nid_column = "customer_id"\n'


def write_manifest(*models):
    Path("fleet.toml").write_text(TOP + "".join(f"[[model]]\n{model}\n" for model in models))


def statuses(result):
    return [model["status"] for model in result["models"]]


@pytest.fixture
def on_threads(monkeypatch):
    """Spare the tests that are not about processes the time to start them."""
    monkeypatch.setattr("future_onnx.jobs.fleet.LocalProcesses", ThreadPoolExecutor)


@pytest.fixture
def mixed_fleet():
    table = pd.read_csv("train.csv", dtype=str)
    table.assign(customer_id="other-" + table.customer_id).to_csv("others.csv", index=False)
    table.rename(columns={"customer_id": "account", "label": "left"}).to_csv("accounts.csv", index=False)
    write_manifest(
        'path = "holdout.csv"',
        'path = "model.onnx"\nreport = "forest.json"',
        'path = "model.tl"\ndata = "accounts.csv"\nid_column = "account"\nlabel = "left"',
        'name = "elsewhere"\npath = "model.onnx"\ndata = "others.csv"\noutput = "elsewhere.onnx"',
        'name = "fragile"\npath = "model.onnx"\nmax_drift = 1e-6\noutput = "fragile.onnx"',
    )


def test_each_model_has_an_outcome_and_a_rerun_changes_nothing(mixed_fleet):
    before = contents()
    result = run_json("fleet fleet.toml --workers 1", 2)
    assert statuses(result) == ["error", "edited", "edited", "not_in_model", "gate_failed"]
    assert result["models"][0]["code"] == "bad_model"
    after = contents()
    written = {path.name for path in after.keys() - before.keys()}
    assert written == {"model.unlearned.onnx", "model.unlearned.tl", "forest.json"}

    summary = run("fleet fleet.toml --workers 1", 2).stdout
    assert "Request T-1: 1 error, 2 already applied, 1 not in model, 1 gate failed." in summary
    assert contents() == after
    run(f"forget model.tl {IDS} --request-id T-1 -o alone.tl")
    assert Path("alone.tl").read_bytes() == after[Path("model.unlearned.tl")]


def test_an_id_that_no_table_has_stops_the_request_before_any_edit(on_threads):
    Path("typo.txt").write_text(Path("forget_ids.txt").read_text() + "ZQ-MARKED\n")
    before = contents()
    done = run("fleet recipes/fleet.toml --forget-ids typo.txt", 2)
    assert "1 of the 241 ids" in done.stderr and "ZQ" not in done.output
    assert run_json("fleet recipes/fleet.toml --dry-run")["counts"] == {"edited": 2}
    assert contents() == before
    assert run_json("fleet recipes/fleet.toml --forget-ids typo.txt --allow-unmatched")["counts"] == {
        "edited": 2
    }


def test_an_id_need_only_be_in_one_table(on_threads, mixed_fleet):
    Path("forget_ids.txt").write_text(Path("forget_ids.txt").read_text() + "other-0212607\n")
    write_manifest('path = "model.onnx"', 'path = "model.tl"\ndata = "others.csv"')
    assert [model.rows for model in future_onnx.fleet("fleet.toml").models] == [240, 1]


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([], "lists no models"),
        (["path = "], "not TOML"),
        (['name = "a"'], "has no path"),
        (["path = 3"], "as text"),
        (['path = "model.tl"\nlable = "y"'], "Did you mean label"),
        (['path = "model.tl"\nstrict = "false"'], "true or false"),
        (['path = "model.tl"\nrequest_id = "T-2"'], "shares one"),
        (['path = "model.tl"'] * 2, "twice"),
        (['path = "model.tl"\noutput = "x"', 'path = "model.onnx"\noutput = "./x"'], "same place"),
    ],
)
def test_a_faulty_manifest_is_refused_whole(models, message):
    write_manifest(*models)
    assert message in run("fleet fleet.toml", 2).stderr


def test_a_local_worker_that_dies_takes_only_its_own_task():
    with executors.LocalProcesses(2) as executor:
        slow, fatal, queued = (executor.submit(*task) for task in [(time.sleep, 1), (os._exit, 9), (abs, -3)])
        assert isinstance(fatal.exception(), BrokenExecutor)
        assert (slow.result(), queued.result()) == (None, 3)


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr(executors, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert error_code(f"fleet recipes/fleet.toml --scheduler {address}") == "cluster_error"


# Whichever worker first finishes a draft is killed before it can rename it.
KILLED_ONCE = """
import os, signal
def die_once(descriptor, fsync=os.fsync):
    try:
        os.mkdir({marker!r})
    except FileExistsError:
        return fsync(descriptor)
    os.kill(os.getpid(), signal.SIGKILL)
os.fsync = die_once
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_dask_cluster_finishes_though_a_worker_is_killed(workspace, tmp_path_factory):
    from distributed import Client, LocalCluster

    names = [f"copy{i}.onnx" for i in range(4)]
    for name in names:
        shutil.copy("model.onnx", name)
    write_manifest(*(f'path = "{name}"' for name in names))
    elsewhere = tmp_path_factory.mktemp("workers")
    (elsewhere / "die_once.py").write_text(KILLED_ONCE.format(marker=str(elsewhere / "killed")))
    worker = [sys.executable, "-m", "distributed.cli.dask_worker", "--no-nanny", "--no-dashboard"]
    worker += ["--host", "127.0.0.1", "--nthreads", "1", "--preload", "die_once.py"]

    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        command = f"fleet fleet.toml --scheduler {cluster.scheduler_address}"
        assert "no workers" in run(command, 2).stderr
        workers = [subprocess.Popen([*worker, cluster.scheduler_address], cwd=elsewhere) for _ in range(2)]
        try:
            with Client(cluster, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
            assert statuses(run_json(command)) == ["edited"] * 4
            assert {process.poll() for process in workers} == {None, -9}
        finally:
            for process in workers:
                process.kill()
                process.wait()

    run(f"forget model.onnx {IDS} --request-id T-1 -o alone.onnx")
    assert {path.read_bytes() for path in workspace.glob("copy*.unlearned.onnx")} == {
        Path("alone.onnx").read_bytes()
    }
