"""Several inputs and heads, shared weights, and activations of a user's own."""

from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.deploy.networks import in_int8, normed, unsettle
from timlet import deploy
from timlet import layers as L
from timlet.deploy.frames import frames


def samples_for(network, count=60):
    random = np.random.default_rng(0)
    return {name: random.normal(size=(count, *each.shape)).astype(np.float32) for name, each in network.inputs.items()}


def two_of_each():
    """Two costs, and two heads with none: one that others read, and a batch norm, which folding takes away."""
    motion = [*normed(L.Conv2D(6, 3, inputs=["imu"])), L.GlobalAvgPool(name="motion")]
    trunk = [L.Concat(inputs=["motion", "profile"]), L.Dense(12, name="code"), L.BatchNorm(), L.ReLU(name="trunk")]
    heads = [
        [L.Dense(4), L.SoftmaxCost(name="activity")],
        [L.Dense(2, inputs=["trunk"]), L.BatchNorm(name="place")],
        [L.Dense(1, inputs=["trunk"]), L.MeanSquaredError(name="speed", weight=0.5)],
    ]
    inputs = {"imu": (16, 3), "profile": timlet.Input((3,), scaling=timlet.Scaling(0.5, 2))}
    network = timlet.Network([motion, trunk, heads], inputs=inputs, heads=["code", "place"], scaling=None)
    return unsettle(network, np.random.default_rng(1))


def siamese(tower=None):
    tower = tower or [*normed(L.Conv2D(4, 3)), L.Dense(8), L.ReLU(), L.BatchNorm()]
    layers = [L.Shared(tower, inputs=["left", "right"], join=L.Concat()), L.Dense(3), L.SoftmaxCost()]
    network = timlet.Network(layers, inputs={"left": (5, 5, 2), "right": (5, 5, 2)}, scaling=None)
    return unsettle(network, np.random.default_rng(1))


def outputs(network, x):
    found = network.predict(x)
    return found if isinstance(found, dict) else {"": found}


def weight_count(network):
    return sum(name.endswith("/weights") for name in network.parameters)


@pytest.mark.parametrize("scheme", ["tflite", "nnom"])
@pytest.mark.parametrize("make", [two_of_each, siamese])
def test_every_head_keeps_its_name_and_its_values(make, scheme):
    network = make()
    x = samples_for(network)
    simulated = deploy.simulate(network, x, scheme=scheme).network
    frozen = timlet.load(deploy.freeze(simulated).save("int8"))
    exact, folded, rounded, integers = (outputs(n, x) for n in (network, deploy.fold(network), simulated, frozen))
    assert list(exact) == list(folded) == list(rounded) == list(integers)
    for head, expected in exact.items():
        np.testing.assert_allclose(folded[head], expected, atol=1e-5)
        if scheme == "nnom":  # TFLite's is simulated only to within a step in each layer
            np.testing.assert_array_equal(integers[head], rounded[head])
        assert abs(integers[head] - expected).mean() < 0.03 * abs(expected).mean()


def test_shared_weights_are_stored_once_and_stay_shared_in_fine_tuning():
    network = siamese()
    x = samples_for(network)
    x["right"] *= 5  # so that the towers get other formats
    simulated = deploy.simulate(network, x).network
    timlet.Trainer(simulated, timlet.SGD(0.1)).step(x, np.arange(60) % 3)
    assert weight_count(deploy.freeze(simulated)) == weight_count(network) + 1  # the last batch norm's


def test_shared_weights_part_where_each_takes_in_a_batch_norm_of_its_own():
    left, right = L.Dense(4, name="a", inputs=["left"]), L.Dense(4, weights_of="a", inputs=["right"])
    layers = [L.Branches([left, L.BatchNorm()], [right, L.BatchNorm()], join=L.Add())]
    network = unsettle(timlet.Network(layers, inputs={"left": (3,), "right": (3,)}), np.random.default_rng(0))
    x = samples_for(network)
    np.testing.assert_allclose(deploy.fold(network).predict(x), network.predict(x), atol=1e-5)


def test_a_binary_siamese_network_is_packed_once():
    binary = {"binary": True, "bias": False}
    network = siamese([L.Conv2D(9, 3, **binary), L.BatchNorm(), L.Binarize(), L.Dropout(), L.Dense(8, **binary)])
    x, packed = samples_for(network), deploy.pack(network)
    assert packed.predict(x).tobytes() == network.predict(x).tobytes()
    assert weight_count(packed) == weight_count(network)
    assert sum(node.layer.type == "pack_bits" for node in packed.nodes) == 2


def test_a_sign_that_is_a_head_stays_float():
    layers = [L.Dense(9), L.Binarize(name="hash"), L.Dense(3, binary=True, bias=False)]
    network = timlet.Network(layers, (4,), heads=["hash"])
    x = samples_for(network)
    np.testing.assert_equal(deploy.pack(network).predict(x), network.predict(x))


def test_a_frozen_head_stays_frozen_in_fine_tuning():
    network = timlet.Network([L.Dense(4, name="z"), L.Dense(3), L.SoftmaxCost()], (5,), heads=["z"], frozen=["z"])
    x = samples_for(network)
    simulated = deploy.simulate(network, x).network
    before = {name: values.copy() for name, values in simulated.parameters.items()}
    timlet.Trainer(simulated, timlet.SGD(0.1)).step(x, np.arange(60) % 3)
    changed = {name for name, values in simulated.parameters.items() if (values != before[name]).any()}
    assert changed == {"dense2/weights", "dense2/bias"}


