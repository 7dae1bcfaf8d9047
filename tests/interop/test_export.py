"""Exports against ONNX Runtime, and back through import."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import timlet
from tests.interop.support import assert_close, imported_outputs, runtime_outputs, types_of
from tests.support import files_of, small_network, small_trainer
from timlet import TimletError
from timlet import layers as L
from timlet.interop.onnx.emitters import EMITTERS
from timlet.layers.base import CostLayer


def candidates(random, shape, names):
    """One of each layer, with random settings. Those that don't fit the shape are passed over."""

    def pair(high):
        return int(random.integers(1, high + 1)), int(random.integers(1, high + 1)) if len(shape) == 3 else 1

    def pads(size):
        return tuple(int(random.integers(extent)) for extent in np.repeat(size, 2))

    def flip():
        return bool(random.integers(2))

    def channels():
        return tuple(random.normal(size=shape[-1]).tolist()) if flip() else float(random.normal())

    size, binary = pair(3), random.random() < 0.2
    window = {"stride": pair(2), "padding": ["valid", "same", pads(size)][random.integers(3)]}
    weighted = {"bias": flip(), "binary": binary, "dilation": pair(2), "pad_value": float(binary)} | window
    two = [names[-1], str(random.choice(names))]
    return [
        L.Conv2D(int(random.integers(1, 7)), size, **weighted),
        L.DepthwiseConv2D(size, multiplier=int(random.integers(1, 3)), **weighted),
        L.Dense(int(random.choice([6, 24])), bias=flip(), binary=binary),
        L.MaxPool(size, ceil_mode=flip(), **window),
        L.AvgPool(size, ceil_mode=flip(), count_padding=flip(), **window),
        L.ZeroPad(pads(size)),
        L.Upsample(pair(2)),
        L.BatchNorm(epsilon=float(random.choice([1e-5, 0.1])), gamma=flip(), beta=flip()),
        L.LayerNorm(epsilon=0.01, gamma=flip(), beta=flip()),
        L.GroupNorm(int(random.integers(1, 4)), epsilon=0.1, gamma=flip()),
        L.InstanceNorm(epsilon=0.1, beta=flip()),
        L.Attention(int(random.integers(1, 3)), flip(), 3, flip()),
        L.Resize(pair(9), flip()),
        *(L.L2Norm(), L.PositionEmbedding(), L.Softplus(), L.Mish()),
        L.LRN(3, 0.5, 0.75, 2.0),
        L.Rescale(channels(), channels()),
        L.Binarize(channels(), tuple(flip() for _ in range(shape[-1]))),
        L.Permute(tuple(random.permutation(len(shape)).tolist())),
        L.Reshape([(-1, 2), (2, -1, 3)][flip()]),
        L.Slice(int(random.integers(2)), -1, int(random.integers(1, 3)), int(random.integers(len(shape)))),
        L.Add(inputs=two),
        L.Multiply(inputs=two),
        L.Concat(axis=int(random.integers(len(shape))), inputs=two),
        L.ReLU(0.7 if flip() else None),
        L.GELU(approximate=flip()),
        *(L.GlobalAvgPool(), L.GlobalMaxPool(), L.Flatten(), L.Dropout(0.3), L.LeakyReLU(0.1), L.ELU(0.5)),
        *(L.Sigmoid(), L.Tanh(), L.HardSwish(), L.Softmax(), L.LogSoftmax()),
    ]


def random_network(random):
    input_shape = [(9, 7, 3), (8, 11, 1), (6, 6, 6), (12, 4), (10,)][random.integers(5)]
    layers, shape, names = [], input_shape, ["input"]
    while len(layers) < 6:
        options = candidates(random, shape, names)
        layer = options[random.integers(5 if random.random() < 0.4 else len(options))]
        try:
            trial = timlet.Network([*layers, layer], input_shape)
        except TimletError:
            continue
        layers, shape, names = [*layers, layer], trial.output_shape, [*names, trial.nodes[-1].name]
    scaling = timlet.Scaling(tuple(random.normal(100, 9, input_shape[-1])), 50.0)
    settings = {"scaling": scaling}
    match random.integers(5):
        case 0 if shape[-1] > 1:
            layers.append(L.SoftmaxCost())
        case 1:
            layers.append(L.SigmoidCost())
        case 2:
            layers.append([L.MeanSquaredError(), L.Huber(), L.MeanAbsoluteError()][random.integers(3)])
            settings["target_scaling"] = timlet.Scaling(3.0, 2.0)
        case 3:
            layers += [L.Dense(int(np.prod(input_shape))), L.Reshape(input_shape), L.MeanSquaredError(target="input")]
    network = timlet.Network(layers, input_shape, **settings)
    for name, values in network.parameters.items():
        if not name.endswith("/weights"):
            values[...] = (
                random.uniform(0.5, 1.5, values.shape) if "variance" in name else random.normal(size=values.shape)
            )
    return network, random.normal(100, 50, (int(random.integers(1, 6)), *input_shape)).astype(np.float32)


