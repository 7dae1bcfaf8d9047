"""The C gives timlet's bytes at every layer, on the host and on a Cortex-M4."""

import numpy as np
import pytest

import timlet
from tests.deploy.c.firmware import assert_same_bytes
from tests.deploy.networks import SHAPES, float_network, in_int8

MLPERF_TINY = ("pretrainedResnet_quant", "kws_ref_model", "vww_96_int8", "ad01_int8")


@pytest.mark.parametrize("name", SHAPES)
def test_the_usual_shapes_of_network(name, tmp_path):
    network, x = float_network(name)
    assert_same_bytes(in_int8(network, x, scheme="tflite"), 1.5 * x[:3], tmp_path)


@pytest.mark.parametrize("name", MLPERF_TINY)
def test_the_mlperf_tiny_files(name, real_files, tmp_path):
    network = timlet.import_model(real_files / "tflite" / f"{name}.tflite")
    steps = np.random.default_rng(0).integers(-128, 128, (2, *network.input_shape))
    assert_same_bytes(network, network.nodes[0].layer.format.real(steps), tmp_path)
