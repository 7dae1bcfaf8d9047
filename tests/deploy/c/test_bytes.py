"""The C gives timlet's bytes at every layer, on the host and on a Cortex-M4."""

import numpy as np
import pytest

import timlet
from benchmarks.c_export import TFLITE_MICRO
from tests.deploy.c.firmware import assert_same_bytes, measure
from tests.deploy.c.random_networks import random_network
from tests.deploy.networks import float_network, in_int8, unsettle
from timlet import layers as L
from timlet.layers.integer.affine import arithmetic, ends, weighted


@pytest.mark.parametrize("name", ["signal", "gated"])
def test_the_usual_shapes_of_network(name, tmp_path):
    network, x = float_network(name)
    assert_same_bytes(in_int8(network, x, scheme="tflite"), 1.5 * x[:3], tmp_path)


@pytest.mark.parametrize("seed", range(4))
def test_random_networks(seed, tmp_path):
    assert_same_bytes(*random_network(seed)[1:], tmp_path)


def test_ids_attention_and_an_unrolled_recurrent_layer(tmp_path):
    random = np.random.default_rng(0)
    attention = L.Residual([L.LayerNorm(), L.Attention(2)])
    layers = [L.Embedding(9, 6), L.PositionEmbedding(), attention, L.GRU(5), L.Dense(3), L.SoftmaxCost()]
    network, x = unsettle(timlet.Network(layers, (3,)), random), random.integers(0, 9, (4, 3))
    assert_same_bytes(in_int8(network, x, scheme="tflite"), x, tmp_path)


def test_extreme_weights_scales_and_limits(tmp_path):
    """Sums past 24 bits, a weight of -128, multipliers over 1 and near 0, narrow limits, and differences."""

    def formats(scale, zero_point, *inputs):
        scales, zero_points = zip(*inputs, strict=True)
        return {"scale": scale, "zero_point": zero_point, "input_scales": scales, "input_zero_points": zero_points}

    x_format, a_format, b_format, sum_format = (1.0, 3), (0.02, -9), (0.05, 100), (0.06, -20)
    layers = [
        ends.AffineQuantize(scale=1.0, zero_point=3, name="x"),
        weighted.AffineConv2D(5, 3, padding="same", name="wide", **formats(*a_format, x_format)),
        weighted.AffineConv2D(5, 1, activation="relu_n1_to_1", name="b", inputs=["x"], **formats(*b_format, x_format)),
        arithmetic.AffineAdd(
            inputs=["wide", "b"], negated="first", name="c", **formats(*sum_format, a_format, b_format)
        ),
        arithmetic.AffineAdd(inputs=["c", "b"], negated="first", **formats(*sum_format, sum_format, b_format)),
        weighted.AffineDense(6, name="dense", **formats(1.0, 0, sum_format)),
        ends.AffineDequantize(1.0, 0),
    ]
    random, network = np.random.default_rng(0), timlet.Network(layers, (4, 5, 68), scaling="none")
    arrays = network.parameters
    arrays["wide/weights"][...] = random.choice([126, 127], arrays["wide/weights"].shape)
    arrays["wide/weight_scales"][...] = [1e-5, 2e-7, 3e-5, 3e-7, 1e-12]
    arrays["b/weights"][...] = random.integers(-128, 128, arrays["b/weights"].shape)
    arrays["b/weights"][..., 0] = np.arange(68) == 7
    arrays["b/weights"][..., :2, 2:4] = -128
    arrays["b/weight_scales"][...] = [0.11, 1e-5, 2e-5, 1e-5, 1e-10]
    arrays["dense/weights"][...] = random.integers(-128, 128, arrays["dense/weights"].shape)
    arrays["dense/weight_scales"][...] = [0.01, 0.02, 20, 1e-9, 0.03, 0.01]
    x = random.integers(-128, 128, (4, 4, 5, 68)).astype(np.float32)
    x[0], x[1] = -200, x[1] // 16
    assert_same_bytes(network, x, tmp_path)


def test_the_mlperf_tiny_files_in_half_of_tflite_micros_instructions_and_ram(real_files, tmp_path):
    shares = []
    for name, theirs in TFLITE_MICRO.items():
        network = timlet.import_model(real_files / "tflite" / f"{name}.tflite")
        x = network.nodes[0].layer.format.real(np.random.default_rng(0).integers(-128, 128, (2, *network.input_shape)))
        assert_same_bytes(network, x, tmp_path)
        found = measure(tmp_path, x[:1])
        shares.append(np.divide([found["invoke"], found["ram"], found["flash"]], theirs))
    assert np.max(shares) < 1
    assert np.exp(np.log(shares[:3]).mean(0))[:2].max() <= 0.5
