import numpy as np
import pytest

import timlet
from tests.random_networks import random_network
from tests.support import ROOT, assert_same_files
from timlet import layers as L


def example(name):
    return timlet.load(ROOT / "examples" / f"{name}.toml")


@pytest.mark.parametrize(
    ("name", "parameters"), [("resnet8", 78_666), ("ds_cnn", 24_908), ("mobilenet", 221_794), ("autoencoder", 269_992)]
)
def test_the_mlperf_tiny_recipes_have_the_published_parameter_counts(name, parameters):
    network = example(name)
    assert network.summary().parameters == sum(values.size for values in network.parameters.values()) == parameters


def test_caffes_weights_score_as_in_caffe(real_files):
    import h5py

    network = example("cifar10_quick")
    with h5py.File(real_files / "caffe" / "cifar10_quick_iter_5000.caffemodel.h5") as file:
        for name in ("conv1", "conv2", "conv3", "ip1", "ip2"):
            ours, theirs = network.parameters[f"{name}/weights"], file[f"data/{name}/0"][()]
            if ours.ndim == 4:  # also ip1, since Caffe flattens channels first
                theirs = theirs.reshape(ours.shape[3], ours.shape[2], *ours.shape[:2]).transpose(0, 1, 3, 2)
            ours[...], network.parameters[f"{name}/bias"][...] = theirs.T, file[f"data/{name}/1"][()]
    rows = np.loadtxt(real_files / "data" / "cifar10_test_100.csv", delimiter=",")
    x = rows[:, 1:].reshape(100, 32, 32, 3)
    assert network.evaluate(x - x.mean((0, 1, 2)), rows[:, 0]).accuracy == 0.81


def test_python_blocks_give_the_same_graph_as_the_recipe():
    def block(filters, stride):
        body = [L.Conv2D(filters, 3, stride, "same"), L.BatchNorm(), L.ReLU(), L.Conv2D(filters, 3, padding="same")]
        return [L.Residual([body, L.BatchNorm()], L.Conv2D(filters, 1, stride) if stride > 1 else []), L.ReLU()]

    def wiring(network):
        numbers = {node.name: number for number, node in enumerate(network.nodes)}
        return [(n.layer.type, n.spec.output, {numbers.get(source) for source in n.sources}) for n in network.nodes]

    stem = [L.Conv2D(16, 3, padding="same"), L.BatchNorm(), L.ReLU()]
    layers = [stem, block(16, 1), block(32, 2), block(64, 2), L.GlobalAvgPool(), L.Dense(10), L.SoftmaxCost()]
    assert wiring(timlet.Network(layers, (32, 32, 3))) == wiring(example("resnet8"))


def test_a_layer_may_be_listed_before_its_input_or_read_one_twice():
    layers = [L.Add(inputs=["late", "late", "input"], name="sum"), L.Rescale(3, inputs="input", name="late")]
    network = timlet.Network([*layers, L.SoftmaxCost(inputs="sum")], [2])
    assert [node.name for node in network.nodes] == ["late", "sum", "softmax_cost1"]
    trainer = timlet.Trainer(network, timlet.SGD(), 1)
    trainer.step([[1, 1]], [0])
    assert network.feature_maps([[1, 2]])["sum"].tolist() == [[7, 14]]
    assert trainer.snapshot().arrays["input/gradient"].tolist() == [[-3.5, 3.5]]


@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph_is_saved_and_loaded_whole(seed):
    network, x, y = random_network(np.random.default_rng(seed))
    trainer = timlet.Trainer(network, timlet.Adam(), len(x), shards=1 + seed % 2)
    trainer.step(x, y)
    loaded = timlet.Trainer.load(trainer.save("middle"))
    assert timlet.load("middle").predict(x).tobytes() == network.predict(x).tobytes()
    assert trainer.step(x, y) == loaded.step(x, y)
    assert_same_files(trainer.save("a"), loaded.save("b"))


def test_a_head_may_be_one_layer_and_goes_on_a_network():
    network = timlet.Network([L.Dense(3), L.ReLU(), L.Dense(2)], [4])
    assert timlet.with_head(network, L.Dense(7)).output_shape == (7,)
    with pytest.raises(timlet.TimletError, match="takes a Network, not 'run'"):
        timlet.with_head("run", L.Dense(7))


def test_an_image_without_its_channel_axis_is_told_its_shape():
    with pytest.raises(timlet.TimletError, match=r"is a signal.* A grey image has the shape \[28, 28, 1\]"):
        timlet.Network([L.Conv2D(4, (3, 3))], (28, 28))


def test_the_summary_agrees_with_a_count_by_hand():
    layers = [
        L.Conv2D(4, 3),
        L.Residual([L.DepthwiseConv2D(3, padding="same"), L.BatchNorm()]),
        L.Flatten(),
        L.Dense(5),
    ]
    summary = timlet.Network(layers, (8, 8, 2)).summary()
    assert [(row.parameters, row.multiply_adds, row.activation_bytes) for row in summary.layers] == [
        (76, 36 * 4 * 18, 576),
        (40, 36 * 4 * 9, 576),
        (16, 0, 576),
        (0, 0, 576),
        (0, 0, 0),
        (725, 720, 20),
    ]
    assert (summary.parameters, summary.trainable_parameters) == (857, 849)
    assert str(summary).splitlines()[-1].split() == ["total", "857", "4,608", "2,324"]
    assert "< batch_norm1\n< conv1\n" in str(summary)
