"""MLPerf Tiny's files against TFLite Micro."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.interop.tflite.support import Micro, assert_every_tensor_is_equal, in_int8
from tests.support import ROOT
from timlet.interop.tflite.reading import load

INT8_FILES = ["ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8"]


def samples_for(network, count):
    """Noise of several strengths, some of it smooth, across the input's range."""
    rng, format = np.random.default_rng(0), network.nodes[0].layer.format
    shape, each = (count, *network.input_shape), (count, *[1] * len(network.input_shape))
    steps = rng.normal(size=shape) * rng.uniform(0, 60, each) + rng.normal(size=shape).cumsum(1) * rng.uniform(
        0, 9, each
    )
    return format.real(np.rint(steps + rng.uniform(-40, 40, each)).clip(-128, 127))


@pytest.mark.parametrize("name", INT8_FILES)
def test_every_tensor_of_an_int8_file_is_tflite_micros(real_files, tmp_path, name):
    path = real_files / "tflite" / f"{name}.tflite"
    micro, network = Micro(path), timlet.load(timlet.import_model(path).save(tmp_path / "imported"))
    x = samples_for(network, 200 if name == "ad01_int8" else 6)
    maps, outputs = network.feature_maps(x), network.predict(x)
    ours = [maps[node.name] for node in network.nodes[1:] if node.spec.dtype == np.int8 and not node.spec.view]
    for index, sample in enumerate(x):
        np.testing.assert_array_equal(outputs[index], *micro.run(sample))
        theirs = [values for tensor, values in micro.tensors() if "Reshape" not in tensor]
        for found, expected in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(found[index].ravel(), expected.ravel())


def test_a_float_file_gives_the_same_outputs_and_trains(real_files):
    path = real_files / "tflite" / "pretrainedResnet.tflite"
    micro, network = Micro(path), timlet.import_model(path)
    x = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype(np.float32)
    np.testing.assert_allclose(network.predict(x), [micro.run(sample)[0] for sample in x], atol=1e-5)
    assert network.nodes[-1].layer.type == "softmax_cost"


def assert_vela_puts_it_all_on_the_npu(network):
    pytest.importorskip("ethosu.vela")
    timlet.export(network, "m.tflite")
    subprocess.run([sys.executable, "-m", "ethosu.vela", "m.tflite", "--output-dir", "."], check=True)
    assert [operator.kind for operator in load(Path("m_vela.tflite")).operators] == ["CUSTOM (ethos-u)"]


@pytest.mark.parametrize("name", INT8_FILES)
def test_an_int8_file_goes_out_again_with_the_same_tensors_and_vela_takes_it(real_files, name):
    network = timlet.import_model(real_files / "tflite" / f"{name}.tflite")
    assert_every_tensor_is_equal(network, samples_for(network, 1), "m.tflite")
    assert_vela_puts_it_all_on_the_npu(network)


@pytest.mark.parametrize("name", ["autoencoder", "ds_cnn", "resnet8", "mobilenet"])
def test_vela_takes_mlperf_tinys_networks_as_we_quantise_them(name):
    network = timlet.load(ROOT / "examples" / f"{name}.toml")
    x = np.random.default_rng(0).normal(size=(2, *network.input_shape))
    assert_vela_puts_it_all_on_the_npu(in_int8(network, x))
