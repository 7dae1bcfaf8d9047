"""Loops of `step` in a run, rates that are set by hand, and functions as callbacks."""

import signal
import threading

import numpy as np
import pytest

import timlet
from tests.support import assert_same_end, code_blocks, small_network
from timlet import layers as L


def trainer_in(run, rate=0.01, average=None, **options):
    return timlet.Trainer(small_network(), timlet.Adam(rate, average=average), 100, run, **options)


def loop(trainer, digits, total, at_step=lambda done: None):
    taken = []
    for done in trainer.steps_until(total):
        rows = np.random.default_rng(done).choice(len(digits.train), 20)
        if 5 <= done < 25:
            trainer.learning_rate = 0.01 / done
        trainer.step(digits.train.x[rows] / 16, digits.train.y[rows])
        taken.append(done)
        at_step(done)
    return taken


@pytest.mark.parametrize("options", [{}, {"shards": 2, "average": 0.9}])
def test_a_loop_resumes_to_the_same_bytes_after_an_error_and_a_signal(digits, tmp_path, options):
    def new():
        return trainer_in(tmp_path / "parts", save_every=4, **options)

    whole = trainer_in(tmp_path / "whole", **options)
    assert loop(whole, digits, 30) == list(range(30))
    with pytest.raises(ZeroDivisionError):
        loop(new(), digits, 30, lambda done: 1 / (done - 9))
    assert timlet.io.read(tmp_path / "parts").step == 8
    with pytest.raises(SystemExit):
        loop(new(), digits, 30, lambda done: done == 14 and signal.raise_signal(signal.SIGTERM))
    assert loop(timlet.Trainer.load(tmp_path / "parts"), digits, 21) == list(range(15, 21))
    last, again = new(), new()
    assert loop(last, digits, 30) == list(range(21, 30))
    assert_same_end(tmp_path / "whole", tmp_path / "parts")
    assert loop(again, digits, 30) == []
    for name, values in timlet.load(tmp_path / "whole").parameters.items():
        for trainer in (whole, last, again):
            np.testing.assert_array_equal(trainer.network.parameters[name], values)
    assert len(whole.snapshot().manifest["state"]["changes"]) == 1


def test_a_loop_refuses_another_training_and_a_script_may_go_on_with_fit(digits, tmp_path):
    def script():
        trainer = trainer_in(tmp_path)
        loop(trainer, digits, 4)
        assert trainer.steps == 4
        return trainer.fit(digits, epochs=1, progress=False)

    assert script().history == script().history
    with pytest.raises(timlet.TimletError, match=r"learning_rate: 0\.01 against 0\.02"):
        loop(trainer_in(tmp_path, 0.02), digits, 4)


def test_a_rate_that_is_set_between_two_fits_is_recorded_and_resumed(digits, tmp_path):
    def script(run, epochs, rate=0.001):
        trainer = trainer_in(tmp_path / run, schedule=timlet.ExponentialSchedule(0.5))
        trainer.fit(digits, epochs=1, progress=False)
        trainer.learning_rate = rate
        return trainer.fit(digits, epochs=epochs, progress=False)

    assert [epoch.learning_rate for epoch in script("whole", 3).history] == pytest.approx([0.01, 0.001, 0.0005])
    script("parts", 2)
    script("parts", 3)
    assert_same_end(tmp_path / "whole", tmp_path / "parts")
    assert timlet.io.read(tmp_path / "whole").manifest["state"]["changes"] == [
        "step 13: the learning rate is set to 0.001"
    ]
    with pytest.raises(timlet.TimletError, match=r"without the learning rate 0\.002"):
        script("whole", 4, 0.002)


def test_a_function_may_hold_anything_and_stop_and_leaves_no_mark(digits, tmp_path):
    lock, seen = threading.Lock(), []

    def watch(run):
        with lock:
            seen.append((run.epoch, run.network.evaluate(*digits.validation).cost == run.history[-1].validation_cost))
        with pytest.raises(ValueError, match="read-only"):
            run.network.parameters["conv1/bias"][...] = 0
        if run.epoch == 2:
            run.stop()

    trainer_in(tmp_path / "whole", average=0.9).fit(digits, epochs=4, progress=False)
    result = trainer_in(tmp_path / "parts", average=0.9, callbacks=[watch]).fit(digits, epochs=4, progress=False)
    assert (result.stopped_early, result.step, timlet.io.read(tmp_path / "parts").step) == (True, 26, 26)
    timlet.resume(tmp_path / "parts", data=digits, progress=False, callbacks=[watch])
    assert seen == [(epoch, True) for epoch in (1, 2, 3, 4)]
    assert_same_end(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize("shards", [1, 2])
def test_callbacks_read_the_gradients_of_the_step_also_after_an_error(digits, tmp_path, shards):
    weights, gradients, last, failures = [], [], [], [ZeroDivisionError]

    class Reader(timlet.Callback):
        def after_step(self, run):
            if run.step == 2 and failures:
                raise failures.pop()
            weights.append(run.network.parameters["dense2/weights"].copy())
            gradients.append(run.gradients["dense2/weights"].copy())

    def fit(callbacks, run=None):
        layers = [L.Dense(512), L.Dense(512), L.Dense(10), L.SoftmaxCost()]  # large enough for a fused update
        trainer = timlet.Trainer(
            timlet.Network(layers, (64,)), timlet.SGD(0.01), 256, run, shards=shards, callbacks=callbacks
        )
        trainer.fit(digits, epochs=1, progress=False)

    with pytest.raises(ZeroDivisionError):
        fit([Reader()], tmp_path)
    fit([Reader()], tmp_path)
    np.testing.assert_allclose(-np.diff(weights, axis=0), 0.01 * np.array(gradients[1:]), atol=1e-8)
    fit([lambda run: last.append(run.gradients["dense2/weights"].copy())])
    np.testing.assert_array_equal(last, gradients[-1:])


def test_the_optuna_example_is_short_and_prunes():
    pytest.importorskip("optuna")
    (example,) = (block for block in code_blocks("docs/guides/experiments.md", "python") if "optuna" in block)
    assert len([line for line in example.splitlines() if line]) <= 15
    exec(example, names := {"timlet": timlet, "L": timlet.layers})
    assert {trial.state.name for trial in names["study"].trials} == {"COMPLETE", "PRUNED"}
    assert names["study"].best_value < 0.3
