"""A result has no more readers than the model it came from."""

import os
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import future_onnx
from future_onnx.output import access_to, staged, write_file
from tests.cli.running import run

pytestmark = pytest.mark.usefixtures("workspace")

FORGET = "--forget forget.csv"
ACL = "system.posix_acl_access"


@pytest.fixture(autouse=True)
def usual_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.fixture
def other_group():
    groups = {os.getegid() + 1} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    return groups.pop() if groups else pytest.skip("needs a second group")


def mode(path):
    return Path(path).stat().st_mode & 0o777


def place(path, bits):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(shutil.copyfile("model.tl", path)).chmod(bits)


def succeed(source, output="new", force=False):
    write_file(Path(output), b"new", force, access_to(Path(source)))
    return Path(output).stat().st_gid, mode(output)


@pytest.mark.parametrize("bits", [0o600, 0o640, 0o644])
@pytest.mark.parametrize("command", [f"forget private {FORGET}", "convert private --to onnx"])
def test_a_file_is_as_private_as_its_source(command, bits):
    place("private", bits)
    run(f"{command} -o new")
    assert mode("new") == bits


def test_a_fleet_keeps_a_model_private(monkeypatch):
    monkeypatch.setattr("future_onnx.jobs.fleet.LocalProcesses", ThreadPoolExecutor)
    Path("model.tl").chmod(0o600)
    Path("fleet.toml").write_text(
        '[[model]]\npath = "model.tl"\ndata = "train.csv"\nid_column = "customer_id"\n'
    )
    run("fleet fleet.toml --forget-ids forget_ids.txt --request-id T-1")
    assert mode("model.unlearned.tl") == 0o600


def test_save_remembers_the_mode_of_an_original_that_is_gone():
    place("private", 0o600)
    results = future_onnx.forget("private", "forget.csv"), future_onnx.convert("private", "onnx")
    Path("private").unlink()
    assert [mode(result.save(f"new{i}")) for i, result in enumerate(results)] == [0o600] * 2


@pytest.mark.parametrize(
    ("source", "replaced", "expected"), [(0o600, 0o644, 0o600), (0o644, 0o640, 0o640), (0o664, 0o664, 0o664)]
)
def test_a_replaced_file_takes_the_stricter_mode(source, replaced, expected):
    place("source", source)
    place("new", replaced)
    assert succeed("source", force=True)[1] == expected


def test_a_draft_is_out_of_reach_until_it_has_its_mode():
    with staged(Path("new")) as draft:
        draft.write_bytes(b"new")
        assert mode(draft.parent) == 0o700


def test_the_group_follows_or_else_loses_its_rights(other_group, monkeypatch):
    place("source", 0o640)
    os.chown("source", -1, other_group)
    assert succeed("source") == (other_group, 0o640)
    place("ours", 0o640)
    assert succeed("source", "ours", force=True)[1] == 0o600

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    assert succeed("source", "refused") == (os.getegid(), 0o600)


def test_an_acl_is_neither_lost_nor_gained():
    # The owner and one named user may read. The group may not, though the mode shows 640.
    entries = (0x01, 6, -1), (0x02, 4, 4321), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    place("source", 0o640)
    place("team/plain", 0o640)
    try:
        os.setxattr("source", ACL, acl)
        os.setxattr("team", "system.posix_acl_default", acl)
    except (AttributeError, OSError):
        pytest.skip("needs POSIX ACLs")
    succeed("source")
    assert os.getxattr("new", ACL) == acl
    succeed("team/plain", "team/new")
    assert ACL not in os.listxattr("team/new")


def test_each_part_of_an_mlflow_folder_is_as_private_as_it_was():
    place("churn/data/model.onnx", 0o640)
    Path("churn/MLmodel").write_text("flavors: {onnx: {data: data/model.onnx}}")
    Path("churn/requirements.txt").write_text("onnxruntime")
    modes = {".": 0o750, "data": 0o750, "data/model.onnx": 0o640, "MLmodel": 0o644, "requirements.txt": 0o600}
    for name, bits in modes.items():
        Path("churn", name).chmod(bits)
    run(f"forget churn {FORGET} -o new")
    assert {name: mode(f"new/{name}") for name in modes} == modes


@pytest.mark.parametrize("private", ["churn", "churn/1", "churn/1/checkpoint.tl"])
def test_whatever_guarded_a_triton_model_guards_its_successor(private):
    place("churn/1/checkpoint.tl", 0o644)
    Path(private).chmod(mode(private) & 0o700)
    run(f"forget churn {FORGET} -o new")
    run("convert churn -o new.onnx")
    assert [mode(path) for path in ("new", "new/checkpoint.tl", "new.onnx")] == [0o700, 0o600, 0o600]
