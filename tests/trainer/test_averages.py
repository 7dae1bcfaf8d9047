"""The moving average of the weights, and a function as a schedule."""

import copy

import numpy as np
import pytest

import timlet
from tests.support import assert_same_end, python
from timlet import layers as L


def trainer_with(run=None, average=0.9, **options):
    network = timlet.Network([L.Dense(16), L.BatchNorm(), L.ReLU(), L.Dense(10), L.SoftmaxCost()], (8, 8, 1))
    return timlet.Trainer(network, timlet.Adam(0.02, average=average), 100, run, **options)


def assert_same_weights(network, other):
    for name, values in network.parameters.items():
        np.testing.assert_array_equal(values, other.parameters[name], err_msg=name)


@pytest.mark.parametrize("shards", [1, 2])
def test_the_average_follows_its_formula_and_leaves_training_alone(digits, shards):
    means = {}

    class Reference(timlet.Callback):
        def after_step(self, run):
            decay = min(0.6, (run.step - 1) / (run.step + 9))
            for name, values in run.network.parameters.items():
                means[name] = decay * means.get(name, 0) + (1 - decay) * values.astype(float)

    plain = trainer_with(None, None, callbacks=[Reference()], shards=shards).fit(digits, epochs=2, progress=False)
    trainer = trainer_with(None, 0.6, shards=shards)
    result = trainer.fit(digits, epochs=2, progress=False)
    assert [epoch.train_cost for epoch in result.history] == [epoch.train_cost for epoch in plain.history]
    for name, values in trainer.network.parameters.items():
        np.testing.assert_allclose(values, means[name], rtol=1e-5, atol=1e-6, err_msg=name)
    assert result.history[-1].validation_cost == trainer.network.evaluate(*digits.validation).cost
    assert result.history[-1].validation_cost != plain.history[-1].validation_cost


def test_a_run_resumes_exactly_and_means_its_average(digits, tmp_path):
    whole = trainer_with(tmp_path / "whole")
    whole.fit(digits, epochs=4, progress=False)
    parts = trainer_with(tmp_path / "parts")
    parts.fit(digits, epochs=1, progress=False)
    parts.fit(digits, epochs=2, progress=False)
    twin = copy.deepcopy(parts)
    timlet.resume(tmp_path / "parts", data=digits, epochs=3, progress=False)
    trainer_with(tmp_path / "parts").fit(digits, epochs=4, progress=False)
    assert_same_end(tmp_path / "whole", tmp_path / "parts")
    assert_same_weights(timlet.load(tmp_path / "whole"), whole.network)
    best = timlet.load(timlet.io.read(tmp_path / "whole", which="best"))
    assert best.evaluate(*digits.validation).cost == min(epoch.validation_cost for epoch in whole.history)
    twin.run_dir = None
    twin.fit(digits, epochs=4, progress=False)
    assert_same_weights(twin.network, whole.network)


def test_an_average_that_is_added_later_starts_from_the_weights(digits, tmp_path):
    trainer = trainer_with(tmp_path, None)
    trainer.fit(digits, epochs=1, progress=False)
    changes = {"optimizer.average": 0.99, "learning_rate": 0}
    timlet.resume(tmp_path, data=digits, epochs=2, changes=changes, progress=False)
    weights = timlet.load(tmp_path).parameters["dense1/weights"]
    np.testing.assert_array_equal(weights, trainer.network.parameters["dense1/weights"])


def test_a_function_as_a_schedule_is_recorded_by_name_and_asked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rates.py").write_text("def halving(epoch):\n    return 0.5**epoch\n")
    exec((tmp_path / "rates.py").read_text(), names := {})
    result = trainer_with("whole", None, schedule=names["halving"]).fit("digits", epochs=3, progress=False)
    assert [epoch.learning_rate for epoch in result.history] == [0.02, 0.01, 0.005]
    trainer_with("parts", None, schedule=names["halving"]).fit("digits", epochs=1, progress=False)
    with pytest.raises(AssertionError, match=r"the function halving is not known.*--import"):
        python("-m", "timlet", "resume", "parts", "--epochs", 3)
    assert "exact" in python("-m", "timlet", "resume", "parts", "--epochs", 3, "--import", "rates.py")[1]
    assert_same_end("whole", "parts")


@pytest.mark.parametrize(
    ("schedule", "message"), [(lambda epoch, rate: rate, "takes one argument"), (lambda epoch: None, "gave None")]
)
def test_a_schedule_of_another_form_is_refused(digits, schedule, message):
    with pytest.raises(timlet.TimletError, match=message):
        trainer_with(schedule=schedule).fit(digits, epochs=1, progress=False)
