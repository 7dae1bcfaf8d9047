"""The bits of runs are pinned, and long sums keep their digits."""

import ast
import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import python
from timlet import layers as L
from timlet.kernels import numerics
from timlet.kernels.runtime.cache import compiled_sources
from timlet.support.arrays import digest_of
from timlet.support.randomness import uniform
from timlet.version import NUMERICS


def same(filters, kernel=3, stride=1):
    return L.Conv2D(filters, kernel, stride, "same")


# Each is its layers, its input's shape and its batch size.
PROBES = {
    "plain": ([same(8), L.BatchNorm(), L.ReLU(), L.MaxPool(2), L.Dropout(0.1), L.DepthwiseConv2D(3)], (28, 28, 1), 64),
    "small": ([same(4), L.Tanh(), L.LayerNorm(), L.AvgPool(2)], (8, 8, 1), 64),
    "tiled": ([same(32, 1), same(32)], (16, 16, 1), 64),
    "many_tiles": ([same(128, 1), same(128), L.GlobalAvgPool()], (32, 32, 1), 4),
    "few_parts": ([same(64, 1), same(64), same(64, 5, 2), L.GlobalAvgPool()], (32, 32, 1), 3),
    "few_tiles": ([same(64, 1), same(64), L.GlobalAvgPool()], (8, 8, 1), 2),
    "heavy": ([same(128, 1), same(256, 3, 2), L.GlobalAvgPool()], (8, 8, 1), 8),
    "wide": ([L.Dense(300)], (5000,), 4),
    "recurrent": ([L.LSTM(20, True), L.GRU(17)], (40, 3), 48),
    "attention": ([L.TransformerEncoder(8, 2), L.GlobalAvgPool()], (21, 8), 8),
    "features": ([L.Conv1D(2, 3), L.MFCC(50, 20, 8, 5), L.SpecAugment(2, 1)], (300, 1), 24),
}
# If this fails, raise NUMERICS and add its digests. Never change those of a version that is released.
DIGESTS = {
    3: {
        "plain": "cb0751ad1c45ce5b",
        "small": "de62f3f11a2614b4",
        "tiled": "9c377e16ad9b794e",
        "many_tiles": "e5c35d011733e357",
        "few_parts": "745bad62fc11b33a",
        "few_tiles": "db78658343a94ce3",
        "heavy": "a22c40d642a435e7",
        "wide": "351697f56eda5ef7",
        "recurrent": "f016196bdbc85d2b",
        "attention": "129b110dd3b873f8",
        "features": "c47c36637933136c",
    }
}
# For each constant: another value, and a probe whose bits that changes.
CHANGES = {
    "MAX_MICRO_BATCHES": (32, "plain"),
    "FEW_MICRO_BATCHES": ((1,), "few_parts"),
    "LEAST_VALUES_IN_MICRO_BATCH": (8192, "small"),
    "MOST_VALUES_IN_BLOCK": (16384, "plain"),
    "LEAST_ROW_WIDTH": (256, "plain"),
    "LEAST_PIXELS_IN_MICRO_BATCH": (2048, "small"),
    "LEAST_WORK_SPLIT": (1 << 27, "few_parts"),
    "LEAST_WEIGHTS_FOR_STRIPS": (1 << 19, "heavy"),
    "LEAST_CHANNELS_FOR_STRIPS": (256, "heavy"),
    "MOST_PIXELS_FOR_STRIPS": (8, "heavy"),
    "WINOGRAD_MOST_COST": (0.2, "tiled"),
    "WINOGRAD_WEIGHTS_IN_CACHE": (1 << 14, "few_tiles"),
    "WINOGRAD_LEAST_CHANNELS_STAGED": (128, "few_parts"),
    "WINOGRAD_VALUES_IN_CHUNK": (1 << 18, "tiled"),
    "WINOGRAD_LEAST_TILES_IN_CHUNK": (36, "tiled"),
    "RECURRENT_SAMPLES_IN_GROUP": (24, "recurrent"),
    "RECURRENT_WEIGHTS_IN_CACHE": (16, "recurrent"),
    "RECURRENT_ROWS_IN_RUN": (96, "recurrent"),
    "UPDATE_VALUES_IN_TASK": (1 << 21, "wide"),
    "UPDATE_MOST_TASKS": (1, "wide"),
}
# These are compiled into kernels, so a change needs a process and a cache of its own.
COMPILED_CHANGES = {
    "SUM_BLOCK": (256, "wide"),
    "LONGEST_CHAIN": (8192, "wide"),
    "CHAINS": (8, "wide"),
    "LEAST_CHANNELS_IN_CHAINS": (64, "wide"),
}


def digest_after_steps(probe):
    layers, shape, batch_size = PROBES[probe]
    network = timlet.Network([*layers, L.Dense(40), L.SoftmaxCost()], shape)
    trainer = timlet.Trainer(network, timlet.SGD(0.1, clip_norm=0.01), batch_size)
    x = uniform(batch_size * int(np.prod(shape)), 0, "probe").reshape(batch_size, *shape)
    # Another order of the norm's sum moves its float32 value only now and then.
    for _ in range(200 if probe == "wide" else 2):
        trainer.step(x, np.arange(batch_size) % 40)
    return digest_of([values.ravel() for values in network.parameters.values()])


