"""Public models against the figures that are known for them."""

import gzip
from pathlib import Path

import numpy as np
import onnx
import pytest

import timlet
from tests.interop.support import assert_close, runtime_outputs, types_of
from tests.support import ROOT, code_blocks, python
from timlet import layers as L

CIFAR10_QUICK = """
layer = [
    { name = "conv1", type = "conv2d", filters = 32, kernel = 5, padding = 2 },
    { type = "max_pool", size = 3, stride = 2 },
    { type = "relu" },
    { name = "conv2", type = "conv2d", filters = 32, kernel = 5, padding = 2 },
    { type = "relu" },
    { type = "avg_pool", size = 3, stride = 2 },
    { name = "conv3", type = "conv2d", filters = 64, kernel = 5, padding = 2 },
    { type = "relu" },
    { type = "avg_pool", size = 3, stride = 2 },
    { type = "dense", units = 64 },
    { type = "dense", units = 10 },
    { type = "softmax_cost" },
]
network = { input_shape = [32, 32, 3] }
"""


@pytest.fixture
def cifar(real_files):
    rows = np.loadtxt(real_files / "data/cifar10_test_100.csv", delimiter=",")
    return rows[:, 1:].reshape(-1, 32, 32, 3), rows[:, 0].astype(int)


def hits(network, x, labels):
    return (network.predict(x).argmax(-1) == labels).sum()


def test_resnet_8(real_files, cifar):
    network = timlet.import_model(real_files / "keras/pretrainedResnet.h5")
    assert hits(network, *cifar) == 88
    assert sum(values.size for values in network.parameters.values()) == 78_666
    frame = np.fromfile(real_files / "frames/preproc_3_32x32.y", np.uint8).reshape(1, 3, 32, 32)
    assert network.predict(np.moveaxis(frame, 1, -1)).argmax() == 0
    timlet.export(network, "resnet.onnx")
    assert_close(runtime_outputs("resnet.onnx", cifar[0].astype(np.float32)), network.predict(cifar[0]))


def test_the_auto_encoder(real_files):
    rows = np.fromfile(real_files / "data/normal_id_01_00000000_hist_librosa.bin", np.float32).reshape(200, 128)
    x = np.hstack([rows[start : start + 196] for start in range(5)])
    network = timlet.import_model(real_files / "keras/ad01.h5")
    assert np.mean((network.predict(x) - x) ** 2) == pytest.approx(9.491290, rel=1e-5)
    assert types_of(network)[-1] == "mean_squared_error"


@pytest.mark.parametrize(("name", "right"), [("mnist_dw", 455), ("mnist_same", 472), ("mnist_resnet", 493)])
def test_the_tinymaix_models(real_files, name, right):
    images, labels = (
        np.frombuffer(gzip.decompress((real_files / f"data/t10k-{kind}-ubyte.gz").read_bytes()), np.uint8, offset=start)
        for kind, start in (("images-idx3", 16), ("labels-idx1", 8))
    )
    network = timlet.import_model(real_files / f"keras/{name}.h5", scale=1 / 255)
    assert network.scaling == timlet.Scaling(0, 255)
    assert hits(network, images.reshape(-1, 28, 28, 1)[:500], labels[:500]) == right


def test_ten_frames(real_files):
    frames = np.fromfile(real_files / "frames/digits10_images_28x28.y", np.uint8).reshape(10, 28, 28, 1)
    answers = timlet.import_model(real_files / "keras/mnist_resnet.h5", std=255).predict(frames).argmax(-1)
    assert np.flatnonzero(answers != np.arange(10)).tolist() == [4, 9]


def test_the_model_zoos_mnist(real_files):
    network = timlet.import_model(real_files / "onnx/mnist8/model.onnx")
    assert types_of(network) == ["conv2d", "relu", "max_pool", "conv2d", "relu", "max_pool", "flatten", "dense"]
    for number in range(3):
        folder = real_files / f"onnx/mnist8/test_data_set_{number}"
        x, y = (onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"{end}_0.pb")) for end in ("input", "output"))
        assert_close(network.predict(np.moveaxis(x, 1, -1)), y)


def test_caffes_cifar10_quick(real_files, cifar):
    Path("quick.toml").write_text(CIFAR10_QUICK)
    weights = real_files / "caffe/cifar10_quick_iter_5000.caffemodel.h5"
    assert hits(timlet.import_model(weights, recipe="quick.toml", mean=cifar[0].mean((0, 1, 2))), *cifar) == 81


@pytest.mark.parametrize("scale", [None, 1 / 255])
def test_fine_tuning_keeps_the_scaling(real_files, cifar, scale):
    network = timlet.import_model(real_files / "keras/pretrainedResnet.h5", scale=scale)
    scaling, x, labels = network.scaling, cifar[0][:32], cifar[1][:32] % 2
    tuned = timlet.with_head(network, [L.Dense(2), L.SoftmaxCost()])
    costs = [
        epoch.train_cost for epoch in timlet.Trainer(tuned, timlet.Adam(1e-3), 16).fit(x, labels, epochs=4).history
    ]
    assert tuned.scaling == scaling
    assert costs[-1] < costs[0] * 0.8


def test_the_new_head_in_the_docs(real_files):
    Path("pretrainedResnet.h5").symlink_to(real_files / "keras/pretrainedResnet.h5")
    (script,) = code_blocks("docs/reference/exchange.md", "python")
    exec(script, names := {})
    assert names["net"].output_shape == (3,)


def test_the_example(real_files, fashion_mnist):
    out, _ = python(ROOT / "examples/fine_tune.py", real_files / "keras/pretrainedResnet.h5", 1000)
    assert float(out.split()[2]) > 0.5
    assert timlet.import_model("runs/resnet8-fashion.onnx").classes[9] == "Ankle boot"
