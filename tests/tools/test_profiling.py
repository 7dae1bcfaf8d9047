import json

import pytest

import timlet
from tests.support import DIGITS_RECIPE, small_network
from timlet.cli import main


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


def test_the_command_takes_a_recipes_batch_size(capsys):
    assert main(["profile", str(DIGITS_RECIPE), "--seconds", "0.01"]) == 0
    assert "ms for 32 samples" in capsys.readouterr().out
    assert main(["profile", str(DIGITS_RECIPE), "--seconds", "0.01", "--inference", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["update_ms"], {row["backward_ms"] for row in found["layers"]}) == (None, {None})
