import numpy as np
import pytest

import timlet
from timlet import layers as L
from timlet.network import runner
from timlet.network.editor import Draft, arrays_of
from timlet.network.runner import Runner


class Cubed(L.Layer, type="cubed_for_a_runner"):
    def declare(self, x):
        return L.Spec(x)

    def forward(self, f):
        f.y[...] += f.x**3


def test_each_layer_gives_the_bits_that_it_does_in_its_network(monkeypatch):
    monkeypatch.setattr(runner, "_VALUES_IN_CHUNK", 1)  # so that there are two whole chunks and a part
    block = L.Residual([L.Conv2D(3, 3, padding="same"), L.BatchNorm(), L.Dropout(0.5), Cubed()])
    layers = [block, L.MaxPool(2), L.LayerNorm(), L.Flatten(), L.Dense(4), L.SoftmaxCost()]
    network, random = timlet.Network(layers, (6, 6, 3)), np.random.default_rng(0)
    for values in network.parameters.values():
        values += random.uniform(0, 0.2, values.shape)
    maps = network.feature_maps(random.normal(size=(37, 6, 6, 3)))
    for node in network.nodes:
        found = Runner(node.layer, arrays_of(network, node))(*(maps[source] for source in node.sources))
        np.testing.assert_array_equal(found, maps[node.name], node.name)


def test_simulating_a_deeper_network_builds_no_more_networks(monkeypatch):
    built, build = [], timlet.Network._build
    monkeypatch.setattr(timlet.Network, "_build", lambda *arguments: built.append(build(*arguments)))
    x, counts = np.random.default_rng(0).normal(size=(8, 4)), []
    for depth in (2, 6):
        network = timlet.Network([[L.Dense(4), L.ReLU()]] * depth + [L.Dense(2)], (4,))
        built.clear()
        timlet.deploy.simulate(network, x)
        counts.append(len(built))
    assert 0 < counts[0] == counts[1]


def test_a_wired_layer_still_has_its_name_checked():
    draft = Draft.of(timlet.Network([L.ReLU()], (4,)))
    with pytest.raises(timlet.TimletError, match="name must be text of 1 to 200"):
        draft.add("x" * 201, L.ReLU(), ["relu1"])
