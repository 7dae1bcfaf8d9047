"""A pass that keeps every feature map fuses nothing, so it is the oracle for one that does."""

import numpy as np
import pytest

import timlet
from tests.random_networks import random_network
from tests.support import ROOT
from timlet import layers as L
from timlet.network.recording import fused_runs


def example(name, samples):
    network, random = timlet.load(ROOT / "examples" / f"{name}.toml"), np.random.default_rng(0)
    for values in network.parameters.values():
        values += random.uniform(0, 0.1, values.shape) * (values.ndim == 1)
    return network, random.standard_normal((samples, *network.input_shape), np.float32), np.arange(samples) % 2


def test_the_table_fuses_only_what_nothing_else_needs():
    def runs(training, keeping=()):
        layers = [L.Conv2D(2, 1), L.BatchNorm(), L.ReLU(), L.Conv2D(2, 1), L.Residual(L.ReLU()), L.ReLU()]
        found = fused_runs(timlet.Network(layers, (2, 2, 2)).nodes, training, keeping)
        return [" ".join(node.name for node in run) for run in found if len(run) > 1]

    assert runs(training=False) == ["conv1 batch_norm1 relu1", "add1 relu3"]
    assert runs(training=True) == runs(False, ["conv1"]) == ["batch_norm1 relu1", "add1 relu3"]


@pytest.mark.parametrize("case", [*range(40), ("resnet8", 1), ("ds_cnn", 300), ("mobilenet", 3), ("autoencoder", 70)])
def test_predict_gives_the_bytes_of_the_unfused_layers(case):
    network, x, _ = example(*case) if isinstance(case, tuple) else random_network(np.random.default_rng(case))
    *_, unfused = network.feature_maps(x.astype(np.float64)).values()
    assert network.predict(x).tobytes() == unfused.tobytes()


@pytest.mark.parametrize(("name", "samples"), [("resnet8", 20), ("ds_cnn", 50), ("mobilenet", 9), ("autoencoder", 70)])
def test_a_step_takes_the_bytes_of_its_unfused_trace(name, samples):
    network, x, y = example(name, samples)
    trainer = timlet.Trainer(network, timlet.SGD(momentum=0.5), samples)
    trainer._state.stepper.load(network.codec.batch(x, y))
    trace = trainer.snapshot().arrays
    trainer.step(x, y)
    velocities = {key: values for key, values in trainer.snapshot().arrays.items() if key.endswith("_velocity")}
    assert velocities
    for key, values in velocities.items():  # the first velocity is the gradient, but for the sign of a zero
        assert np.array_equal(values, trace[key.replace("_velocity", "_gradient")]), key
