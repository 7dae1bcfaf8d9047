import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import assert_same_end, assert_same_files, files_of, small_trainer
from timlet import DivergedError, TimletError
from timlet import layers as L
from timlet.support.randomness import permutation


def test_each_epoch_has_every_sample_once_in_a_new_order():
    batches = []

    class Watcher(L.ReLU, type="watcher"):
        def forward(self, f):
            batches.append(f.x[:, 0].astype(int).tolist())
            f.y[...] = 0

    network = timlet.Network([Watcher(), L.Dense(2), L.SoftmaxCost()], [1], scaling=None)
    timlet.Trainer(network, timlet.SGD(), 8).fit(np.arange(21)[:, None], np.zeros(21), epochs=2)
    assert [len(batch) for batch in batches] == [8, 8, 5, 8, 8, 5]
    first, second = np.concatenate(batches).reshape(2, 21).tolist()
    assert sorted(first) == sorted(second) == list(range(21))
    assert len({tuple(first), tuple(second), tuple(range(21))}) == 3


def test_shuffling_favours_no_position():
    counts = np.zeros((6, 6))
    for epoch in range(3000):
        counts[np.arange(6), permutation(6, 0, "sample order", epoch)] += 1
    assert np.abs(counts - 500).max() < 75


def test_fit_is_a_loop_of_steps_and_reports_their_mean(digits):
    fitted, stepped = (small_trainer(scaling=None) for _ in range(2))
    (epoch,) = fitted.fit(*digits.train, epochs=1).history
    batches = np.split(permutation(1261, 0, "sample order", 0), range(100, 1261, 100))
    costs = [stepped.step(digits.train.x[batch], digits.train.y[batch]) * len(batch) for batch in batches]
    fitted.network.adopt(replace(fitted.network.settings, encoding=None))  # only fit records what it trained on
    assert_same_files(fitted.network.save("fitted"), stepped.network.save("stepped"))
    assert epoch.train_cost == pytest.approx(sum(costs) / 1261)


def test_metrics_are_those_of_the_saved_weights(digits):
    result = small_trainer("run", timlet.SGD(0.0)).fit(digits, epochs=1)
    assert result.history[0].train_accuracy == timlet.load("run").evaluate(*digits.train).accuracy

    result = small_trainer("trained").fit(digits, epochs=6, save_every=13, keep_last="all")
    rows = list(csv.DictReader(Path("trained/metrics.csv").read_text().splitlines()))
    assert [(row["epoch"], row["step"]) for row in rows] == [(str(n), str(13 * n)) for n in range(1, 7)]
    outputs = timlet.load("trained/step-00000026").predict(digits.validation.x)
    assert float(rows[1]["validation_accuracy"]) == np.mean(outputs.argmax(1) == digits.validation.y)
    assert float(rows[1]["validation_cost"]) == pytest.approx(-np.log(outputs[range(181), digits.validation.y]).mean())
    assert result.test.accuracy > 0.93


def test_neither_saving_nor_validating_changes_a_run(digits):
    plain, busy = small_trainer(), small_trainer("run")
    plain.fit(*digits.train, epochs=2)
    busy.fit(*digits.train, validation=digits.test, epochs=2, save_every=3, keep_last="all")
    assert_same_files(plain.network.save("plain"), busy.network.save("busy"))
    assert sorted(int(path.name[5:]) for path in Path("run").glob("step-*")) == [3, 6, 9, 12, 15, 18, 21, 24, 26]
    assert (plain.history[1].validation_cost, busy.history[1].validation_cost > 0) == (None, True)


def test_the_trace_is_the_saved_weights_on_the_next_batch(digits):
    small_trainer("run").fit(digits, epochs=1, save_every=12)
    dump = timlet.io.read("run/step-00000012")
    last_batch = permutation(1261, 0, "sample order", 0)[1200:]
    assert dump.traced_samples == 61
    assert np.array_equal(dump.arrays["input/raw"][:61], digits.train.x[last_batch])
    assert np.array_equal(
        dump.arrays["softmax_cost1/feature_map"][:61], timlet.load(dump).predict(digits.train.x[last_batch])
    )
    assert not any(record.values[61:].any() for record in dump.records.values() if record.axes[0] == "samples")


@pytest.mark.parametrize("samples", [7, 301])  # a large float32 batch is copied by the pass itself
def test_after_step_the_trace_is_of_the_batch_as_it_was_given(digits, samples):
    trainer, x = small_trainer(batch_size=4), digits.train.x[:samples].astype(np.float32)
    trainer.step(x, digits.train.y[:samples])
    x[...] = 0
    assert np.array_equal(timlet.io.read(trainer.save("dump")).arrays["input/raw"], digits.train.x[:samples])


