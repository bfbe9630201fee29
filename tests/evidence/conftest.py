import pytest
from click.testing import CliRunner

from future_onnx.cli import program


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(program, list(map(str, arguments)))


@pytest.fixture
def tables(samples):
    """The flags that give the sample forget, retained and holdout rows."""
    return [f"--{name}={samples / name}.csv" for name in ("forget", "retain", "holdout")]
