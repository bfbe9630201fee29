"""Two ways to run the command, and a folder to run it in."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from future_onnx.cli import program

ROWS = "--forget forget.csv --retain retain.csv"
IDS = "--data train.csv --id-column customer_id --forget-ids forget_ids.txt"


@pytest.fixture
def workspace(samples, tmp_path, monkeypatch):
    """The current folder, holding a copy of the samples."""
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.unlearned*"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(command, status=0, **options):
    """Run in this process, which is quick."""
    done = CliRunner().invoke(program, command, catch_exceptions=False, **options)
    assert done.exit_code == status, done.output
    return done


def run_json(command, status=0):
    return json.loads(run(f"{command} --json", status).stdout)


def error_code(command):
    return run_json(command, status=2)["error"]["code"]


def spawn(command, before="", **options):
    """Run in a process of its own, after the Python statements in `before`."""
    script = f"{before}\nfrom future_onnx.cli import main\nmain()"
    options = {"capture_output": True, "text": True, "timeout": 300} | options
    return subprocess.run([sys.executable, "-c", script, *command.split()], **options)


def contents(folder="."):
    """Every file and folder, hidden ones too, with the files' bytes."""
    return {
        path.relative_to(folder): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")
    }
