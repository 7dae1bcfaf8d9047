"""Damaged and unreasonable files get one message, quickly."""

import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest

import timlet
from tests.interop.support import node, write_model
from tests.support import small_network
from timlet import TimletError

DENSE = {"class_name": "Dense", "config": {"name": "fc", "units": 2, "use_bias": False, "batch_input_shape": [None, 3]}}
CONFIG = json.dumps({"class_name": "Sequential", "config": {"name": "tiny", "layers": [DENSE]}})


def write_h5(path="model.h5", kernel=lambda group: group.create_dataset("kernel", data=np.ones((3, 2)))):
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = CONFIG
        group = file.create_group("model_weights/fc")
        group.attrs["weight_names"] = ["kernel"]
        kernel(group)
    return path


def write_keras(path="model.keras", config=CONFIG):
    with h5py.File("weights.h5", "w") as file:
        file["layers/dense/vars/0"] = np.ones((3, 2))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("metadata.json", '{"keras_version": "3.0.0"}')
        archive.writestr("config.json", config)
        archive.write("weights.h5", "model.weights.h5")
    return path


WRITERS = {
    "h5": write_h5,
    "keras": write_keras,
    "onnx": lambda: timlet.export(small_network(), "model.onnx").path,
    "safetensors": lambda: timlet.export(small_network(), "model.safetensors").path,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_is_known_by_its_content_and_refused_when_cut_short(kind):
    content = Path(WRITERS[kind]()).read_bytes()
    Path("MODEL.BIN").write_bytes(content)
    assert timlet.import_model("MODEL.BIN").parameters
    for length in np.linspace(16, len(content) - 1, 20, dtype=int):
        Path("cut").write_bytes(content[:length])
        with pytest.raises(TimletError, match=r"^cut: .*cut short"):
            timlet.import_model("cut")


@pytest.mark.parametrize("kind", ["keras", "onnx", "safetensors"])
def test_changed_bytes_give_a_network_or_a_message(kind):
    content, random, refusals = Path(WRITERS[kind]()).read_bytes(), np.random.default_rng(0), 0
    for place in random.integers(-min(len(content), 700), min(len(content), 700), 150):
        damaged = bytearray(content)
        damaged[place] ^= 1 << random.integers(8)
        Path("damaged").write_bytes(damaged)
        try:
            timlet.import_model("damaged")
        except TimletError:
            refusals += 1
    assert refusals > 20


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\x1c\0\0\0TFL3....", "TFLite file is cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "of no known kind"),
    ],
)
def test_other_files_are_named(content, message):
    Path("model.onnx").write_bytes(content)
    with pytest.raises(TimletError, match=message):
        timlet.import_model("model.onnx")


def test_small_files_cannot_ask_for_much_memory():
    with zipfile.ZipFile(write_keras(), "a") as archive:
        archive.writestr("padding", b"")
        archive.filelist[-1].file_size = 1 << 31
    write_h5(kernel=lambda group: group.create_dataset("kernel", (1 << 20, 1 << 20), "f4", chunks=(8, 8)))
    write_model(
        [node("ConstantOfShape", "size", "zeros"), node("Add", "x,zeros", "y")], [1, 2], size=[1 << 20, 1 << 20]
    )
    for path in ("model.keras", "model.h5", "model.onnx"):
        with pytest.raises(TimletError, match="unpacks to more than the limit"):
            timlet.import_model(path)


def test_deep_nesting():
    config = json.loads(CONFIG)
    for _ in range(40):
        config = {"class_name": "Sequential", "config": {"layers": [config]}}
    with pytest.raises(TimletError, match="nested more than 32 deep"):
        timlet.import_model(write_keras(config=json.dumps(config)))
    with pytest.raises(TimletError, match="damaged"):
        timlet.import_model(write_keras(config="[" * 100_000))


def test_hdf5_weights_must_be_in_the_file_itself():
    np.ones((3, 2)).tofile("other.bin")
    link = h5py.ExternalLink(write_h5("other.h5"), "model_weights/fc/kernel")
    for kernel in (
        lambda group: group.update(kernel=link),
        lambda group: group.create_dataset("kernel", (3, 2), "f8", external=[("other.bin", 0, 48)]),
    ):
        with pytest.raises(TimletError, match="is not in the file"):
            timlet.import_model(write_h5(kernel=kernel))


def test_external_data_stays_in_the_models_folder():
    Path("folder").mkdir()
    model = onnx.load(write_model([node("MatMul", "x,w", "y")], [1, 3], w=np.ones((3, 2))))
    onnx.save(model, "folder/model.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    assert timlet.import_model("folder/model.onnx").predict([[1, 2, 3]]).tolist() == [[6, 6]]
    Path("folder/w.data").rename("w.data")
    Path("folder/link").symlink_to("../w.data")
    Path("folder/short").write_bytes(bytes(8))
    messages = dict.fromkeys(["../w.data", str(Path("w.data").resolve()), "link"], "outside the model's folder")
    for location, message in (messages | {"w.data": "not beside the model", "short": "cut short"}).items():
        model.graph.initializer[0].external_data[0].value = location
        Path("folder/model.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(TimletError, match=message):
            timlet.import_model("folder/model.onnx")
