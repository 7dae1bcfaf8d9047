"""ONNX weights in a file of their own, as caches link them and as a model must not."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import timlet
from tests.interop.support import node, write_model
from timlet import TimletError


def write_pair(model_path, data_path, location="w.data", **entries):
    """A model that looks for its weights at `location`, and those weights at `data_path`."""
    model = onnx.load(write_model([node("MatMul", "x,w", "y")], [1, 3], path="whole.onnx", w=np.ones((3, 2))))
    (weights,) = model.graph.initializer
    content = bytes(8) + weights.raw_data
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"location": location, "offset": 8} | entries).items():
        weights.external_data.add(key=key, value=str(value))
    for path, written in ((model_path, model.SerializeToString()), (data_path, content)):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(written)


def link(path, target):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).symlink_to(os.path.relpath(target, Path(path).parent))


def assert_imports(path):
    assert timlet.import_model(path).predict([[1, 2, 3]]).tolist() == [[6, 6]]


@pytest.mark.parametrize(("model", "data"), [("blobs/1f", "blobs/9c"), ("cache/md5/1f/a", "cache/md5/9c/b")])
def test_a_cache_that_links_both_files_to_its_store(model, data):
    write_pair(model, data)
    link("snapshots/main/onnx/model.onnx", model)
    link("snapshots/main/onnx/w.data", data)
    assert_imports("snapshots/main/onnx/model.onnx")


def test_links_to_the_model_to_its_folder_and_within_it():
    write_pair("folder/model.onnx", "folder/parts/weights")
    link("folder/w.data", "folder/parts/weights")
    link("elsewhere/latest.onnx", "folder/model.onnx")
    link("shortcut", "folder")
    Path("second name").hardlink_to("folder/parts/weights")
    for path in ("folder/model.onnx", "elsewhere/latest.onnx", "shortcut/model.onnx"):
        assert_imports(path)


@pytest.mark.parametrize(
    "location", ["../private/notes", "{}/private/notes", "w.data", "up/notes", "up/../private/notes"]
)
@pytest.mark.parametrize("stored", ["folder/model.onnx", "folder/real.onnx", "blobs/1f"])
def test_no_other_file_is_read_as_weights(stored, location):
    write_pair(stored, "private/notes", location.format(Path.cwd()))
    if stored != "folder/model.onnx":
        link("folder/model.onnx", stored)
    link("folder/w.data", "private/notes")
    link("folder/up", "private")
    with pytest.raises(TimletError, match="outside the model's folder"):
        timlet.import_model("folder/model.onnx")


@pytest.mark.parametrize("entries", [{"length": 25}, {"length": -1}, {"offset": -1}, {"offset": 33}])
def test_a_part_that_the_file_lacks(entries):
    write_pair("model.onnx", "w.data", **entries)
    with pytest.raises(TimletError, match="cut short"):
        timlet.import_model("model.onnx")


def test_small_constants_may_be_external_too():
    nodes = [node("Div", "x,root", "a"), node("Erf", "a", "b"), node("Add", "b,one", "gate")]
    nodes += [onnx.helper.make_node("Constant", [], ["half"], value=onnx.numpy_helper.from_array(np.float32(0.5)))]
    nodes += [node("Mul", "x,gate", "c"), node("Mul", "c,half", "y")]
    model = onnx.load(write_model(nodes, [1, 3], root=2**0.5, one=1))
    onnx.save(model, "split.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert [step.layer.type for step in timlet.import_model("split.onnx").nodes] == ["gelu"]
