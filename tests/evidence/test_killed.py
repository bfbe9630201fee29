"""SIGKILL before each file operation in turn, and in the middle of a write."""

import json
import os
import resource
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import future_onnx

OUTPUTS = ("model.unlearned.tl", "report.json")


def test_a_killed_run_leaves_the_input_whole_and_each_output_absent_or_complete(tmp_path, samples):
    # A process of its own, since forking one that has started threads is unsafe.
    subprocess.run(
        [sys.executable, "-m", "tests.evidence.test_killed", tmp_path, samples],
        check=True,
        cwd=samples.parent,
    )
    *killed, finished = sorted(tmp_path.iterdir())
    states = set()
    for folder in killed:
        assert (folder / "model.tl").read_bytes() == (samples / "model.tl").read_bytes()
        assert {path.name for path in folder.glob("[!.]*")} <= {"model.tl", *OUTPUTS}
        model, report = (folder / name for name in OUTPUTS)
        assert not model.exists() or model.read_bytes() == (finished / model.name).read_bytes()
        assert not report.exists() or json.loads(report.read_text())["model_written"]
        states.add((model.exists(), report.exists()))
        if model.exists():
            future_onnx.forget_and_publish(folder / "model.tl", forget=samples / "forget.csv", report=report)
            assert json.loads(report.read_text())["model_written"]
    assert states == {(False, False), (True, False)}  # Naming the report is the last operation.
    assert (finished / "report.json").exists()


def forget_and_die(folder, samples, n_operations):
    """Die at the given file operation in `folder`, or for 0 when part of the model is on disk."""
    from future_onnx.cli import main

    seen = count(1)

    def watch(event, arguments):
        is_ours = event in ("open", "os.mkdir", "os.rename", "os.rmdir") and str(folder) in str(arguments[0])
        if is_ours and next(seen) == n_operations:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    if not n_operations:
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, ((samples / "model.tl").stat().st_size // 2,) * 2)
    sys.argv[1:] = [
        "forget",
        f"{folder}/model.tl",
        f"--forget={samples}/forget.csv",
        f"--report={folder}/report.json",
    ]
    with Path(os.devnull).open("w") as sys.stdout:
        main()


def kill_at_every_point(root, samples):
    for module in ("future_onnx.jobs.publish", "polars", "treelite"):  # once, rather than in each child
        __import__(module)
    for n_operations in count():
        (folder := root / f"{n_operations:03}").mkdir()
        (folder / "model.tl").write_bytes((samples / "model.tl").read_bytes())
        if not (child := os.fork()):
            forget_and_die(folder, samples, n_operations)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if n_operations and status == 0:
            return
        assert status == -(signal.SIGKILL if n_operations else signal.SIGXFSZ)


if __name__ == "__main__":
    kill_at_every_point(*map(Path, sys.argv[1:]))
