"""Several inputs, several heads and shared weights, held against PyTorch."""

import shutil

import numpy as np
import pandas as pd
import pytest

import timlet
from tests.support import assert_same_end
from timlet import layers as L

RANDOM = np.random.default_rng(0)
X = {"imu": RANDOM.normal(size=(96, 32, 6)).astype("f4"), "profile": RANDOM.normal(size=(96, 3)).astype("f4")}
Y = {"activity": np.arange(96) % 4, "speed": X["profile"][:, :1] * 2}


def two_by_two(activity=None, **options):
    layers = [
        L.Conv2D(8, 5, inputs=["imu"]),
        L.GlobalAvgPool(name="motion"),
        L.Concat(inputs=["motion", "profile"]),
        L.Dense(32),
        L.ReLU(name="trunk"),
        L.Dense(4),
        L.SoftmaxCost(name="activity", **activity or {}),
        L.Dense(1, inputs=["trunk"]),
        L.MeanSquaredError(name="speed", weight=0.5),
    ]
    return timlet.Network(layers, inputs={"imu": (32, 6), "profile": (3,)}, **options)


def as_torch(torch, network):
    return {name: torch.tensor(values, dtype=torch.float64) for name, values in network.parameters.items()}


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("activity", [{}, {"class_weights": (1, 5, 0.5, 2), "ignore_label": 1}])
def test_two_inputs_and_two_heads_follow_pytorch(torch, shards, activity):
    network, functional = two_by_two(activity, scaling=None), torch.nn.functional
    p = {name: values.requires_grad_() for name, values in as_torch(torch, network).items()}
    optimizer = torch.optim.SGD(p.values(), 0.05, momentum=0.9)
    trainer = timlet.Trainer(network, timlet.SGD(0.05, momentum=0.9), 32, shards=shards)
    weights = torch.tensor(activity.get("class_weights", [1] * 4), dtype=torch.float64)
    for rows in np.random.default_rng(1).permutation(96).reshape(3, 32):
        imu, profile, speed = (torch.tensor(values[rows]).double() for values in (*X.values(), Y["speed"]))
        kernel = p["conv1/weights"].reshape(5, 6, 8).permute(2, 1, 0)
        motion = functional.conv1d(imu.transpose(1, 2), kernel, p["conv1/bias"]).mean(2)
        trunk = (torch.cat([motion, profile], 1) @ p["dense1/weights"] + p["dense1/bias"]).relu()
        logits, labels = trunk @ p["dense2/weights"] + p["dense2/bias"], torch.tensor(Y["activity"][rows])
        cost = functional.cross_entropy(logits, labels, weights, ignore_index=activity.get("ignore_label", -1))
        cost = cost + 0.5 * functional.mse_loss(trunk @ p["dense3/weights"] + p["dense3/bias"], speed)
        ours = trainer.step(*({name: values[rows] for name, values in each.items()} for each in (X, Y)))
        assert ours == pytest.approx(cost.item(), rel=1e-5)
        optimizer.zero_grad()
        cost.backward()
        optimizer.step()
    for name, values in network.parameters.items():
        np.testing.assert_allclose(values, p[name].detach(), atol=2e-6, err_msg=name)


@pytest.mark.parametrize("shards", [1, 2])
def test_two_inputs_and_two_heads_resume_to_the_same_bytes(shards):
    def train(run):
        trainer = timlet.Trainer(two_by_two(), timlet.Adam(0.01), 20, run, shards=shards, keep_last="all")
        return trainer.fit(X, Y, validation=(X, Y), epochs=3, save_every=4, progress=False)

    last = train("whole").history[-1]
    assert last.validation_cost == pytest.approx(last.validation_activity_cost + 0.5 * last.validation_speed_cost)
    assert last.train_cost == pytest.approx(last.train_activity_cost + 0.5 * last.train_speed_cost)
    assert last.validation_accuracy == last.validation_activity_accuracy
    shutil.copytree("whole", "cut", ignore=shutil.ignore_patterns("step-00000012", "step-00000015"))
    train("cut")
    assert_same_end("whole", "cut")
    assert timlet.replay("cut").reproduced
    assert {name: values.shape for name, values in timlet.load("cut").predict(X).items()} == {
        "activity": (96, 4),
        "speed": (96, 1),
    }