def test_random_networks_agree_with_onnx_runtime_and_come_back():
    seen = set()
    for seed in range(200):
        network, x = random_network(np.random.default_rng(seed))
        seen.update(node.layer.type for node in network.nodes)
        timlet.export(network, "net.onnx")
        onnx.checker.check_model(model := onnx.load("net.onnx"), full_check=True)
        assert [entry.version for entry in model.opset_import] == [17]
        assert not {node.op_type for node in model.graph.node} & {"Dropout", "Identity"}
        assert_close(runtime_outputs("net.onnx", x), network.predict(x))
        back = timlet.import_model("net.onnx")
        assert_close(back.predict(x), network.predict(x))
        if isinstance(network.nodes[-1].layer, CostLayer):
            assert type(back.codec.head.target) is type(network.codec.head.target)
        stranger = onnx.load("net.onnx")
        stranger.producer_name = "another"  # so that the layout has to be read from the graph
        onnx.save(stranger, "other.onnx")
        assert_close(imported_outputs("other.onnx", x)[1], network.predict(x))
    of_sequences = {"rnn", "lstm", "gru", "embedding", "masking", "unmask"}  # see test_sequences.py
    of_features = {"spectrum", "log_mel", "mfcc", "spec_augment"}  # see layers/test_features.py
    assert set(EMITTERS) - seen == of_sequences | of_features


@pytest.mark.parametrize(
    "layers",
    [
        [L.ZeroPad(1), L.MaxPool(3)],
        [L.ZeroPad(2), L.MaxPool(2)],
        [L.ZeroPad(1), L.AvgPool(3)],
        [L.ZeroPad(1), L.Dropout(0.5), L.Permute((1, 0, 2)), L.Permute((1, 0, 2)), L.MaxPool(3, padding="same")],
        [L.AvgPool(3, 2, padding=1, ceil_mode=True, count_padding=True)],
        [L.Dense(6), L.Permute((0,)), L.Dense(2)],
        [L.Binarize(), L.Conv2D(8, 3, binary=True), L.BatchNorm(), L.Binarize()],
        [L.Binarize(), L.Conv2D(8, 3, binary=True), L.Rescale(0.3), L.Binarize()],
        [L.Dropout(0.5)],
    ],
)
def test_graphs_that_a_runtime_might_simplify_wrongly(layers):
    """Most of these bite only on ONNX Runtime before 1.25, as under `make test-oldest`."""
    network = timlet.Network(layers, (8, 6, 4))
    x = np.random.default_rng(0).normal(-0.5, 1, (6, 8, 6, 4)).astype(np.float32)
    timlet.export(network, "net.onnx")
    assert_close(runtime_outputs("net.onnx", x), network.predict(x))
    assert_close(timlet.import_model("net.onnx").predict(x), network.predict(x))


@pytest.mark.parametrize(("reader", "is_plain"), [(L.Conv2D(2, 3), True), (L.MaxPool(2), False)])
def test_only_a_convolution_may_take_in_the_pad_before_it(reader, is_plain):
    graph = onnx.load(timlet.export(timlet.Network([L.ZeroPad(1), reader], (4, 4, 1)), "net.onnx").path).graph
    (pad,) = (node for node in graph.node if node.op_type == "Pad")
    value = b"".join(array.raw_data for array in graph.initializer if array.name in pad.input[2:])
    assert any(value) != is_plain


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_comes_back_as_one_layer(approximate):
    network = timlet.Network([L.Conv2D(2, 1), L.GELU(approximate=approximate, name="soft")], (4, 4, 1))
    back = timlet.import_model(timlet.export(network, "net.onnx").path)
    assert types_of(back) == ["conv2d", "gelu"]
    assert back.nodes[-1].table() == network.nodes[-1].table()


@pytest.mark.parametrize(
    ("emit", "message"),
    [
        (lambda graph, layer, x: graph.apply("Sigmoid", x), "differ from timlet's by [01].*nothing was written"),
        (lambda graph, layer, x: graph.apply("Sqrt", graph.apply("Neg", graph.apply("Abs", x))), "by inf"),
        (lambda graph, layer, x: graph.apply("Slice", x, [0], [1], [0]), "another shape"),
        (lambda graph, layer, x: graph.apply("Unheard", x), "can't run the exported graph"),
    ],
)
@pytest.mark.parametrize("first", [L.Dense(4), L.Binarize()])
def test_an_export_that_fails_its_check_writes_nothing(monkeypatch, first, emit, message):
    network = timlet.Network([first, L.Tanh()], [4])
    earlier = timlet.export(network, "earlier.onnx").path.read_bytes()
    monkeypatch.setitem(EMITTERS, "tanh", emit)
    for path in ("earlier.onnx", "new.onnx"):
        with pytest.raises(TimletError, match=message):
            timlet.export(network, path)
    assert files_of(".") == {"earlier.onnx": earlier}


