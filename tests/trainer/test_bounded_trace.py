"""A trace of bounded size has the very bits of the whole trace, for the samples that it keeps."""

import numpy as np
import pytest

import timlet
from tests.random_networks import large_network, random_network
from timlet import layers as L
from timlet.io.snapshot import StreamedRecord
from timlet.trainer import batches
from timlet.trainer.step import Stepper


def assert_is_start_of_whole_trace(stepper, last, folder):
    """Gives the number of rows that the cut arrays have."""
    bounded = {name: (record.values.copy(), record.axes) for name, record in stepper.replay(folder).items()}
    whole, cut_rows = stepper.replay(), set()
    assert list(bounded) == list(whole)
    for name, (values, axes) in bounded.items():
        expected = whole[name].values
        if axes[0] == "samples" and name != "input/raw" and not name.startswith(f"{last}/"):
            expected = expected[: len(values)]
            cut_rows.add(len(values))
        assert (values.shape, values.dtype, axes) == (expected.shape, expected.dtype, whole[name].axes), name
        assert values.tobytes() == expected.tobytes(), name
    (rows,) = cut_rows
    return rows


@pytest.mark.parametrize("make", [large_network, random_network])
@pytest.mark.parametrize("seed", range(6))
def test_random_networks(seed, make, monkeypatch, tmp_path):
    random = np.random.default_rng(seed)
    network, x, y = make(random)
    monkeypatch.setattr(batches, "TRACE_BYTES", int(10 ** random.uniform(4, 7)))
    monkeypatch.setattr(batches, "_LARGE_PASS", [0, 1 << 60][seed % 2])
    frozen = [node.name for node in network.nodes if node.spec.parameters][: seed % 2 * -1]
    stepper = Stepper(network, timlet.SGD(0.001), len(x), int(random.choice([1, 1, 2, 3])), frozen)
    for samples in (len(x), len(x) // 2 + 1):
        stepper.load(network.codec.batch(x[:samples], y[:samples]))
        assert_is_start_of_whole_trace(stepper, network.nodes[-1].name, tmp_path)
        stepper.step()


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize(("budget", "rows"), [(1, 1), (5 * 8 * (2 + 7) + 7, 5), (10**6, 12)])
def test_it_keeps_as_many_samples_as_fit_and_at_least_one(budget, rows, shards, monkeypatch, tmp_path):
    """A sample has 2 inputs and 7 logits, each with its gradient."""
    monkeypatch.setattr(batches, "TRACE_BYTES", budget)
    cost = L.SoftmaxCost(class_weights=(1, 2, 3, 4, 5, 6, 7), name="cost")
    stepper = Stepper(timlet.Network([L.Dense(7), cost], (2,)), timlet.SGD(), 12, shards)
    stepper.load(stepper._network.codec.batch(np.random.default_rng(0).normal(size=(11, 2)), np.arange(11) % 7))
    assert assert_is_start_of_whole_trace(stepper, "cost", tmp_path) == rows


def test_a_large_gradient_is_made_in_pieces(tmp_path):
    network = timlet.Network([L.Dense(1024), L.ReLU(), L.Dense(3), L.SoftmaxCost(name="cost")], (700,))
    stepper = Stepper(network, timlet.SGD(), 70)
    stepper.load(stepper._network.codec.batch(np.random.default_rng(0).normal(size=(70, 700)), np.arange(70) % 3))
    gradient = stepper.replay(tmp_path)["dense1/weights_gradient"]
    assert isinstance(gradient, StreamedRecord)
    assert len(list(gradient.pieces())) == 3
    assert_is_start_of_whole_trace(stepper, "cost", tmp_path)


def test_a_write_that_fails_inside_the_pass_is_an_error(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(batches, "zeroed_file", lambda *_: (tmp_path / "file").open("rb"))
    stepper = Stepper(timlet.Network([L.Dense(2), L.SoftmaxCost()], (2,)), timlet.SGD(), 2)
    stepper.load(stepper._network.codec.batch(np.eye(2), np.arange(2)))
    with pytest.raises(timlet.TimletError, match="could not be written"):
        stepper.replay(tmp_path)