def test_a_tables_columns_go_to_inputs_and_heads():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, 3)), columns=["accel_x", "accel_y", "age"])
    frame["site"] = random.choice(["wrist", "hip"], 400)
    frame["activity"], frame["speed"] = np.where(frame.accel_x > 0, "run", "walk"), 10 * frame.age + 50
    frame.loc[3, "speed"] = np.nan
    frame.to_csv("log.csv", index=False)
    trunk = [L.Concat(inputs=["accel", "person"]), L.Dense(16), L.ReLU(name="trunk")]
    heads = [L.Dense(2), L.SoftmaxCost(name="activity"), L.Dense(1, inputs="trunk"), L.MeanSquaredError(name="speed")]
    network = timlet.Network([trunk, heads], inputs={"accel": (2,), "person": (3,)})
    trainer = timlet.Trainer(network, timlet.Adam(0.02), 32, "run", monitor="validation_speed_cost")
    result = trainer.fit("log.csv", epochs=20, progress=False)
    last, held_out = result.history[-1], len(result.held_out)
    assert held_out == 90  # rows are held out by their content, so it is only near a fifth of the 399
    assert last.validation_activity_accuracy > 0.9
    assert network.heads["activity"].target.classes == ("run", "walk")
    split, scores = timlet.evaluate("run", "log.csv")
    assert (split, scores.samples, scores.cost) == ("validation", held_out, last.validation_cost)
    speeds = timlet.load("run").predict(frame[["site", "age", "accel_y", "accel_x"]])["speed"]
    assert np.nanmean(np.abs(speeds[:, 0] - frame.speed)) < 1


def siamese(*more):
    tower = [L.Dense(8), *more, L.Tanh(), L.Dense(4)]
    layers = [L.Shared(tower, ["left", "right"], L.Multiply()), L.Dense(1), L.SigmoidCost()]
    return timlet.Network(layers, inputs={"left": (5,), "right": (5,)}, scaling=None)


def test_a_siamese_network_follows_pytorch(torch):
    network, functional = siamese(L.BatchNorm()), torch.nn.functional
    assert {name.partition("/")[0] for name in network.parameters} == {"dense1", "batch_norm1", "dense2", "dense5"}
    p = as_torch(torch, network)
    trained = [values.requires_grad_() for name, values in p.items() if not name.endswith(("mean", "variance"))]
    optimizer, trainer = torch.optim.SGD(trained, 0.1), timlet.Trainer(network, timlet.SGD(0.1), 16)

    def tower(x):
        norm = (p[f"batch_norm1/{slot}"] for slot in ("mean", "variance", "gamma", "beta"))
        x = functional.batch_norm(torch.tensor(x) @ p["dense1/weights"] + p["dense1/bias"], *norm, True, 0.1, 1e-3)
        return x.tanh() @ p["dense2/weights"] + p["dense2/bias"]

    for _ in range(3):
        (left, right), same = RANDOM.normal(size=(2, 16, 5)), RANDOM.integers(2, size=(16, 1)) * 1.0
        logits = (tower(left) * tower(right)) @ p["dense5/weights"] + p["dense5/bias"]
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, torch.tensor(same)).backward()
        optimizer.step()
        trainer.step({"left": left, "right": right}, same)
    for name, values in network.parameters.items():
        np.testing.assert_allclose(values, p[name].detach(), atol=2e-6, err_msg=name)


class Lookup(timlet.Layer, type="lookup"):
    input_dtype = np.int32

    def declare(self, x):
        return timlet.Spec((*x, 2), {"table": timlet.Parameter((3, 2), timlet.Normal(1))})

    def forward(self, f):
        f.y[...] = f.table[f.x - 2**30]

    def backward(self, f):
        np.add.at(f.dtable, f.x - 2**30, f.dy)


def test_whole_numbers_reach_their_layer_unscaled_and_with_every_digit():
    network = timlet.Network([Lookup(), L.Dense(3), L.SoftmaxCost()], inputs={"ids": timlet.Input((2,), "int32")})
    ids = RANDOM.integers(3, size=(200, 2))
    timlet.Trainer(network, timlet.Adam(0.1), 32, "run").fit(ids + 2**30, ids[:, 0], epochs=5, progress=False)
    assert timlet.load("run").evaluate(ids + 2**30, ids[:, 0]).accuracy == 1
    with pytest.raises(timlet.TimletError, match=r"sample 0 holds 0\.5 at .0., which is not an int32"):
        network.predict([[0.5, 1]])


