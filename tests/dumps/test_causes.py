"""Causes are planted in runs, and must be named first. benchmarks/findings.py does so at large."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import timlet
from timlet import layers as L
from timlet.dumps.evidence import Evidence
from timlet.dumps.history import epochs_of
from timlet.trainer.evidence import SplitMoments, WeightCourse
from timlet.trainer.review import Review

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(900, 12)).astype(np.float32)
Y = X[:, :3].argmax(1)
RARE = (np.arange(900) % 30 == 0).astype(int)
NOISY = np.where(RANDOM.random(900) < 0.3, RANDOM.integers(3, size=900), Y)


def train(optimizer=None, x=X, y=Y, held=None, epochs=8, last=(), init="he_uniform", scaling="standardize", **more):
    layers = [L.Dense(48, init=init), L.ReLU(), L.Dense(3, init=init), *last, L.SoftmaxCost()]
    network = timlet.Network(layers, (12,), scaling=scaling)
    trainer = timlet.Trainer(network, optimizer or timlet.Adam(0.005), 32, more.pop("run_dir", "run"), **more)
    trainer.fit(x[:600], y[:600], validation=held or (x[600:], y[600:]), epochs=epochs, progress=False)
    return trainer


def kinds(source="run"):
    return [finding.kind for finding in timlet.inspect(source).findings]


FAULTS = {
    "zero_start": {"init": "zeros"},
    "clipped_logits": {"last": [L.Sigmoid(), L.Dropout(0.1)]},
    "unscaled_input, large": {"x": 500 * X + 9000, "scaling": "none"},
    "unscaled_input, small": {"x": X / 1e4, "scaling": "none"},
    "rate_too_high": {"optimizer": timlet.Adam(3)},
    "rate_too_high, stopped early": {"optimizer": timlet.Adam(3), "early_stopping": timlet.EarlyStopping(1)},
    "decay_too_strong": {"optimizer": timlet.SGD(0.05, weight_decay=2)},
    "schedule_ran_out": {"schedule": timlet.ExponentialSchedule(factor=0.6, unit="steps")},
    "rate_too_low": {"optimizer": timlet.SGD(1e-6)},
    "splits_differ, in samples": {"held": (X[600:] + 3 * np.arange(12), Y[600:])},
    "splits_differ, in labels": {"y": np.where(np.arange(900) < 600, np.minimum(Y, 1), Y)},
    "majority_class": {"y": RARE, "epochs": 3},
    "labels_unrelated": {"y": RANDOM.permutation(Y), "optimizer": timlet.Adam(0.02), "epochs": 40},
    "overfitting": {"y": NOISY, "optimizer": timlet.Adam(0.01), "epochs": 60},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_comes_first_and_fit_says_it(fault, capsys):
    train(**FAULTS[fault])
    first = timlet.inspect("run").findings[0]
    assert first.kind == fault.split(",")[0]
    assert f"Finding: {first.message}." in capsys.readouterr().err


def test_a_symptom_is_harm_enough_and_follows_its_cause(capsys):
    network = timlet.Network([L.Dense(48), L.Tanh(), L.Dense(3), L.SoftmaxCost()], (12,), scaling="none")
    result = timlet.Trainer(network, timlet.Adam(0.02), 32, "run").fit(100 * X, Y, epochs=12, progress=False)
    assert result.history[-1].train_cost < 0.5 * np.log(3)
    assert kinds() == ["unscaled_input", "saturated"]
    assert "far from unit scale" in capsys.readouterr().err


def test_a_faint_signal_is_not_taken_for_none():
    train(timlet.Adam(0.002), y=np.where(np.arange(900) % 5 < 3, np.roll(Y, 1), Y))
    assert kinds() == []


@pytest.mark.parametrize(
    ("step", "gain", "expected"), [(-1, 1, []), (0, 1, ["vanishing_gradient"]), (-1, 6, ["exploding_gradient"])]
)
def test_gradients_through_time(step, gain, expected):
    """The gradient fades in the first run too, but its last step tells all."""
    x = np.random.default_rng(0).normal(size=(640, 80, 2)).astype(np.float32)
    network = timlet.Network([L.RNN(32), L.Dense(2), L.SoftmaxCost()], (80, 2))
    network.parameters["rnn1/recurrent_weights"][...] *= gain
    timlet.Trainer(network, timlet.Adam(0.003), 32, "run").fit(x, (x[:, step, 0] > 0).astype(int), epochs=4)
    found = [finding for finding in timlet.inspect("run").findings if "through time" in finding.message]
    assert [(finding.kind, finding.layer) for finding in found] == [(kind, "rnn1") for kind in expected]


def test_a_recurrent_bias_is_not_taken_for_weights_that_start_at_zero():
    network = timlet.Network([L.GRU(4), L.Dense(3), L.SoftmaxCost()], (6, 2))
    timlet.Trainer(network, timlet.SGD(0), 16, "run").fit(X.reshape(-1, 6, 2), Y, epochs=1)
    assert kinds() == ["rate_too_low"]


def test_a_layer_that_normalises_may_get_any_scale_and_move_its_statistics():
    network = timlet.Network([L.Spectrum(8), L.Dense(3), L.SoftmaxCost()], (12,), scaling="none")
    result = timlet.Trainer(network, timlet.Adam(0.01), 32, "run").fit(3000 * X, Y, epochs=3)
    assert result.history[-1].train_cost > 0.5 * np.log(3)  # so the rules do look for a cause
    assert not {"unscaled_input", "rate_too_high"} & set(kinds())


def test_recording_changes_no_weight(monkeypatch):
    recorded = train(last=[L.Dropout(0.2)], epochs=2).network.parameters
    monkeypatch.setattr(WeightCourse, "note", lambda *_: None)
    monkeypatch.setattr(SplitMoments, "watch", lambda self, name, samples, chunks: chunks)
    monkeypatch.setattr(SplitMoments, "records", lambda *_: {})
    monkeypatch.setattr(Review, "add", lambda *_: None)
    monkeypatch.setattr(Review, "records", {})
    plain = train(last=[L.Dropout(0.2)], epochs=2, run_dir="plain").network.parameters
    assert not any("worst" in name or "course" in name for name in timlet.io.read("plain").records)
    assert all(recorded[name].tobytes() == plain[name].tobytes() for name in recorded)


def test_a_healthy_run_is_told_what_was_checked(command, capsys):
    train()
    assert (kinds(), capsys.readouterr().err) == ([], "")
    assert "the size of the updates, how alike the splits are" in " ".join(command("inspect run").out.split())


def test_fit_says_a_finding_once_and_needs_no_run(capsys):
    trainer = train(timlet.SGD(1e-6), run_dir=None)
    assert "is too low" in capsys.readouterr().err
    trainer.fit(X[:600], Y[:600], validation=(X[600:], Y[600:]), epochs=9, progress=False)
    assert "Finding" not in capsys.readouterr().err


def test_early_stopping_is_the_cure_for_overfitting():
    train(**FAULTS["overfitting"], early_stopping=timlet.EarlyStopping(40))
    assert kinds() == []


def test_a_low_rate_on_trained_weights_is_no_fault():
    train(timlet.Adam(3e-5), y=NOISY, start_from=train(y=NOISY, run_dir=None).network)
    assert kinds() == []


@pytest.mark.parametrize("by_steps", [False, True])
def test_a_run_that_diverges_on_unscaled_input_is_not_told_to_lower_its_rate(by_steps):
    network = timlet.Network([L.Dense(8), L.Dense(1), L.MeanSquaredError()], (12,), scaling="none")
    trainer, x = timlet.Trainer(network, timlet.SGD(0.01), run_dir="run"), 1000 * X + 5e4

    def go():
        if not by_steps:
            trainer.fit(x, X[:, 0], epochs=5)
        for _ in range(50):
            trainer.step(x, X[:, 0])

    with pytest.raises(timlet.DivergedError, match="far from unit scale") as raised:
        go()
    assert "lower" not in str(raised.value)
    assert kinds()[0] == "unscaled_input"


def test_the_measurements_are_numpys():
    trainer = train(timlet.SGD(0.1), scaling=timlet.Scaling(1, 2), save_every=1, keep_last="all", epochs=1)
    stored = trainer.snapshot()
    run = Evidence(stored, epochs_of(stored))
    for moments, x in zip(run.inputs["input"], np.split((X - 1) / 2, [600]), strict=True):
        assert np.allclose([moments.mean, moments.std], [x.mean(0), x.std(0)], atol=1e-5)
    shares = np.bincount(Y[:600]) / 600
    assert run.guessing == pytest.approx(-shares @ np.log(shares))
    assert run.course.steps.tolist() == [0, 1, 2, 4, 8, 16, 19]
    for step, values in zip(run.course.steps[1:], run.course.values[1:], strict=True):
        assert np.isin(values[0], timlet.load(f"run/step-{step:08.0f}").parameters["dense1/weights"]).all()


@pytest.mark.parametrize("change", [np.zeros_like, np.negative, lambda v: v[:1], lambda v: v[..., :0], np.ravel])
def test_records_of_any_other_form_are_passed_over(change):
    stored = train(epochs=3, run_dir=None).snapshot()
    names = [name for name in stored.records if any(word in name for word in ("course", "split_", "worst", "ranking"))]
    assert len(names) > 9
    for name in names:
        values = change(stored.records[name].values)
        record = timlet.io.Record(values, 3, ("axis",) * values.ndim)
        assert timlet.inspect(replace(stored, records=stored.records | {name: record})).level == 3


@pytest.mark.parametrize("cost", [L.MeanSquaredError(), L.MeanAbsoluteError(), L.Huber(delta=0.5)])
def test_guessing_costs_what_a_constant_answer_does(cost):
    trainer = timlet.Trainer(timlet.Network([L.Dense(1, init="zeros"), cost], (12,)), timlet.SGD(0))
    result = trainer.fit(X, 7 * X[:, :1] + 3, epochs=1)
    assert Evidence(trainer.snapshot(), []).guessing == pytest.approx(result.history[0].train_cost, rel=0.05)


def yes_or_no(epochs, rate, **cost):
    network = timlet.Network([L.Dense(48), L.ReLU(), L.Dense(1), L.SigmoidCost(**cost)], (12,))
    y = np.where(np.arange(900) % 10, "well", "ill")
    trainer = timlet.Trainer(network, timlet.Adam(rate), 32, "run")
    trainer.fit(X[:600], y[:600], validation=(X[600:], y[600:]), epochs=epochs, progress=False)
    return timlet.inspect("run").findings[0]


def test_the_commonest_class_of_a_yes_or_no_head_has_its_name():
    assert "the commonest class, well." in yes_or_no(3, 0.005).message


def test_balanced_weights_are_not_told_to_weigh_their_classes():
    assert yes_or_no(20, 0.02, class_weights="balanced", threshold="f1").kind == "labels_unrelated"


def test_an_input_that_has_lost_its_digits_is_not_told_to_standardize():
    train(x=1.7e9 + 60 * X.astype(float))
    assert timlet.inspect("run").findings[0].message.endswith("take their mean off them first")


def test_a_held_out_speaker_is_not_taken_for_unrelated_labels():
    """Each speaker says each class in a way of their own."""
    speakers, rng = np.arange(900) % 5, np.random.default_rng(1)
    ways = rng.normal(size=(5, 3, 12))
    x = (ways - ways.mean(1, keepdims=True))[speakers, Y] + rng.normal(size=(900, 12))
    data = timlet.datasets.load(pd.DataFrame(x).assign(speaker=speakers, label=Y))
    network = timlet.Network([L.Dense(48), L.ReLU(), L.Dense(3), L.SoftmaxCost()], (12,))
    timlet.Trainer(network, timlet.Adam(0.01), 32, "run").fit(data, epochs=8, progress=False)
    (finding,) = timlet.inspect("run").findings
    assert (finding.kind, "to the held-out groups" in finding.message) == ("poor_transfer", True)


def test_labels_are_not_called_unrelated_where_most_answers_are_right():
    train(timlet.Adam(0.03), held=(X[600:], np.where(np.arange(300) % 5 < 2, (Y[600:] + 1) % 3, Y[600:])))
    (finding,) = timlet.inspect("run").findings
    assert (finding.kind, "The labels are related" in finding.message) == ("poor_transfer", True)
