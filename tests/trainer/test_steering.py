"""The best weights, early stopping, plateaus and callbacks."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import assert_same_end, assert_same_files, code_blocks, newest, python, small_network
from timlet import TimletError
from timlet import layers as L
from timlet.cli import main
from timlet.trainer import Callback, CosineSchedule, EarlyStopping, ReduceOnPlateau
from timlet.trainer.settings import TrainingSettings


class Average(Callback):
    """Keeps each kind of state, and feeds it back into the weights."""

    decay: float = 0.9

    def after_step(self, run):
        bias = run.network.parameters["dense1/bias"]
        run.state["mean"] = self.decay * run.state.get("mean", bias) + (1 - self.decay) * bias
        run.state["total"] = run.state.get("total", np.float32(0)) + np.float32(run.cost)

    def after_epoch(self, run):
        run.network.parameters["dense1/bias"][...] = run.state["mean"] + run.state["total"] * 1e-4
        run.state.setdefault("seen", []).append({"at step": run.step, "cost": run.history[-1].validation_cost})
        run.scale_learning_rate(0.99)


def trainer_for(run=None, rate=0.1, **keys):
    return timlet.Trainer(small_network(), timlet.Adam(rate), 100, run, **keys)


def same_weights(a, b):
    return all(values.tobytes() == b.parameters[name].tobytes() for name, values in a.parameters.items())


@pytest.mark.parametrize("monitor", ["validation_cost", "validation_accuracy"])
def test_early_stopping_ends_on_the_best_weights(digits, monitor, capsys):
    trainer = trainer_for("run", early_stopping=EarlyStopping(3), monitor=monitor)
    result = trainer.fit(digits, epochs=99)
    scores = [getattr(epoch, monitor) for epoch in result.history]
    best = scores.index((min if monitor == "validation_cost" else max)(scores)) + 1
    assert (result.stopped_early, result.best.epoch, len(scores)) == (True, best, best + 3)

    at_best, at_last = trainer_for(), trainer_for()
    at_best.fit(digits, epochs=best)
    at_last.fit(digits, epochs=best + 3)
    assert same_weights(trainer.network, at_best.network)
    assert same_weights(timlet.load("run"), at_best.network)
    assert same_weights(timlet.load(timlet.io.read("run", which="last")), at_last.network)
    assert result.test == at_best.network.evaluate(*digits.test)

    capsys.readouterr()
    for again in (trainer, trainer_for("run", early_stopping=EarlyStopping(3), monitor=monitor)):
        assert again.fit(digits, epochs=200) == result
        assert same_weights(again.network, at_best.network)
        assert "was stopped early" in capsys.readouterr().err
    assert timlet.resume("run") == result
    assert same_weights(timlet.Trainer.load("run").network, at_best.network)
    timlet.resume("run", "copy")
    assert_same_end("run", "copy")


def test_commands_say_which_weights_they_use(digits, capsys):
    result = trainer_for("run", early_stopping=EarlyStopping(2)).fit(digits, epochs=99)
    best = f"Using the best weights, from step {result.best.step}, kept in {newest('run')}\n"
    for words, line in [("run", best), (f"{newest('run')} --best", best), ("run --last", f"Using {newest('run')}\n")]:
        capsys.readouterr()
        assert main(f"eval {words} --data digits".split()) == 0
        assert capsys.readouterr().err == line


def test_there_is_no_best_without_validation(digits):
    assert trainer_for("run").fit(*digits.train, epochs=1).best is None
    with pytest.raises(TimletError, match="holds no best weights"):
        timlet.io.read("run", which="best")


def test_small_gains_dont_count_but_their_weights_do(digits):
    result = trainer_for(rate=0.003, early_stopping=EarlyStopping(2, min_delta=9)).fit(digits, epochs=99)
    assert (len(result.history), result.best.epoch) == (3, 3)


def test_more_patience_goes_on_as_if_it_had_been_there(digits):
    patient = trainer_for("patient", early_stopping=EarlyStopping(6)).fit(digits, epochs=99)
    assert trainer_for("run", early_stopping=EarlyStopping(1)).fit(digits, epochs=99).step < patient.step
    assert timlet.resume("run", changes={"patience": 6}).history == patient.history
    assert same_weights(timlet.load("run"), timlet.load("patient"))


def test_every_checkpoint_holds_all_the_steering(digits):
    keys = {"schedule": CosineSchedule(warmup=1), "plateau": ReduceOnPlateau(0.5, 0, 0.1, 1), "shards": 2}
    keys |= {"early_stopping": EarlyStopping(3, 0.02), "callbacks": [Average(), Average(0.5)]}
    result = trainer_for("whole", **keys).fit(digits, epochs=40, save_every=17, keep_last="all")
    assert result.stopped_early
    assert timlet.io.read("whole", which="last").manifest["state"]["rate_scale"] < 0.5
    for checkpoint in Path("whole").glob("step-*"):
        timlet.resume(checkpoint, out=checkpoint.name, progress=False)
        assert_same_end("whole", checkpoint.name)


def test_a_checkpoint_is_the_same_whatever_triggered_it(digits):
    trainer_for("often", callbacks=[Average()]).fit(digits, epochs=2, save_every=1)
    trainer_for("once", callbacks=[Average()]).fit(digits, epochs=2)
    assert_same_files(newest("often"), newest("once"))


def test_the_best_cost_steers_a_network_without_accuracy(digits):
    layers = [L.Dense(16), L.ReLU(), L.Dense(64), L.MeanSquaredError(target="input")]
    network, x = timlet.Network(layers, [64]), digits.train.x
    with pytest.raises(TimletError, match="gives no accuracy"):
        timlet.Trainer(network, timlet.Adam(), monitor="validation_accuracy")
    result = timlet.Trainer(network, timlet.Adam(0.1), 100, "run", early_stopping=EarlyStopping(2)).fit(x, epochs=99)
    assert result.stopped_early
    assert result.best.score == min(epoch.validation_cost for epoch in result.history)
    assert {(epoch.train_accuracy, epoch.validation_accuracy) for epoch in result.history} == {(None, None)}
    assert timlet.Trainer.load("run").history == result.history


def test_a_callback_can_end_a_run(digits, capsys):
    class StopAt(Callback):
        step: int

        def after_step(self, run):
            if run.step == self.step:
                run.stop()

    assert trainer_for("run", callbacks=[StopAt(20)]).fit(digits, epochs=3).step == 20
    assert timlet.resume("run").step == 20
    assert "Stopped early by the callback StopAt" in capsys.readouterr().err
    assert timlet.resume("run", changes={"callbacks": []}).step == 39


@pytest.mark.parametrize("method", ["after_step", "after_epoch"])
def test_a_callback_that_raised_is_done_again(digits, method):
    failures = []

    def fail_once(self, run):
        if run.step == 26 and failures:
            raise failures.pop()
        getattr(Average, method)(self, run)

    flaky = type("Flaky", (Average,), {method: fail_once})
    trainer_for("whole", callbacks=[flaky()]).fit(digits, epochs=3)
    trainer = trainer_for("run", callbacks=[flaky()], save_every=5)
    failures.append(ZeroDivisionError())
    with pytest.raises(ZeroDivisionError):
        trainer.fit(digits, epochs=3)
    trainer.fit(digits, epochs=3)
    assert_same_end("whole", "run")


@pytest.mark.parametrize(
    "value",
    [None, (1, 2), {1: 2}, {"a:b": np.ones(1), "a": {"b": np.ones(1)}}, 2**64, np.array(["text"]), "\udc80"],
    ids=ascii,
)
def test_state_that_would_not_read_back_is_refused(digits, value):
    class Keeper(Callback):
        def after_epoch(self, run):
            run.state["odd"] = value

    with pytest.raises(TimletError, match=r"odd|udc80"):
        trainer_for("run", callbacks=[Keeper()]).fit(digits, epochs=1)


def test_arrays_inside_lists_and_dicts_come_back_in_their_places(digits):
    def kept():
        copies = {
            "z/weights": np.arange(6.0).reshape(2, 3),
            "count": 3,
            "a": [np.float32(1), "(array)", {"b": np.ones(0)}],
        }
        return {"copies": copies, "plain": np.arange(2)}

    seen = []

    class Nested(Callback):
        def after_epoch(self, run):
            seen.append(repr(sorted(run.state.items())))
            run.state.update(kept())

    trainer_for("run", callbacks=[Nested()]).fit(digits, epochs=1)
    assert timlet.io.read("run").arrays["trainer/Nested:copies:z/weights"].shape == (2, 3)
    timlet.resume("run", epochs=2)
    assert seen == ["[]", repr(sorted(kept().items()))]


def test_a_recipe_says_all_of_it(digits):
    keys = """schedule = { type = "Cosine", warmup = 1 }
        plateau = { factor = 0.5, patience = 0 }
        early-stopping = true
        monitor = "validation_accuracy"
        callbacks = [{ type = "average", decay = 0.5 }]
        frozen = "conv*"
        shards = 3
    """
    recipe = (trainer_for().save("plain", 1) / "level1.toml").read_text()
    start, end = recipe.index("shards ="), recipe.index("[[layer]]")
    Path("recipe.toml").write_text(recipe[:start] + keys + recipe[end:])
    timlet.train("recipe.toml", "digits", "written", epochs=4)
    same = {"schedule": CosineSchedule(warmup=1), "plateau": ReduceOnPlateau(0.5, 0), "early_stopping": EarlyStopping()}
    same |= {"monitor": "validation_accuracy", "callbacks": [Average(0.5)], "frozen": ["conv*"], "shards": 3}
    trainer_for("python", **same).fit(digits, epochs=4)
    assert_same_end("written", "python")
    timlet.train(shutil.copy(newest("python") / "level1.toml", "copy.toml"), out="copied")
    assert_same_end("copied", "python")


def test_the_manuals_page_runs_twice_with_the_same_result():
    script = "\n".join(code_blocks("docs/reference/training.md", "python"))
    first = python("-c", script)[0]
    assert first.startswith("True ")
    assert "['conv1'] ['head']" in first
    assert python("-c", script)[0] == first
    table = code_blocks("docs/reference/training.md", "toml")[0]
    written = TrainingSettings.from_table(tomllib.loads(table)["training"])
    assert written == TrainingSettings.from_table(timlet.io.read("runs/steered").manifest["training"])
