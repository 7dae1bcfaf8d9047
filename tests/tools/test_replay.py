import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import newest, small_trainer
from timlet import DivergedError
from timlet import layers as L


class Unsound(timlet.Layer, type="unsound_backward"):
    def declare(self, x):
        return timlet.Spec(output=x)

    def forward(self, f):
        f.y[...] = f.x

    def backward(self, f):
        f.dx[...] = np.nan


def trainer_with(middle, **options):
    layers = [L.Dense(16), L.ReLU(), middle, L.Dense(10, name="last"), L.SoftmaxCost()]
    return timlet.Trainer(timlet.Network(layers, [64], **options), timlet.SGD(), 50, "run")


def assert_replays(layer, phase, samples):
    result = timlet.replay("run")
    assert (result.finite, result.reproduced) == (False, True)
    assert (result.fault.layer, result.fault.phase, result.fault.samples) == (layer, phase, samples)
    assert [f.layer for f in timlet.inspect("run/failed-step").findings if f.kind == "non_finite"] == [layer]


def test_a_nan_sample_is_named(digits):
    trainer, x, y = small_trainer("run"), digits.train.x[:9].astype(np.float32), digits.train.y[:9]
    trainer.step(x, y)
    before = trainer.network.snapshot()
    x[[2, 7], 3, 3, 0] = np.nan, np.inf
    with pytest.raises(
        DivergedError, match=r"step 2 .*The cause is samples 2, 7 of the batch.*replay.'run/failed-step'"
    ):
        trainer.step(x, y)
    assert timlet.diff("run/failed-step", before).equal
    assert_replays("input", "input", [2, 7])


def test_an_overflow_in_a_middle_layer_is_named(digits):
    trainer = trainer_with(L.Dense(16, name="middle"))
    trainer.network.parameters["middle/weights"][...] = 2e38
    with pytest.raises(DivergedError, match=r"the forward pass of middle is the first .* its parameters 2e\+38"):
        trainer.fit(digits, epochs=1)
    assert_replays("middle", "forward", [])


def test_a_sample_that_overflows_is_named_by_its_number_in_the_data(digits):
    x = digits.train.x.astype(np.float32)
    x[777] = 3e38
    with pytest.raises(DivergedError, match="number 777 in the data") as caught:
        trainer_with(L.ReLU(), scaling=None).fit(x, digits.train.y, epochs=1)
    assert_replays("dense1", "forward", [int(re.search(r"sample (\d+) of the batch", str(caught.value))[1])])


def test_a_backward_pass_is_named(digits):
    with pytest.raises(DivergedError, match="the backward pass of middle is the first"):
        trainer_with(Unsound(name="middle")).fit(digits, epochs=1)
    assert_replays("middle", "backward", [])


def test_the_commands_in_the_message_work(digits, command):
    np.savez("data.npz", x_train=digits.train.x, y_train=digits.train.y)
    small_trainer("my run", timlet.SGD(0.01)).fit("data.npz", epochs=1)
    sound = newest("my run")
    message = command(["resume", "my run", "--epochs", "2", "--set", "learning_rate=1e5"], status=2).err
    replay, resume = (shlex.split(words) for words in re.findall("`timlet (.*?)`", message))
    Path("data.npz").rename("away.npz")
    assert "is not finite" in command(replay).out
    Path("away.npz").rename("data.npz")
    assert (resume[1], resume[-1]) == (str(sound), "learning_rate=0.01")
    command([*resume, "--epochs", "2"])


def test_a_replay_notices_a_dump_that_it_does_not_reproduce(digits, command):
    trainer = small_trainer()
    trainer.fit(digits, epochs=1)
    assert "step 14, on 100 samples, is finite" in command(["replay", trainer.save("sound")]).out
    snapshot = trainer.snapshot()
    snapshot.arrays["relu1/feature_map"][3, 2, 1, 0] += 1
    assert "first in relu1/feature_map" in command(["replay", timlet.io.write(snapshot, "other")], status=1).out
    assert "rounds differently" not in command("replay other", status=1).err
    snapshot.manifest["state"]["numerics"] = 1
    assert "rounds differently" in command(["replay", timlet.io.write(snapshot, "older")], status=1).err


def test_a_finite_gradient_that_is_too_large_to_apply_is_named(digits):
    x = digits.train.x[:20].astype(np.float32)
    x[4] *= 1e22
    with pytest.raises(DivergedError, match=r"last/weights_gradient reaches .* would overflow in the update"):
        trainer_with(L.ReLU()).step(x, (digits.train.y[:20] + 1) % 10)
    assert_replays("last", "backward", [4])


@pytest.mark.parametrize(("values", "cost"), [([1, 2, 10], L.SoftmaxCost()), ([-1, 1], L.SigmoidCost())])
def test_a_run_with_labels_of_its_own_values_replays(values, cost):
    outputs, x = 3 if len(values) == 3 else 1, np.arange(24.0).reshape(12, 2)
    trainer = timlet.Trainer(timlet.Network([L.Dense(outputs), cost], [2]), timlet.SGD(), run_dir="run")
    trainer.fit(x, np.resize(values, 12), epochs=1)
    found = timlet.replay("run")
    assert (found.step, found.finite, found.reproduced) == (2, True, True)
    assert found.cost == pytest.approx(trainer.network.evaluate(x, np.resize(values, 12)).cost)


def test_a_failed_step_names_its_sample_as_the_source_has_it():
    table = np.c_[np.ones((50, 4)), np.arange(50) % 2]
    table[45, :4] = 3e38
    np.savetxt("t.csv", table, delimiter=",", header="a,b,c,d,label")
    network = timlet.Network([L.Dense(2), L.SoftmaxCost()], [4], scaling=None)
    network.parameters["dense1/weights"][...] = 1
    with pytest.raises(DivergedError, match=r"number 45 in the data.*\(line 47\)"):
        timlet.Trainer(network, timlet.SGD()).fit("t.csv", epochs=1)
