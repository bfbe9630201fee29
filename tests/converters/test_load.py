"""Formats are told apart by content, and each kind of wrong file has its own remedy."""

import gzip
import io
import json
import pickle
import subprocess
import sys
import zipfile

import joblib
import onnx
import onnxruntime
import pytest
import treelite

from future_onnx import load
from future_onnx.errors import BadModel, UnsupportedModel
from future_onnx_converters.load import MAX_FILE_BYTES
from tests.zoo import specimen

ONNX, TREELITE = "forest-binary.onnx", "forest-binary.tl"


@pytest.mark.parametrize(("name", "misleading"), [(ONNX, "model.tl"), (TREELITE, "model.onnx")])
def test_content_decides_and_not_the_name(name, misleading, tmp_path):
    s, path = specimen(name), tmp_path / misleading
    path.write_bytes(s.data)
    for source in (path, str(path), s.data, bytearray(s.data)):
        model = load(source)
        assert (model.format, model.data) == (s.format, s.data)
    assert load(model) is model


def test_objects_are_read_and_left_as_they_were():
    proto = onnx.load_from_string(specimen(ONNX).data)
    checkpoint = treelite.Model.deserialize_bytes(specimen(TREELITE).data)
    for source in (proto, checkpoint):
        model = load(source)
        assert load(model.patch(model.ensembles, "history")).history == "history"
    assert proto.SerializeToString() == specimen(ONNX).data
    assert checkpoint.serialize_bytes() == specimen(TREELITE).data


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickles_are_never_loaded(protocol):
    with pytest.raises(UnsupportedModel, match=r"pickle.*never loaded"):
        load(pickle.dumps(Bomb(), protocol))


@pytest.mark.parametrize("compress", [0, 1, 3, 9, ("gzip", 3), ("bz2", 3), ("xz", 3), ("lzma", 3)])
def test_joblib_files_are_never_loaded(compress):
    joblib.dump(Bomb(), buffer := io.BytesIO(), compress=compress)
    with pytest.raises(UnsupportedModel, match=r"joblib.*never loaded"):
        load(buffer.getvalue())


def archive(*entries):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        for entry in entries:
            zipped.writestr(entry, "secret")
    return buffer.getvalue()


def test_what_the_libraries_write_besides_models_is_named(tmp_path):
    xgboost, lightgbm = (
        specimen("xgboost-binary.tl").fitted.get_booster(),
        specimen("lightgbm-binary.tl").fitted,
    )
    catboost, path = specimen("catboost-binary.onnx").fitted, tmp_path / "model.json"
    for write, kind in [
        (lambda: catboost.save_model(str(path)), r"CatBoost model \(.cbm\).*onnx"),
        (lambda: catboost.save_model(str(path), format="json"), "CatBoost's JSON"),
        (lambda: catboost.save_model(str(path), format="pmml"), "PMML"),
        (lambda: xgboost.dump_model(path), "dump of XGBoost"),
        (lambda: xgboost.dump_model(path, dump_format="json"), "dump of XGBoost"),
        (lambda: path.write_text(xgboost.save_config()), "XGBoost's configuration"),
        (lambda: path.write_bytes(xgboost.__getstate__()["handle"]), "snapshot"),
        (lambda: path.write_text(json.dumps(lightgbm.booster_.dump_model())), "LightGBM's JSON dump"),
        (lambda: path.write_text(lightgbm.booster_.model_to_string(), "utf-16"), "UTF-16"),
        (lambda: onnx.save(onnx.load_from_string(specimen(ONNX).data), path), "ONNX model as text"),
        (lambda: path.write_text(str(onnx.load_from_string(specimen(ONNX).data))), "ONNX model as text"),
        (lambda: specimen(ONNX).table().to_parquet(path), "Parquet"),
        (
            lambda: path.write_text(treelite.Model.deserialize_bytes(specimen(TREELITE).data).dump_as_json()),
            "Treelite's JSON dump",
        ),
    ]:
        write()
        with pytest.raises(UnsupportedModel, match=kind):
            load(path)


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (archive("TrainingInfo\\Version.txt", "TransformerChain/Model.key"), "ML.NET"),
        (archive("model.ini", "trees/t00_000.bin"), "H2O MOJO"),
        (archive("bundle.json"), "MLeap"),
        (archive("model/data.pkl"), "PyTorch"),
        (archive("[Content_Types].xml"), "workbook"),
        (archive("model.onnx"), "Unpack"),
        (b"binf" + bytes(200), "XGBoost model in the old binary"),
        (b"\0\0\0?" + bytes(132) + b"\n" + bytes(7) + b"reg:linear\6" + bytes(7) + b"gbtree", "old binary"),
        (b"RDX3\nX\n", "R object"),
        (b"\xac\xed\0\5sr", "Java"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_systems_files_are_named(data, kind):
    with pytest.raises(UnsupportedModel, match=kind):
        load(data)


def test_ort_files_point_to_their_source(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    onnxruntime.InferenceSession(specimen(ONNX).data, options)
    with pytest.raises(UnsupportedModel, match=r"\.ort file.*\.onnx file"):
        load(tmp_path / "model.ort")


def test_other_things_that_are_not_models(tmp_path):
    for source, error, cause in [
        (b"", BadModel, "empty"),
        (b"name,label\nsecret,1\n", BadModel, "neither an ONNX model nor"),
        (b'{"secret": 1}', BadModel, "neither an ONNX model nor"),
        (b"version https://git-lfs.github.com/spec/v1\n", UnsupportedModel, "git lfs pull"),
        (gzip.compress(specimen(ONNX).data), UnsupportedModel, "Unpack"),
        (specimen(ONNX).fitted, UnsupportedModel, "RandomForestClassifier object"),
        (tmp_path, BadModel, "not a regular file"),
        (tmp_path / "absent.onnx", BadModel, "No such file"),
    ]:
        with pytest.raises(error, match=cause) as refusal:
            load(source)
        assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("name", [ONNX, TREELITE, "xgboost-binary.json", "lightgbm-binary.txt"])
def test_an_oversized_file_is_refused_unread(name, tmp_path, monkeypatch):
    s = specimen(name)
    with (path := tmp_path / name).open("wb") as file:
        file.write(s.data)
        file.truncate(MAX_FILE_BYTES[s.format] + 1)  # sparse
    monkeypatch.setattr(type(path), "read_bytes", lambda _: pytest.fail("the file was read"))
    with pytest.raises(BadModel, match="the limit for a model"):
        load(path)


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("pass", {"numpy", "onnx", "treelite"}),
        ("future_onnx.load(sys.argv[1] + '/model.tl')", {"onnx", "onnxruntime", "treelite", "torch"}),
        ("future_onnx.load(sys.argv[1] + '/model.onnx')", {"treelite"}),
    ],
)
def test_only_what_the_file_needs_is_imported(statement, unwanted, samples):
    script = f"import sys, future_onnx; {statement}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, samples], text=True, cwd=samples.parent)
    assert not unwanted & set(modules.split())