def test_an_auto_encoder_beside_a_classifier_and_an_output_without_a_cost():
    layers = [L.Dense(4, name="code"), L.Dense(3), L.MeanSquaredError(target="input", name="again")]
    layers += [L.Dense(2, inputs="code", name="spare"), L.Dense(2, inputs="code"), L.SoftmaxCost(name="sign")]
    network, x = timlet.Network(layers, (3,), heads=["spare"]), X["profile"] * 10 + 100
    spare = network.parameters["spare/weights"].copy()
    timlet.Trainer(network, timlet.Adam(0.05), 16).fit(x, x[:, 0] > 100, epochs=40, progress=False)
    outputs = network.predict(x)
    assert np.abs(outputs["again"] - x).mean() < 1
    assert (outputs["sign"].argmax(1) == (x[:, 0] > 100)).mean() > 0.9
    assert np.array_equal(network.parameters["spare/weights"], spare)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda net: net.predict(X["imu"]), 'give the samples as {"imu": ..., "profile": ...}'),
        (lambda net: net.predict({"imu": X["imu"], "profil": 0}), "the input 'profile'; did you mean 'profil'"),
        (lambda net: net.predict(X | {"profile": X["profile"][:5]}), "imu has 96, profile has 5"),
        (lambda net: net.predict(X | {"profile": X["imu"]}), "profile: each sample has the shape 32x6"),
        (lambda net: net.evaluate(X, Y | {"activity": Y["activity"] + 1}), "activity: sample 3 has the label 4"),
        (lambda net: net.evaluate(X, Y["activity"]), "2 heads, so give the labels as"),
        (lambda net: net.input_shape, "one input, but it has 2: imu, profile"),
        (lambda net: timlet.Trainer(net, timlet.SGD(), monitor="validation_sped_cost"), "validation_speed_cost"),
        (lambda _: two_by_two(classes=["abcd"]), "classes belongs in heads"),
        (lambda _: timlet.Network([L.Dense(2)], inputs={"a": (1,), "b": (1,)}), "no layer reads the input b"),
        (lambda _: timlet.Network([L.Dense(2), L.Dense(3, weights_of="dense1")], (2,)), "has weights of 2x2"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(timlet.TimletError) as caught:
        call(two_by_two())
    assert words in str(caught.value)


def test_inputs_that_enter_the_same_weights_are_scaled_alike():
    towers = L.Shared([L.Flatten(), L.Dense(4)], ["left", "right"], L.Multiply(name="pair"))
    layers = [towers, L.Concat(inputs=["pair", "other"]), L.Dense(1), L.SigmoidCost()]
    network = timlet.Network(layers, inputs=dict.fromkeys(["left", "right", "other"], (5,)))
    random = np.random.default_rng(0)
    x = {name: random.normal(3 * n, 1 + n, (40, 5)) for n, name in enumerate(network.inputs)}
    timlet.Trainer(network, timlet.Adam()).fit(x, np.arange(40) % 2, epochs=1)
    swapped = x | {"left": x["right"], "right": x["left"]}
    assert np.array_equal(network.predict(swapped), network.predict(x))
    assert network.inputs["other"].scaling.mean == pytest.approx(x["other"].mean(0), rel=1e-5)


def test_text_columns_that_enter_the_same_weights_need_the_same_categories():
    def fit(right):
        layers = [L.Shared([L.Dense(4)], ["left", "right"], L.Multiply()), L.Dense(1), L.SigmoidCost()]
        network = timlet.Network(layers, inputs={"left": (2,), "right": (2,)})
        table = pd.DataFrame({"left_kind": list("ab" * 10), "right_kind": list(right * 10)})
        timlet.Trainer(network, timlet.Adam()).fit(table, np.arange(20) % 2, epochs=1)

    fit("ba")
    with pytest.raises(timlet.TimletError, match="left_kind and right_kind enter the same weights"):
        fit("bc")