def test_each_numerics_version_has_its_own_bits():
    assert {probe: digest_after_steps(probe) for probe in PROBES} == DIGESTS[NUMERICS]


def test_every_constant_is_tried():
    assert {name for name in vars(numerics) if name.isupper()} == {*CHANGES, *COMPILED_CHANGES}


@pytest.mark.parametrize("name", CHANGES)
def test_a_constant_moves_a_digest(name, monkeypatch):
    value, probe = CHANGES[name]
    monkeypatch.setattr(numerics, name, value)
    assert digest_after_steps(probe) != DIGESTS[NUMERICS][probe]


@pytest.mark.parametrize("name", COMPILED_CHANGES)
def test_a_compiled_constant_moves_a_digest(name, tmp_path):
    value, probe = COMPILED_CHANGES[name]
    script = f"from timlet.kernels import numerics; numerics.{name} = {value}\n"
    script += "import timlet; timlet.set_threads(1)\n"  # other processes would compile the constant as it is written
    script += f"from tests.kernels.test_numerics import digest_after_steps; print(digest_after_steps({probe!r}))"
    digest = python("-c", script, XDG_CACHE_HOME=str(tmp_path))[0].strip()
    assert len(digest) == 16
    assert digest != DIGESTS[NUMERICS][probe]


def test_the_kernel_cache_is_keyed_on_every_constant_that_kernels_import():
    for source in Path(numerics.__file__).parent.rglob("*.py"):
        keyed = compiled_sources(source)
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("timlet."):
                package = importlib.import_module(node.module)
                for name in {alias.name for alias in node.names} - {"MAX_THREADS"}:
                    module = getattr(package, name) if inspect.ismodule(getattr(package, name, None)) else package
                    if name.isupper() or module.__name__.startswith("timlet.kernels"):
                        assert Path(module.__file__) in keyed, (source, name)


def test_training_takes_winograds_tiles_and_inference_the_plain_sum(digits):
    layers = [same(32), L.ReLU(), L.Conv2D(32, 3, padding="same", name="tiled"), L.Dense(10), L.SoftmaxCost()]
    trainer = timlet.Trainer(network := timlet.Network(layers, (8, 8, 1)), timlet.Adam(0.01), 32)
    trainer.step(x := digits.train.x[:32], digits.train.y[:32])
    traced, plain = trainer.snapshot().arrays["tiled/feature_map"], network.feature_maps(x)["tiled"]
    assert 0 < np.abs(traced - plain).max() < 1e-4 * np.abs(plain).max()


LARGE = 512, 512


def traced(layers, x, target):
    """The arrays of one step of plain regression, with every weight 0.7, and no update."""
    network = timlet.Network([*layers, L.MeanSquaredError()], x.shape[1:], scaling=None)
    for name, values in network.parameters.items():
        values[...] = 0.7 if name.endswith("weights") else values
    trainer = timlet.Trainer(network, timlet.SGD(1e-30), len(x))
    trainer.step(x, target)
    return trainer.snapshot().arrays


@pytest.mark.parametrize("side", [512, 2048])
def test_the_mean_of_a_large_map(side):
    network = timlet.Network([L.GlobalAvgPool()], (side, side, 1), scaling=None)
    assert network.predict(np.full((1, side, side, 1), 0.7, np.float32)).item() == pytest.approx(0.7, rel=1e-5)


def test_a_dense_layer_on_many_inputs():
    arrays = traced([L.Dense(1)], np.ones((1, 512 * 512), np.float32), np.zeros((1, 1)))
    assert arrays["dense1/feature_map"].item() == pytest.approx(0.7 * 512 * 512, rel=2e-5)


@pytest.mark.parametrize("layer", [L.Conv2D(1, 1, name="tested"), L.DepthwiseConv2D(1, name="tested")])
@pytest.mark.parametrize("shape", [(1, *LARGE, 1), (2, *LARGE, 1), (1024, 64, 64, 1)])
def test_costs_and_gradients_over_many_pixels(layer, shape):
    arrays = traced([layer], np.ones(shape, np.float32), np.zeros(shape, np.float32))
    np.testing.assert_allclose(arrays["mean_squared_error1/cost"], 0.49, rtol=1e-5)
    for name in ("weights", "bias"):
        assert arrays[f"tested/{name}_gradient"].item() == pytest.approx(1.4, rel=5e-5)


def test_batch_norm_over_many_pixels():
    x = np.zeros((1, *LARGE, 16), np.float32)
    x[:, 1::2] = 0.7
    y = traced([L.BatchNorm(epsilon=1e-12, name="norm")], x, np.zeros_like(x))["norm/feature_map"]
    np.testing.assert_allclose(np.abs(y), 1, rtol=1e-5)


def test_the_gradient_of_a_gate_over_many_pixels():
    layers = [L.GlobalAvgPool(), L.Dense(1, name="gate"), L.Multiply(inputs=["input", "gate"])]
    arrays = traced(layers, np.ones((1, *LARGE, 1), np.float32), np.zeros((1, *LARGE, 1), np.float32))
    assert arrays["gate/bias_gradient"].item() == pytest.approx(1.4, rel=1e-5)