def test_quantize_scores_several_heads():
    network = two_of_each()
    assert network.storage.target_scaling["code"].tolist() == [[0] * 12, [1] * 12]  # it has no cost to scale by
    x = samples_for(network)
    y = {"activity": np.arange(60) % 4, "speed": x["profile"][:, :1]}
    result = timlet.quantize(network, timlet.datasets.Dataset((x, y), test=(x, y)))
    assert result.scores.cost_before == network.evaluate(x, y).cost
    assert result.scores.cost_after == result.network.evaluate(x, y).cost
    before, after = network.predict(x), result.network.predict(x)
    errors = [np.linalg.norm(after[head] - before[head]) / np.linalg.norm(before[head]) for head in before]
    assert result.scores.output_error == pytest.approx(max(errors), rel=1e-4)


def test_compare_names_a_mistake_at_the_second_input():
    network = two_of_each()
    x = samples_for(network)
    network = in_int8(network, x)
    timlet.dump(network.save("int8"), timlet.datasets.Dataset((x, None)), "dump")
    raw = {name: timlet.io.read("dump").arrays[f"{name}/raw"] for name in x}
    Path("device").mkdir()
    for given, expected in (
        (raw, (None, None)),
        (raw | {"profile": raw["profile"][:, ::-1]}, ("int8_profile", "rgb_bgr")),
    ):
        for name, values in network.feature_maps(given).items():
            if values.dtype == np.int8:
                values.tofile(f"device/{name}.bin")
        found = timlet.compare("dump", "device")
        assert (found.first_layer, found.cause) == expected


def test_a_header_and_frames_refuse_several_inputs():
    network = two_of_each()
    network = in_int8(network, samples_for(network))
    for call in (lambda: timlet.export(network, "weights.h"), lambda: frames(network, "frames.y")):
        with pytest.raises(timlet.TimletError, match=r"one input and one head, but .* the inputs .*imu.*profile"):
            call()


def test_a_named_input_and_head_are_exported():
    network = timlet.Network([L.Dense(4, name="z")], inputs={"imu": (5,)}, heads={"z": {"classes": list("abcd")}})
    timlet.export(in_int8(network, samples_for(network)), "weights.h")
    assert '{"a", "b", "c", "d"}' in Path("weights.h").read_text()


class Swish(timlet.Layer, type="own_swish"):
    elementwise = True

    def declare(self, x):
        return timlet.Spec(x, {"beta": timlet.Parameter((1,), init=1.5)})

    def forward(self, f):
        f.y[...] = f.x / (1 + np.exp(-f.beta * f.x))


def with_activation(layer):
    network = timlet.Network([L.Conv2D(4, 3), layer, L.Dense(3)], (5, 5, 2), scaling=None)
    return network, samples_for(network)["input"]


def test_a_users_activation_becomes_a_table_that_needs_no_class():
    network, x = with_activation(Swish(name="swish"))
    frozen = in_int8(network, x)
    tables = {node.name: node.table() for node in frozen.nodes}
    inputs = np.arange(-128, 128) * 2.0 ** -tables["conv1"]["dec"]
    expected = np.clip(inputs / (1 + np.exp(-1.5 * inputs)) * 2.0 ** tables["swish"]["dec"], -128, 127)
    np.testing.assert_allclose(frozen.parameters["swish/table"], expected, atol=0.501)
    assert tables["swish"]["type"] == "int8_lookup"
    assert abs(frozen.predict(x) - network.predict(x)).mean() < 0.03 * abs(network.predict(x)).mean()
    timlet.export(frozen, "weights.h")
    assert "swish_table[256]" in Path("weights.h").read_text()


def test_what_no_table_can_stand_for_is_refused():
    class Centred(Swish, type="own_centred"):
        elementwise = True

        def forward(self, f):
            f.y[...] = f.x - f.x.mean(-1, keepdims=True)

    class ByChannel(Swish, type="own_by_channel"):
        elementwise = True

        def declare(self, x):
            return timlet.Spec(x, {"beta": timlet.Parameter(x[-1:])})

    class Silent(Swish, type="own_silent"):
        pass

    for kind, message in ((Centred, "depend on more than"), (ByChannel, "by channel"), (Silent, "elementwise = True")):
        with pytest.raises(timlet.TimletError, match=message):
            deploy.simulate(*with_activation(kind()))


def test_a_subclass_is_neither_fused_nor_folded_as_its_base():
    class Twice(L.Dense, type="own_twice"):
        def forward(self, f):
            f.y[...] = 2 * f.x @ f.weights

    network = unsettle(timlet.Network(normed(Twice(4)), (3,), scaling=None), np.random.default_rng(0))
    x = samples_for(network)
    unfused = network.feature_maps(x)["relu1"]
    np.testing.assert_array_equal(network.predict(x), unfused)
    np.testing.assert_allclose(deploy.fold(network).predict(x), unfused, atol=1e-5)


def test_a_users_layer_writes_its_own_onnx():
    onnxruntime = pytest.importorskip("onnxruntime")

    class Written(Swish, type="own_written"):
        def to_onnx(self, graph, x):
            return graph.apply("Mul", x, graph.apply("Sigmoid", graph.apply("Mul", x, graph.parameter("beta"))))

    network, x = with_activation(Written())
    timlet.export(network, "m.onnx")
    (theirs,) = onnxruntime.InferenceSession("m.onnx").run(None, {"input": x})
    np.testing.assert_allclose(theirs, network.predict(x), atol=1e-5)
    with pytest.raises(timlet.TimletError, match="own_swish"):
        timlet.export(with_activation(Swish())[0], "other.onnx")
