"""Several inputs and heads, and shared weights, against Keras, PyTorch and ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper

import timlet
from tests.interop.support import assert_close, node, runtime_outputs, types_of, write_model
from timlet import TimletError
from timlet import layers as L
from timlet.interop.onnx.emitters import EMITTERS

pytestmark = pytest.mark.filterwarnings(
    "ignore:::keras", "ignore:::torch", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


def samples(**shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(1, 2, (12, *shape)).astype(np.float32) for name, shape in shapes.items()}


def assert_all_close(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert_close(found[name], np.asarray(values))


def owners(network):
    return {each.name: each.owner for each in network.nodes if each.layer.weights_of}


def activity_network():
    """A trained network with two inputs and two heads, and its data."""
    cost = L.SoftmaxCost(name="activity", class_weights=(1, 2, 1, 3), label_smoothing=0.1, ignore_label=3)
    network = timlet.Network(
        [L.Conv2D(8, (5, 1), inputs=["imu"]), L.GlobalAvgPool(name="motion"),
         L.Concat(inputs=["motion", "profile"]), L.Dense(32), L.ReLU(name="trunk"), L.Dense(4), cost,
         L.Dense(1, inputs=["trunk"]), L.MeanSquaredError(name="speed", weight=0.5)],
        inputs={"imu": (128, 6), "profile": (3,)}, heads={"activity": {"classes": ["sit", "walk", "run", "other"]}},
    )  # fmt: skip
    x, y = samples(imu=(128, 6), profile=(3,)), {"activity": np.arange(12) % 4, "speed": np.arange(12.0) * 9}
    timlet.Trainer(network, timlet.Adam()).fit(x, y, epochs=1, progress=False)
    return network, x, y


def siamese_network():
    tower = [L.Conv2D(3, 2, name="conv"), L.BatchNorm(name="norm"), L.ReLU(), L.Flatten(), L.Dense(4, name="code")]
    layers = [L.Shared(tower, inputs=["left", "right"], join=L.Concat()), L.Dense(1), L.SigmoidCost()]
    network = timlet.Network(layers, inputs={"left": (4, 5, 2), "right": (4, 5, 2)})
    x, y = samples(left=(4, 5, 2), right=(4, 5, 2)), np.arange(12) % 2
    timlet.Trainer(network, timlet.Adam()).fit(x, y, epochs=1, progress=False)
    return network, x, y


@pytest.mark.parametrize("build", [activity_network, siamese_network])
@pytest.mark.parametrize("suffix", ["onnx", "safetensors"])
def test_a_round_trip_keeps_the_network_and_how_it_trains(build, suffix):
    network, x, y = build()
    back = timlet.import_model(timlet.export(network, f"net.{suffix}").path)
    assert [each.table() for each in back.nodes] == [each.table() for each in network.nodes]
    assert [head.target.classes for head in back.heads.values()] == [h.target.classes for h in network.heads.values()]
    np.testing.assert_equal(dict(back.parameters), dict(network.parameters))
    assert_all_close(back.feature_maps(x), network.feature_maps(x))
    for each in (network, back):
        timlet.Trainer(each, timlet.SGD(0.1), batch_size=12).step(x, y)
    assert_all_close(dict(back.parameters), dict(network.parameters))


def test_onnx_runtime_takes_and_gives_the_networks_names():
    network, x, _ = activity_network()
    onnx.checker.check_model(model := onnx.load(timlet.export(network, "net.onnx").path), full_check=True)
    assert_all_close(runtime_outputs("net.onnx", x), network.predict(x))
    heads = json.loads({entry.key: entry.value for entry in model.metadata_props}["heads"])
    assert (heads["activity"]["classes"][1], heads["speed"]["cost"]["weight"]) == ("walk", 0.5)
    speed = timlet.import_model("net.onnx", output="speed")
    assert_close(speed.predict(x), network.predict(x)["speed"])


def test_shared_weights_are_stored_once():
    network, x, _ = siamese_network()
    graph = onnx.load(timlet.export(network, "net.onnx").path).graph
    for operator in ("Conv", "BatchNormalization"):
        first, second = (each.input[1:] for each in graph.node if each.op_type == operator)
        assert first == second
    assert_close(runtime_outputs("net.onnx", x)["output"], network.predict(x))
    np.testing.assert_equal(dict(np.load(timlet.export(network, "net.npz").path)), dict(network.parameters))


def test_heads_with_no_cost_or_one_tensor_or_an_input_for_a_target():
    network = timlet.Network(
        [L.Add(inputs=["a", "b"]), L.Dense(3, name="code"), L.MeanSquaredError(name="again", target="b"),
         L.MeanSquaredError(name="same", inputs=["code"]), L.Dropout(0.5, name="echo", inputs=["a"])],
        inputs={"a": (3,), "b": timlet.Input((3,), scaling=timlet.Scaling(2.0, 3.0))}, heads=["code"],
    )  # fmt: skip
    x = samples(a=(3,), b=(3,))
    back = timlet.import_model(timlet.export(network, "net.onnx").path)
    assert_all_close(runtime_outputs("net.onnx", x), network.predict(x))
    assert_all_close(back.predict(x), network.predict(x))
    assert back.evaluate(x, x["a"]).cost == pytest.approx(network.evaluate(x, x["a"]).cost, rel=1e-5)


def test_an_input_of_whole_numbers_keeps_its_type(monkeypatch):
    class Lookup(timlet.Layer, type="lookup_for_export"):
        input_dtype = np.int32

        def declare(self, x):
            return timlet.Spec(x)

        def forward(self, f):
            f.y[...] = f.x

    monkeypatch.setitem(EMITTERS, Lookup.type, lambda g, layer, x: g.apply("Cast", x, to=onnx.TensorProto.FLOAT))
    inputs = {"ids": timlet.Input((3,), dtype="int32"), "x": (3,)}
    network = timlet.Network([Lookup(name="found"), L.Add(inputs=["found", "x"])], inputs=inputs)
    x = samples(x=(3,)) | {"ids": np.arange(36, dtype=np.int32).reshape(12, 3)}
    timlet.export(network, "net.onnx")
    assert_close(runtime_outputs("net.onnx", x)["output"], x["x"] + x["ids"])
    assert_close(timlet.import_model("net.onnx").predict(x), x["x"] + x["ids"])


def test_frozen_layers_come_back():
    network = timlet.Network([L.Dense(3, name="base"), L.Dense(2), L.SoftmaxCost(ignore_label=7)], [4], frozen=["base"])
    back = timlet.import_model(timlet.export(network, "net.onnx").path, cost="softmax_cost")
    assert (back.settings.frozen, back.cost.ignore_label) == (("base",), 7)


def test_a_file_with_only_the_short_metadata():
    network = timlet.Network([L.Dense(2), L.MeanSquaredError(target="input")], [2], classes=["u", "v"])
    model = onnx.load(timlet.export(network, "net.onnx").path)
    helper.set_model_props(model, {"classes": '["u", "v"]', "cost": '"reconstruction"'})
    onnx.save(model, "net.onnx")
    back = timlet.import_model("net.onnx")
    assert (back.classes, back.cost.target) == (["u", "v"], "input")


def test_a_recipe_leaves_the_saved_scalings_and_classes():
    network, x, _ = activity_network()
    timlet.export(network, "net.safetensors")
    layers = network.save("net").joinpath("level1.toml").read_text().partition("[[layer]]")
    Path("recipe.toml").write_text("[network]\ninputs = { imu = [128, 6], profile = [3] }\n" + "".join(layers[1:]))
    back = timlet.import_model("net.safetensors", recipe="recipe.toml")
    assert_all_close(back.predict(x), network.predict(x))
    assert back.heads["activity"].target.classes[0] == "sit"


def keras_model(keras, keyed):
    """A nested tower with two outputs, used on two inputs, and three outputs of which one has no loss."""
    k = keras.layers
    start = k.Input((6, 2))
    hidden = k.BatchNormalization(name="norm")(k.Conv1D(3, 2, name="conv")(start))
    tower = keras.Model(start, [k.GlobalAveragePooling1D()(hidden), k.Dense(3, name="code")(k.Flatten()(hidden))])
    inputs = {"right": k.Input((6, 2), name="right"), "left": k.Input((6, 2), name="left")}
    (a, b), (c, d) = tower(k.Rescaling(0.5)(inputs["left"])), tower(inputs["right"])
    trunk = k.Dense(5, "sigmoid", name="trunk")(k.Concatenate()([a, k.Subtract()([b, d]), c]))
    outputs = {"speed": k.Dense(1, name="speed")(trunk), "kind": k.Dense(3, "softmax", name="kind")(trunk)}
    outputs["trunk"] = trunk
    model = keras.Model(inputs, outputs) if keyed else keras.Model([*inputs.values()], [*outputs.values()])
    losses = {"speed": keras.losses.MeanSquaredError(), "kind": "sparse_categorical_crossentropy"}
    if keyed:
        model.compile(loss=losses, loss_weights={"speed": 0.25, "kind": 2.0})
    else:
        model.compile(loss=[*losses.values(), None], loss_weights=[0.25, 2.0, 1.0])
    return model


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize("keyed", [False, True])
def test_keras_outputs_losses_and_shared_layers(keras, keyed, suffix):
    model = keras_model(keras, keyed)
    model.save(f"model.{suffix}")
    network = timlet.import_model(f"model.{suffix}")
    x, y = samples(right=(6, 2), left=(6, 2)), {"speed": np.arange(12.0)[:, None], "kind": np.arange(12) % 3}
    theirs = model.predict(x if keyed else [*x.values()], verbose=0)
    theirs = theirs if keyed else dict(zip(["speed", "kind", "trunk"], theirs, strict=True))
    assert_all_close(network.predict(x), theirs)
    assert sorted(owners(network).values()) == ["code", "conv", "norm"]
    assert sum(values.size for values in network.parameters.values()) == model.count_params()
    assert (network.inputs["left"].scaling, network.inputs["right"].scaling) == (timlet.Scaling(0, 2), "none")
    squared, crossed = np.square(theirs["speed"] - y["speed"]), -np.log(theirs["kind"][np.arange(12), y["kind"]])
    assert network.evaluate(x, y).cost == pytest.approx(0.25 * squared.mean() + 2 * crossed.mean(), rel=1e-5)


def test_options_name_their_input_or_head(keras, command):
    keras_model(keras, keyed=False).save("model.keras")
    printed = command(
        "import model.keras --out net --mean right=1,2 --scale right=1/4 --std left=3 --classes kind=<=5,6,>6 "
        "--output kind --output speed"
    )
    network = timlet.load("net")
    assert [each.scaling for each in network.inputs.values()] == [timlet.Scaling((1, 2), 4), timlet.Scaling(0, 6)]
    assert (sorted(network.heads), network.heads["kind"].target.classes) == (["kind", "speed"], ("<=5", "6", ">6"))
    assert "input:  left, 6x2, scaled as" in printed.out
    assert "--cost trunk=softmax_cost" in command("import model.keras --out all").err
    for options, message in {
        "--mean 3": "2 inputs (right, left), so say which one mean is for",
        "--cost sped=sigmoid_cost": "no head 'sped'; did you mean 'speed'",
        "--cost trunk=reconstruction": "name the one to reconstruct",
        "--mean 3 --mean left=3": "both with a name and without",
    }.items():
        assert message in command(f"import model.keras --out bad {options}", 2).err
    command("import model.keras --out one --output kind --classes k=1,k=2,k=3")
    assert timlet.load("one").classes == ["k=1", "k=2", "k=3"]


def test_an_input_that_the_chosen_output_does_not_need_is_left_out(keras):
    k = keras.layers
    a, b = k.Input((3,), name="a"), k.Input((None, 2), name="b")
    stacked = k.RNN([k.GRUCell(2), k.GRUCell(2)], name="second")  # which timlet lacks
    keras.Model([a, b], [k.Dense(2, name="first")(a), stacked(b)]).save("model.keras")
    with pytest.raises(TimletError, match=r"b: the model's input is \?x2"):
        timlet.import_model("model.keras")
    with pytest.raises(TimletError, match=r"RNN.*\(first, second\), choose them with output="):
        timlet.import_model("model.keras", input_shape={"b": (5, 2)})
    assert timlet.import_model("model.keras", output="first").settings.input_shape == (3,)


def pytorch_model(torch):
    nn = torch.nn

    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.tower = nn.Sequential(nn.Conv2d(2, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(36, 4))
            self.norms = nn.ModuleList([nn.LayerNorm(4), nn.LayerNorm(4)])  # equal, but not the same
            self.signal, self.kind, self.speed = nn.Conv1d(2, 4, 3), nn.Linear(13, 3), nn.Linear(13, 1)

        def forward(self, left, right, imu, age):
            codes = [norm(self.tower(x)) for norm, x in zip(self.norms, (left, right), strict=True)]
            joined = torch.cat([*codes, self.signal(imu).mean(2), age[:, None]], 1)
            return self.kind(joined), self.speed(joined)

    torch.manual_seed(0)
    return Pair().eval()


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_siamese_network_from_pytorch_takes_its_training_step(torch, dynamo):
    model, x = pytorch_model(torch), samples(left=(2, 4, 5), right=(2, 4, 5), imu=(2, 9), age=())
    tensors = tuple(map(torch.tensor, x.values()))
    torch.onnx.export(model, tensors, "m.onnx", input_names=[*x], output_names=["kind", "speed"], dynamo=dynamo)
    network = timlet.import_model("m.onnx", cost={"kind": "softmax_cost", "speed": "mean_squared_error"})
    assert [each.shape for each in network.inputs.values()] == [(4, 5, 2), (4, 5, 2), (9, 2), (1,)]
    assert "permute" not in types_of(network)
    assert sorted(owners(network).values()) == ["tower.0", "tower.3"]
    x = {name: np.moveaxis(values, 1, -1) if values.ndim > 1 else values for name, values in x.items()}
    y = {"kind": np.arange(12) % 3, "speed": np.linspace(0, 1, 12, dtype=np.float32)[:, None]}
    timlet.Trainer(network, timlet.SGD(0.1, momentum=0), batch_size=12).step(x, y)
    (kind, speed), losses = model(*tensors), torch.nn.functional
    (losses.cross_entropy(kind, torch.tensor(y["kind"])) + losses.mse_loss(speed, torch.tensor(y["speed"]))).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    with torch.no_grad():
        kind, speed = model(*tensors)
        assert_all_close(network.predict(x), {"kind": kind.softmax(1), "speed": speed})


def test_a_state_dict_fills_a_recipe_with_shared_layers():
    weights, x = samples(w=(3,))["w"][:2], samples(a=(3,), b=(3,))
    safetensors.numpy.save_file({"fc.weight": weights}, "weights.safetensors")
    Path("recipe.toml").write_text("""
        network.inputs = { a = [3], b = [3] }
        layer = [{ type = "dense", name = "fc", units = 2, bias = false },
                 { type = "dense", name = "twin", units = 2, bias = false, inputs = ["b"], weights_of = "fc" },
                 { type = "multiply", inputs = ["fc", "twin"] }]""")
    network = timlet.import_model("weights.safetensors", recipe="recipe.toml", std={"b": 2})
    assert owners(network) == {"twin": "fc"}
    assert_close(network.predict(x), (x["a"] @ weights.T) * (x["b"] / 2 @ weights.T))


def test_weights_that_are_used_in_two_ways_train_apart(capsys):
    nodes = [node("Gemm", "x,w", "h"), node("Gemm", "h,w", "y", transB=1)]
    network = timlet.import_model(write_model(nodes, ["n", 12], w=samples(w=(3,))["w"]))
    assert not owners(network)
    assert "dense2 uses the weights of dense1 in another way" in capsys.readouterr().err


def test_inputs_must_agree_on_the_batch():
    model = onnx.load(write_model([node("Add", "x,table", "y")], ["n", 3]))
    model.graph.input.append(helper.make_tensor_value_info("table", onnx.TensorProto.FLOAT, [3]))
    onnx.save(model, "model.onnx")
    with pytest.raises(TimletError, match="must count the samples, but x has any number, table has 3"):
        timlet.import_model("model.onnx")