def test_a_step_that_is_not_finite_changes_nothing(digits):
    x, y = digits.train.x[:9].astype(float), digits.train.y[:9]
    hit, spared = small_trainer(), small_trainer()
    hit.step(x, y)
    with pytest.raises(DivergedError, match=r"step 2 is not finite, .* input/raw holds"):
        hit.step(np.where(x == 16, np.inf, x), y)
    for trainer in (hit, spared, spared):
        trainer.step(x, y)
    assert_same_files(hit.save("hit"), spared.save("spared"))


def test_a_run_that_diverges_stops_with_finite_weights(digits):
    trainer = small_trainer("run", timlet.SGD(1e12))
    with pytest.raises(DivergedError, match=r"is not finite, so it was not applied.* lower (learning )?rate"):
        trainer.fit(digits, epochs=3)
    assert all(np.isfinite(values).all() for values in trainer.network.parameters.values())


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1, 10], "sample 2 has the label 10, but the network has 10 outputs"),
        ([0, -1, 1], "sample 1 has the label -1"),
        ([0, 1.5, 1], "sample 1 has the label 1.5"),
        ([0, np.nan, 1], "sample 1 has the label nan"),
        ([0, 2**32, 1], "sample 1 has the label 4294967296"),
        (np.eye(4)[:3], r"each label has the shape 4, .* one-hot"),
        (["a", None, "c"], "label 1 is None"),
        ([0, 1], "3 samples but 2 labels"),
    ],
)
def test_bad_labels_stop_everything_before_it_starts(digits, labels, message):
    trainer = small_trainer("run")
    with pytest.raises(TimletError, match=message):
        trainer.fit(digits.train.x[:3], labels, epochs=1)
    with pytest.raises(TimletError, match=message):
        trainer.step(digits.train.x[:3], labels)
    assert (trainer.steps, trainer.network.scaling, files_of(".")) == (0, "standardize", {})


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e60])
def test_a_sample_that_is_not_finite_is_named(digits, value):
    x = digits.test.x.astype(float)
    x[300, 2, 5] = value
    with pytest.raises(TimletError, match=r"validation data: sample 300 holds .* at \[2, 5, 0\]"):
        small_trainer().fit(*digits.train, validation=(x, digits.test.y), epochs=1)


def test_a_network_needs_a_cost_layer_to_train():
    with pytest.raises(TimletError, match="the last layer is dense1, but labels need a cost layer"):
        timlet.Trainer(timlet.Network([L.Dense(2)], [2]), timlet.SGD())


def test_epochs_is_a_total(digits):
    small_trainer("at-once").fit(digits, epochs=3)
    trainer = small_trainer("in-turn")
    for epochs in (1, 1, 3, 2):
        trainer.fit(digits, epochs=epochs)
    assert_same_end("at-once", "in-turn")


def test_a_finite_gradient_cant_overflow_the_weights(digits):
    trainer = small_trainer(optimizer=timlet.SGD(1e30))
    with pytest.raises(DivergedError):
        trainer.step(digits.test.x * 1e9, digits.test.y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: small_trainer().fit(data, 5), r"fit\(data, epochs=5\)"),
        (lambda data: small_trainer().fit(data.train.x, epochs=1), r"fit\(x, y, epochs=5\)"),
        (lambda data: small_trainer().fit(data, epochs=1, validation=0.1), r"validation: .* \(x, y\), not a float"),
        (lambda _: timlet.Trainer("run", timlet.Adam()), "use Trainer.load"),
        (lambda _: small_trainer(optimizer=timlet.Adam), r"call it, as in Adam\(\)"),
        (lambda _: small_trainer(""), "empty"),
    ],
)
def test_mistakes_in_a_call_are_explained(digits, call, message):
    with pytest.raises(TimletError, match=message):
        call(digits)


def test_classes_match_by_name(digits, capsys):
    (x, y), names, trainer = digits.train, list("abcdefghij"), small_trainer()
    trainer.fit(timlet.datasets.Dataset((x, y), classes=names), epochs=2)
    expected = trainer.network.evaluate(x, y)
    assert timlet.evaluate(trainer.network, timlet.datasets.Dataset((x, 9 - y), classes=names[::-1]))[1] == expected
    assert timlet.evaluate(trainer.network, digits, "train")[1] == expected
    assert "no class called '0', so labels match its outputs by number" in capsys.readouterr().err
