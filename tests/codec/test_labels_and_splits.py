from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.datasets.support import dense_network, trained
from tests.support import assert_same_end, small_network
from timlet import TimletError, datasets
from timlet import layers as L
from timlet.codec.targets import classes as label_checks
from timlet.kernels.operands import TOTALS
from timlet.trainer.feed import Feed

NUMBERS = np.arange(60) % 3
X = np.eye(3)[NUMBERS] + np.random.default_rng(0).normal(0, 0.05, (60, 3))


@pytest.mark.parametrize("values", [[1, 2, 3], [-1, 0, 1], [7, 42, 1000], np.float32([0.1, 0.5, 2]), ["a", "b", "c"]])
def test_labels_are_the_users_own_values(values):
    y = np.array(values)[NUMBERS]
    trained(datasets.load((X, y)), 3, epochs=10).save("saved")
    network, names = timlet.load("saved"), [str(value).removesuffix(".0") for value in values]
    assert timlet.predict(network, X[:3])[0].classes.tolist() == names
    some = NUMBERS < 2  # by itself, such a set could pass for class numbers
    assert network.evaluate(X[some], y[some]).confusion == [[20, 0, 0], [0, 20, 0], [0, 0, 0]]
    assert timlet.evaluate(network, (X[some], y[some]))[1].accuracy == 1
    with pytest.raises(TimletError, match=f"sample 1 has the label .*, but the classes are {', '.join(names)}"):
        network.evaluate(X[:2], [values[0], values[2] * 2])


def test_class_names_that_look_like_numbers_dont_change_class_numbers():
    network = trained(datasets.load((X, NUMBERS)), 3, epochs=10, classes=[1, 2, 3])
    assert network.evaluate(X[NUMBERS > 0], NUMBERS[NUMBERS > 0]).accuracy == 1


def test_numbers_dont_match_where_names_contradict_them():
    network = dense_network([3], 3, classes=["a", "b", "c"])
    assert timlet.evaluate(network, datasets.Dataset((X, NUMBERS), classes=["a", "b", "sea"]))[1].samples == 60
    with pytest.raises(TimletError, match="no class called 'sea', and numbers the others differently"):
        timlet.evaluate(network, datasets.Dataset((X, NUMBERS), classes=["b", "a", "sea"]))


def test_own_values_with_names_for_them():
    np.savez("d.npz", x=X, y=NUMBERS + 1, classes=["a", "b", "c"])
    network = trained(datasets.load("d.npz"), 3, epochs=10)
    assert (network.classes, network.evaluate(X[:2], [1, 2]).accuracy) == (["a", "b", "c"], 1)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.eye(3)[NUMBERS] * 0.9, "sample 0 has the label 0.9, but a one-hot label has a 1 and otherwise 0"),
        (np.arange(60) % 4 + 1, "sample 2 has the label 3, but the network has 3 outputs"),
        (list("abcd") * 15, r"4 different classes \(a, b, c, d\), but the network has 3 outputs"),
    ],
)
def test_labels_that_fit_no_rule(y, message):
    with pytest.raises(TimletError, match=message):
        trained(datasets.load((X, y)), 3)


@pytest.mark.parametrize("in_memory", [1, 1 << 24])
def test_masks_with_own_values_and_an_ignored_one(in_memory, monkeypatch):
    monkeypatch.setattr(label_checks, "_VALUES_IN_MEMORY", in_memory)
    numbers = np.random.default_rng(0).integers(0, 3, (20, 4, 5, 1))
    network = timlet.Network([L.Conv2D(2, 1), L.SoftmaxCost(ignore_label=255)], (4, 5, 1))
    feed = Feed(datasets.Dataset((numbers, np.uint8([0, 128, 255])[numbers])), network)
    assert feed.network_settings.classes == ("0", "128")
    assert np.array_equal(feed.train["softmax_cost1"], np.array([0, 1, 255])[numbers[..., 0]])


@pytest.mark.parametrize(
    ("data", "needed", "sizes"),
    [
        (datasets.Dataset((X, NUMBERS)), False, (60, 0)),
        (datasets.Dataset((X, NUMBERS)), True, (48, 12)),
        (datasets.load((X, NUMBERS)), False, (48, 12)),
        (datasets.load((X, NUMBERS), hold_out=0), False, (60, 0)),
        (datasets.load((X, NUMBERS), hold_out=0.5), False, (28, 32)),
        (datasets.load(datasets.Dataset((X, NUMBERS), None, (X, NUMBERS))), False, (60, 0)),
        (datasets.load(datasets.Dataset((X, NUMBERS), None, (X, NUMBERS))), True, (48, 12)),
        (datasets.load(datasets.Dataset((X, NUMBERS), (X[:5], NUMBERS[:5]))), True, (60, 5)),
    ],
)
def test_when_samples_are_held_out(data, needed, sizes):
    feed = Feed(data, dense_network([3], 3), needs_validation=needed)
    assert (feed.train.size, feed.validation.size if feed.validation else 0) == sizes
    if sum(sizes) == 60 and feed.validation:
        assert sorted([*feed.train["input"][:, 0], *feed.validation["input"][:, 0]]) == sorted(X[:, 0])


