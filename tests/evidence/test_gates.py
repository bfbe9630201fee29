from pathlib import Path

import pytest

from future_onnx.errors import BadUsage
from future_onnx.evidence import Gates

VERSION_1 = Path(__file__).parent / "version1" / "gates.toml"


def test_a_version_1_file_still_opens():
    assert Gates.load(VERSION_1) == Gates(0.01, 0.15, 0.05, 0.1, 0.25, 0.3)


def test_flags_override_the_file_even_when_zero():
    gates = Gates.load(VERSION_1, max_drift=0, cutoff=None)
    assert (gates.max_drift, gates.cutoff) == (0, 0.3)


def test_a_file_saved_on_windows_needs_no_version(tmp_path):
    (path := tmp_path / "gates.toml").write_bytes("\ufeff# strict\r\ncutoff = 0.4\r\n".encode())
    assert Gates.load(path) == Gates(cutoff=0.4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version = 2\nnew_gate = 1", "Upgrade"),
        (b"max_utilty_loss = 0.1", "unknown key, 'max_utilty_loss'"),
        (b"[gates]\ncutoff = 0.1", "unknown key, 'gates'"),
        (b"max_changed_decisions = 20", "from 0 to 1"),
        (b"max_drift = '0.1'", "from 0 to 1"),
        (b"max_drift = true", "from 0 to 1"),
        (b"max_membership = nan", "from 0 to 1"),
        (b"cutoff: 0.5", "not TOML"),
        (b"\xff\xfe", "not TOML"),
        (None, "Cannot read"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, content, message):
    path = tmp_path / "gates.toml"
    if content:
        path.write_bytes(content)
    with pytest.raises(BadUsage, match=message):
        Gates.load(path)
