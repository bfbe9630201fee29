"""Ids and cells reach no output, and names from files stay text."""

import csv
import io
import os
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

from tests.cli.running import IDS, contents, run
from tests.zoo import make_rows, train

pytestmark = pytest.mark.usefixtures("workspace")

ID, NUMBER, WORD = "ZQ-MARKED-ID", "7654321", "zqmarkedword"
LOOSE = "--holdout holdout.csv --max-membership 1"


@pytest.fixture
def marked():
    """The samples, with a marked id and a marked number in one forget row."""
    table = pd.read_csv("train.csv", dtype=str)
    first, *ids = Path("forget_ids.txt").read_text().split()
    row = table.customer_id == first
    table.loc[row, ["customer_id", "data_mb"]] = ID, NUMBER
    table.to_csv("train.csv", index=False)
    Path("forget_ids.txt").write_text("\n".join([ID, *ids]))
    for name, column in {"cell": "age", "label": "label"}.items():
        table.assign(**{column: table[column].mask(row, WORD)}).to_csv(f"bad_{name}.csv", index=False)
    Path("ragged.csv").write_text(
        Path("train.csv").read_text() + f"{ID},{NUMBER},1,1,1,1,1,1,{WORD},{WORD}\n"
    )
    Path("unknown.txt").write_text(f"{ID}\n{ID}-2\n")
    Path("nobody.txt").write_text(f"{ID}-2\n")
    Path("one.txt").write_text(f"{ID}\n")
    Path("fleet.toml").write_text(
        'request_id = "T"\nforget_ids = "unknown.txt"\n'
        '[[model]]\npath = "model.onnx"\ndata = "train.csv"\nid_column = "customer_id"'
    )


def assert_unmarked(*outputs):
    for output in outputs:
        text = output if isinstance(output, str) else output.decode("latin-1")
        assert not any(marker.lower() in text.lower() for marker in (ID, NUMBER, WORD))


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (f"forget model.onnx {IDS} {LOOSE} --report r.html", 0),
        (f"forget model.tl {IDS} {LOOSE} --report r.json --json", 0),
        (f"forget model.onnx {IDS} --forget-ids one.txt {LOOSE} --report r.json", 0),
        (f"forget model.onnx {IDS} {LOOSE} --max-changed-decisions 0 --report r.html", 1),
        (f"forget model.onnx {IDS} --data bad_cell.csv --json", 2),
        (f"forget model.onnx {IDS} --data bad_label.csv --json", 2),
        (f"forget model.onnx {IDS} --data ragged.csv --json", 2),
        (f"forget model.onnx {IDS} --forget-ids unknown.txt --json", 2),
        (f"forget model.onnx {IDS} --forget-ids nobody.txt --json", 2),
        (f"forget model.onnx {IDS} --forget-ids {ID} --json", 2),
        (f"forget model.onnx {IDS} --forget-ids {ID} {ID}-2 --json", 2),
        (f"forget model.onnx {IDS} --label customer_id --json", 2),
        ("forget model.onnx --forget one.txt --json", 2),
        ("predict model.onnx bad_cell.csv --id-column customer_id", 2),
        ("predict model.onnx train.csv --id-column customer_id --json", 0),
    ],
)
def test_markers_reach_no_output(marked, capfd, command, status):
    before = contents()
    done = run(command, status)
    written = [data for path, data in contents().items() if path not in before]
    assert_unmarked(done.output, *capfd.readouterr(), *written)


def test_a_crash_is_told_without_its_message(marked, monkeypatch):
    def crash(ensemble, forget, *_, **__):
        raise ValueError(f"cannot use {forget.features.max():.0f}")

    monkeypatch.setattr("future_onnx.jobs.procedure.unlearn", crash)
    done = run(f"forget model.onnx {IDS} --json", 2)
    assert '"internal_error"' in done.stdout
    assert "ValueError" in done.stderr and "test_privacy.py" in done.stderr
    assert_unmarked(done.output)


HOSTILE = ["=1+1", "@SUM(A1)", "a;-2+3", "[bold red]x[/]\x1b[2J\r\n\x9b\u202e", "-1"]


@pytest.fixture
def hostile():
    """A model and a table whose names would mean something to a terminal or a spreadsheet."""
    X, _ = make_rows("binary", 300)
    y = np.array(HOSTILE)[np.argsort(np.argsort(X[:, 0])) * len(HOSTILE) // len(X)]
    onnx.save(onnx.load_from_string(train("forest", X, y)[1]), "hostile.onnx")
    table = pd.DataFrame(X, columns=[f"{HOSTILE[3]}{i}".replace("\r\n", "") for i in range(X.shape[1])])
    table.assign(label=y).to_parquet("all.parquet")
    table.assign(label=y)[:30].to_parquet("some.parquet")


@pytest.mark.parametrize(
    "command",
    ["inspect hostile.onnx", "predict hostile.onnx all.parquet", "forget hostile.onnx --forget some.parquet"],
)
def test_names_cannot_steer_the_terminal(hostile, command):
    printed = run(command, color=True).output
    assert r"[bold red]x[/]\x1b[2J" in printed
    assert not any(code in printed for code in ("\x1b[2J", "\r", "\x9b", "\u202e"))


def test_class_names_are_no_formulas(hostile):
    header, *rows = csv.reader(io.StringIO(run("predict hostile.onnx all.parquet").stdout))
    assert len(rows) == 300
    assert {row[0] for row in rows} >= {"'=1+1", "'@SUM(A1)", "a;'-2+3", "-1"}
    assert "probability_a;'-2+3" in header


@pytest.mark.skipif(os.name == "nt", reason="Windows forbids such names")
def test_a_file_name_cannot_steer_the_terminal():
    assert r"\x1b[2J.onnx" in run("inspect '\x1b[2J.onnx'", 2, color=True).stderr