def test_a_rule_that_needs_validation_data_is_told_if_there_is_none():
    with pytest.raises(TimletError, match="need validation data"):
        Feed(datasets.load((X, NUMBERS), hold_out=0), dense_network([3], 3), needs_validation=True)


def test_a_loaded_trainer_parts_the_data_as_its_run_did(digits):
    x, y = digits.test
    np.savez("d.npz", x=x, y=y)
    for run, first, then in (("a", ["d.npz"], [x, y]), ("b", [x, y], ["d.npz"])):
        timlet.Trainer(small_network(), timlet.Adam(), 100, f"whole-{run}").fit(*first, epochs=2)
        timlet.Trainer(small_network(), timlet.Adam(), 100, run).fit(*first, epochs=1)
        timlet.Trainer.load(run).fit(*then, epochs=2)
        assert_same_end(run, f"whole-{run}")


def test_an_auto_encoder_needs_no_labels():
    np.save("clips.npy", X)
    network = trained(datasets.load("clips.npy"), 3, L.MeanSquaredError(target="input"))
    split, scores = timlet.evaluate(network, "clips.npy")
    assert (split, scores.samples, scores.accuracy) == ("validation", 12, None)


@pytest.mark.parametrize("ending", [[], [L.Softmax()]])
def test_a_classifier_without_a_cost_layer_can_be_scored(ending):
    with_cost, without = dense_network([3], 3), timlet.Network([L.Dense(3), *ending], [3])
    assert timlet.evaluate(without, (X, NUMBERS)) == timlet.evaluate(with_cost, (X, NUMBERS))


@pytest.mark.parametrize("cost", [L.SoftmaxCost(), L.SigmoidCost(), L.MeanSquaredError()])
def test_tallies_of_runs_of_batches_join_to_the_same_bits(cost):
    random = np.random.default_rng(0)
    whole, *parts = (cost.target_for((3,)).tally() for _ in range(4))
    for number in range(30):
        labels = random.integers(0, 3, 5) if isinstance(cost, L.SoftmaxCost) else random.random((5, 3))
        batch = random.random((5, 3)), labels, random.random(TOTALS)
        whole.add(*batch)
        parts[number // 15].add(*batch)
    for later in parts[1:]:  # the last has no batches
        parts[0].extend(later)
    assert parts[0].result() == whole.result()


def test_many_classes_show_their_largest_mistakes(command):
    timlet.Network([L.SoftmaxCost()], [30]).save("saved")
    np.savez("d.npz", x=np.eye(30)[[0, 1, 2, 2]], y=[0, 5, 7, 7])
    assert [line.split() for line in command("eval saved --data d.npz").out.splitlines()[-2:]] == [
        ["7", "2", "2"],
        ["5", "1", "1"],
    ]


def write_gappy_table(name, rows):
    Path(name).write_text("mass,label\n" + "".join(f"{n * n or ''},{'ab'[n % 2]}\n" for n in rows))


def test_data_that_is_recognised_is_encoded_once(capsys):
    write_gappy_table("t.csv", range(20))
    write_gappy_table("reversed.csv", reversed(range(20)))
    network = trained(datasets.load("t.csv"), 2)
    capsys.readouterr()
    assert timlet.evaluate(network, "reversed.csv")[0] == "validation"
    assert capsys.readouterr().err.count("filled 1 missing cell") == 1


def test_a_tiny_share_still_holds_one_sample_out():
    write_gappy_table("t.csv", range(20))
    assert trained(datasets.load("t.csv", hold_out=0.001), 2).settings.encoding.held_out.count == 1


def test_a_share_is_not_a_source():
    write_gappy_table("t.csv", range(20))
    with pytest.raises(TimletError, match=r"use hold_out=0\.2"):
        datasets.load("t.csv", validation="0.2")


@pytest.mark.parametrize("names", [["a", "b", "c"], ["1", "2", "3"]])
def test_a_splits_own_labels_match_the_networks_classes_by_name(names):
    y = np.array(names)[NUMBERS]
    network = trained(datasets.Dataset((X, y)), 3, epochs=20)
    later = datasets.load((X[NUMBERS > 0], y[NUMBERS > 0])).train
    assert later.y[:2].tolist() == [0, 1]
    assert network.evaluate(*later).accuracy == 1
    step = timlet.Trainer(network, timlet.SGD(0.0)).step
    assert step(later.x[:5], later.y[:5]) == step(later.x[:5], y[NUMBERS > 0][:5])
    assert (type(later.y + 1), type(later.y.sum())) == (np.ndarray, np.int64)


def test_the_arrays_of_two_splits_agree_on_their_classes():
    y, network = np.array(list("abc"))[NUMBERS], dense_network([3], 3)
    first, later = (datasets.load((X[rows], y[rows])).train for rows in (NUMBERS >= 0, NUMBERS > 0))
    result = timlet.Trainer(network, timlet.Adam(0.05), 16).fit(*first, validation=tuple(later), epochs=20)
    assert (network.classes, result.history[-1].validation_accuracy) == (list("abc"), 1)


def test_names_that_are_digits_are_the_outputs_of_a_network_without_names():
    network = trained(datasets.Dataset((X, NUMBERS)), 3, epochs=20)
    later = datasets.load((X[NUMBERS > 0], NUMBERS[NUMBERS > 0].astype(str))).train
    assert network.evaluate(*later).accuracy == 1