def test_the_check_allows_for_large_outputs():
    network = timlet.Network([L.Dense(300), L.Dense(5), L.Rescale(1e9)], [300])
    assert timlet.export(network, "net.onnx").details.largest_difference > 1


def test_every_built_in_layer_can_be_exported():
    kinds = (getattr(L, name) for name in L.__all__)
    types = {kind.type for kind in kinds if isinstance(kind, type) and issubclass(kind, L.Layer)}
    assert types - {"", "conv1d"} <= set(EMITTERS)  # a network holds that as a conv2d


def test_names_scaling_and_classes_come_back():
    network = small_network(scaling=timlet.Scaling(7.5, 3.25), classes=[*"abcdefghi", "Zoë, j"])
    assert timlet.export(network, "net.onnx").details.largest_difference < 1e-6
    assert json.loads(onnx.load("net.onnx").metadata_props[0].value) == network.classes
    back = timlet.import_model("net.onnx")
    assert (back.scaling, back.classes, list(back.parameters)) == (
        network.scaling,
        network.classes,
        list(network.parameters),
    )
    assert [node.table() for node in back.nodes] == [node.table() for node in network.nodes]


def test_arrays_are_written_as_they_are():
    network = small_network(scaling=timlet.Scaling(7.5, 3.25), classes=[*"abcdefghij"], seed=3)
    for suffix, read in (("npz", lambda path: dict(np.load(path))), ("safetensors", safetensors.numpy.load_file)):
        np.testing.assert_equal(read(timlet.export(network, f"net.{suffix}").path), dict(network.parameters))
    back = timlet.import_model("net.safetensors")
    assert back.snapshot().manifest == network.snapshot().manifest
    np.testing.assert_equal(dict(back.parameters), dict(network.parameters))


@pytest.mark.parametrize("to", ["onnx", "safetensors", "npz", "hdf5", "checkpoint"])
def test_no_export_holds_a_sample_unless_asked(to):
    x = np.random.default_rng(0).normal(size=(20, 8, 8, 1)).astype(np.float32)
    small_trainer("run", batch_size=20, scaling=None).fit(x, np.arange(20) % 10, epochs=1)

    def holds_samples(**options):
        timlet.export("run", f"{len(options)}/export", to, **options)
        content = b"".join(files_of(str(len(options))).values())
        return any(sample.tobytes()[:16] in content for sample in x)

    assert not holds_samples()
    assert to == "onnx" or holds_samples(level=3)


def test_a_layer_of_ones_own_is_one_entry(monkeypatch):
    class Slope(timlet.Layer, type="slope_for_export"):
        def declare(self, x):
            return timlet.Spec(x, {"slope": timlet.Parameter(x[-1:], init=[0.1, 0.2, 0.3])})

        def forward(self, f):
            f.y[...] = np.where(f.x > 0, f.x, f.slope * f.x)

    monkeypatch.setitem(EMITTERS, Slope.type, lambda g, layer, x: g.by_channel("PRelu", x, g.parameter("slope")))
    network = timlet.Network([L.Conv2D(3, 2), Slope()], (4, 4, 1))
    assert timlet.export(network, "net.onnx").details.largest_difference < 1e-6


def test_what_cannot_be_exported_writes_nothing():
    class Halve(timlet.Layer, type="halve_for_export"):
        def declare(self, x):
            return timlet.Spec(x)

    with pytest.raises(TimletError, match=r"can't export the layer type halve_for_export \(at first, second\)"):
        timlet.export(timlet.Network([Halve(name="first"), Halve(name="second")], [4]), "net.onnx")
    with pytest.raises(TimletError, match="onnx takes level 2, not 3"):
        timlet.export(small_network(), "net.onnx", level=3)
    with pytest.raises(TimletError, match="did you mean 'onnx'"):
        timlet.export(small_network(), "net.onnx", "onx")
    with pytest.raises(TimletError, match="needs a level-2 checkpoint"):
        timlet.export(small_network().save("bare", level=1), "net.onnx")
    with pytest.raises(TimletError, match="won't write over or inside the checkpoint bare"):
        timlet.export(small_network().save("bare"), "bare/level2.bin", "npz")
    assert not Path("net.onnx").exists()
