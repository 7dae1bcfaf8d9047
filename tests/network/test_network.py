import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import timlet
from tests.random_networks import random_network
from tests.support import python, small_network
from timlet import TimletError
from timlet import layers as L


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([L.MaxPool(2), L.Conv2D(4, 5)], r"layer 2 \(conv1\): its 5x5 window doesn't fit in its 4x4x1 input"),
        (
            [L.Flatten(), L.MaxPool(2)],
            r"layer 2 \(max_pool1\): needs an input of height x width x channels, or .*, but gets 64",
        ),
        ([L.Reshape((5, 13))], r"layer 1 \(reshape1\): shape \[5, 13\] holds 65 values, but its 8x8x1 input has 64"),
        ([L.Reshape((5, -1))], "holds a multiple of 5 values"),
        ([L.Reshape((-1, -1))], "-1 only once"),
        ([L.ReLU(name="a"), L.ReLU(name="a")], r"layer 2 \(a\): the name 'a' is already taken"),
        ([L.ReLU(name="input")], "already taken"),
        ([L.ReLU(inputs=["inptu"])], "no layer called 'inptu' for it to read; did you mean 'input'"),
        ([L.ReLU(), L.ReLU(inputs=["input"])], r"layer 1 \(relu1\): it is unused"),
        ([L.ReLU(inputs="b", name="a"), L.ReLU(name="b"), L.ReLU()], r"layer 1 \(a\): .* cycle: a -> b -> a"),
        ([L.ReLU(inputs="relu1")], "cycle: relu1 -> relu1"),
        ([L.Residual(L.Conv2D(4, 3))], r"layer 2 \(add1\): .* one shape, but conv1 is 6x6x4 and input is 8x8x1"),
        ([L.Branches(L.MaxPool(2), [], join=L.Concat())], "differ only along axis 2, but max_pool1 is 4x4x1 and input"),
        ([L.ReLU(), L.Add()], r"layer 2 \(add1\): takes two inputs or more"),
        ([L.ReLU(inputs=["input", "input"])], "takes one input, not 2"),
        ([L.MaxPool(2, padding=2)], "each pad must be smaller than the window"),
        ([L.Reshape((8, 8)), L.Conv2D(1, (3, 3))], "its 8x8 input is a signal, so give one number"),
        ([L.Conv2D(1, 3, dilation=4)], "its 9x9 window doesn't fit"),
        ([L.Permute((1, 2, 3))], "axes must list 0 to 2 once each"),
        ([L.Binarize((0, 1))], "threshold has 2 values, but its input has 1 channels"),
        ([L.Dense(3), L.SoftmaxCost((1, 2))], "class_weights must have a value for each of the 3 classes"),
        ([L.Dense(63), L.MeanSquaredError("input")], "its target is the network's 8x8x1 input, but it gets 63"),
        ([L.Dense(3), L.SoftmaxCost(), L.ReLU()], "must be the last"),
        ([L.Dense(1), L.SoftmaxCost()], "at least 2 classes"),
        ([L.Dense(1 << 20), L.Dense(1 << 20)], r"layer 2 \(dense2\): brings the network to .* the limit is"),
        ([L.ReLU], r"layer 1: expected a layer, such as ReLU\(\)"),
        ([], "from 1 to"),
    ],
)
def test_a_bad_network_is_refused_by_layer(layers, message):
    with pytest.raises(TimletError, match=message):
        timlet.Network(layers, (8, 8, 1))


def test_default_names_step_around_given_ones():
    network = timlet.Network([L.Dense(2), L.Dense(2, name="dense1"), L.Dense(2)], [2])
    assert [node.name for node in network.nodes] == ["dense2", "dense1", "dense3"]


def test_weights_start_from_the_seed_and_the_name_alone():
    def weights(seed, *before):
        return timlet.Network([*before, L.Dense(200, name="d")], [100], seed).parameters["d/weights"]

    assert np.array_equal(weights(0), weights(0, L.Dense(100)))
    assert abs(np.corrcoef(weights(0).ravel(), weights(1).ravel())[0, 1]) < 0.03
    assert weights(0).var() == pytest.approx(2 / 300, rel=0.03)
    assert abs(weights(0).mean()) < 0.002


