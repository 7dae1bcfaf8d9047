import json

import pytest

import timlet
from tests.support import DIGITS_RECIPE, small_network
from timlet import layers as L
from timlet.cli import main
from timlet.kernels.schedule import limits
from timlet.support.threads import thread_count


def test_profile_times_each_pass_that_runs_and_changes_no_weight():
    network = small_network()
    before = network.snapshot()
    found = timlet.profile(network, 20, seconds=0.01)
    passes = {row.name: (row.forward_ms is not None, row.backward_ms is not None) for row in found.layers}
    assert passes == {
        "input": (True, False),
        "conv1": (True, True),
        "relu1": (False, True),  # its forward pass is part of conv1's
        "max_pool1": (True, True),
        "flatten1": (False, False),
        "dense1": (True, True),
        "softmax_cost1": (True, True),
    }
    conv, dense = found.layers[1], found.layers[5]
    assert conv.backward_gflops * conv.backward_ms == pytest.approx(2 * 20 * 64 * 9 * 6 / 1e6)  # it needs no dx
    assert dense.backward_gflops * dense.backward_ms == pytest.approx(2 * 2 * 20 * 960 / 1e6)
    assert timlet.diff(network.snapshot(), before).equal


@pytest.fixture
def round_limits(monkeypatch):
    """A machine that takes a millisecond for ten thousand multiply-adds, and as long for ten thousand bytes."""
    monkeypatch.setattr(limits, "multiply_adds_per_second", lambda threads: 1e7)
    monkeypatch.setattr(limits, "bytes_per_second", lambda footprint, threads: 1e7)


def test_a_pass_is_held_against_the_slower_of_its_multiplies_and_its_memory(round_limits):
    layers = [L.Conv2D(32, 3, padding="same"), L.Conv2D(32, 3, padding="same"), L.MaxPool(2), L.Dense(512), L.Dense(2)]
    found = timlet.profile(timlet.Network([*layers, L.SoftmaxCost()], (8, 8, 3)), 32, seconds=0.01)
    rows = {row.name: row for row in found.layers}
    tiled, pool, dense = rows["conv2"].forward_limit, rows["max_pool1"].forward_limit, rows["dense1"].backward_limit
    assert (tiled.kind, tiled.ms) == (
        "multiplies",
        pytest.approx(32 * 64 * 9 * 32 * 32 / 4 / 1e4),
    )  # Winograd's quarter
    assert (pool.kind, pool.ms) == ("memory", pytest.approx(32 * (64 + 16) * 32 * 4 / 1e4))
    assert (dense.kind, dense.ms) == ("multiplies", pytest.approx(2 * 32 * 512 * 512 / 1e4))  # with the fused update's
    assert pool.share == pytest.approx(pool.ms / rows["max_pool1"].forward_ms)
    assert found.update_limit.kind == "memory"


def test_the_products_inside_a_recurrent_layer_count(round_limits):
    network = timlet.Network([L.LSTM(32), L.Dense(2), L.SoftmaxCost()], (10, 5))
    lstm = timlet.profile(network, 16, seconds=0.01).layers[1]
    assert lstm.forward_limit.ms == pytest.approx(16 * 10 * (5 + 32) * 4 * 32 / 1e4)
    assert lstm.backward_limit.ms == pytest.approx(16 * 10 * (32 + 5 + 1 + 32) * 4 * 32 / 1e4)  # the bias is a row too


def test_the_limits_are_those_of_some_real_machine():
    threads = thread_count()
    assert 1e7 < limits.multiply_adds_per_second(threads) / threads < 1e12
    assert 1e7 < limits.bytes_per_second(1 << 20, threads) / threads < 2e12


def test_the_command_takes_a_recipes_batch_size(capsys):
    assert main(["profile", str(DIGITS_RECIPE), "--seconds", "0.01"]) == 0
    printed = capsys.readouterr().out
    assert "ms for 32 samples" in printed
    assert "% mem" in printed
    assert main(["profile", str(DIGITS_RECIPE), "--seconds", "0.01", "--inference", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["update_ms"], {row["backward_ms"] for row in found["layers"]}) == (None, {None})