@pytest.mark.parametrize("seed", range(8))
def test_a_samples_outputs_dont_depend_on_its_batch(seed):
    random = np.random.default_rng(seed)
    network, *_ = random_network(random)
    x = random.standard_normal((300, *network.input_shape))
    whole = network.predict(x)
    assert whole.dtype == np.float32
    for part in (slice(0, 1), slice(290, 297), slice(5, 5)):
        assert network.predict(x[part]).tobytes() == whole[part].tobytes()


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.reshape(-1, 8, 8),
        lambda x: x.reshape(-1, 64),
        lambda x: x.reshape(-1, 1, 8, 8),
        lambda x: np.asfortranarray(x, ">f8"),
        lambda x: x.tolist(),
    ],
)
def test_samples_may_come_in_any_unambiguous_form(digits, form):
    network, x = small_network(), digits.test.x[:9]
    assert np.array_equal(network.predict(form(x)), network.predict(x))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 5, 4, 3)), "each sample has the shape 5x4x3"),
        (np.zeros((4, 5, 3)), r"one sample of shape 4x5x3, not a batch .* x\[None\]"),
        ([["a"]], "they are text"),
        ([[1, 2], [3]], "not all of one shape"),
    ],
)
def test_samples_that_dont_fit_are_refused(x, message):
    with pytest.raises(TimletError, match=message):
        timlet.Network([L.ReLU()], (4, 5, 3)).predict(x)


def test_evaluation_matches_a_count_by_hand():
    network = timlet.Network([L.SoftmaxCost()], [3], classes=["a", "b", "c"])
    x = np.log([[0.5, 0.25, 0.25], [0.5, 0.25, 0.25], [0.25, 0.5, 0.25], [0.5, 0.25, 0.25]])
    result = network.evaluate(np.tile(x, (100, 1)), [0, 1, 1, 1] * 100)
    assert (result.samples, result.accuracy) == (400, 0.5)
    assert result.cost == pytest.approx(1.5 * np.log(2))
    assert [tuple(vars(score).values()) for score in result.classes] == [
        ("a", 100, 1, 1 / 3),
        ("b", 300, 1 / 3, 1),
        ("c", 0, None, None),
    ]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
def test_a_copy_has_weights_of_its_own(digits, duplicate):
    network = small_network(scaling=timlet.Scaling(4, 6))
    before = network.predict(digits.test.x)
    copied = duplicate(network)
    network.parameters["dense1/bias"][0] = 9
    assert np.array_equal(copied.predict(digits.test.x), before)
    assert not np.array_equal(network.predict(digits.test.x), before)


def test_threads_can_share_a_network(digits):
    network, inputs = small_network(), np.array_split(digits.train.x, 40)
    with ThreadPoolExecutor(4) as threads:
        assert np.array_equal(
            np.concatenate(list(threads.map(network.predict, inputs))), network.predict(digits.train.x)
        )


def test_building_saving_and_reading_need_no_compiler():
    script = """
import sys
sys.modules["numba"] = sys.modules["llvmlite"] = None
import timlet.cli
from tests.support import small_network
small_network().save("net")
assert timlet.load("net").output_shape == (10,)
sys.exit(sum(timlet.cli.main(words.split()) for words in ["inspect net", "verify net", "diff net net"]))
"""
    assert "conv1/weights" in python("-c", script)[0]


def test_samples_whose_shape_proves_their_channels_first_are_transposed_as_fit_does():
    network, x = timlet.Network([L.Dense(2), L.SoftmaxCost()], (4, 5, 3)), np.arange(120.0).reshape(2, 3, 4, 5)
    np.testing.assert_array_equal(network.predict(x), network.predict(x.transpose(0, 2, 3, 1)))
