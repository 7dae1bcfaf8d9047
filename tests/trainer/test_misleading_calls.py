"""Calls that seem to ask for something are obeyed or refused, and never passed over."""

import shutil

import numpy as np
import pytest

import timlet
from tests.datasets.support import dense_network
from timlet import TimletError
from timlet import layers as L
from timlet.cli import main

X = np.random.default_rng(0).normal(size=(120, 8))
Y = np.arange(120) % 3


def test_a_finished_trainer_refuses_other_data_and_can_still_go_on():
    trainer = timlet.Trainer(dense_network([8], 3), timlet.Adam())
    given = {"validation": (X[80:], Y[80:]), "epochs": 2}
    first = trainer.fit(X[:80], Y[:80], **given)
    for x, validation in (X[:80] + 1, X[80:]), (X[:80], X[80:] + 1):
        with pytest.raises(TimletError, match="has finished 2 epochs on other data"):
            trainer.fit(x, Y[:80], validation=(validation, Y[80:]), epochs=2)
    assert trainer.fit(X[:80], Y[:80], **given) == first
    assert len(trainer.fit(X[:80] + 1, Y[:80], epochs=3).history) == 3


@pytest.mark.parametrize("labels", [["fraud", "ok"], [-1, 1]])
def test_a_lone_output_says_which_label_it_means_and_the_user_may_choose(labels, capsys):
    no, yes = map(str, labels)
    is_later = X[:, 0] > 0
    y = np.array(labels)[is_later.astype(int)]
    for classes, meant in (None, is_later), ([no], ~is_later):
        network = dense_network([8], 1, L.SigmoidCost(), classes=classes)
        timlet.Trainer(network, timlet.Adam(0.1)).fit(X, y, epochs=30, progress=False)
        assert ((network.predict(X)[:, 0] > 0.5) == meant).mean() > 0.9
        assert (f"the probability of {yes!r}, and not of {no!r}" in capsys.readouterr().err) == (classes is None)


def test_both_ways_to_evaluate_call_a_yes_alike():
    network, y = dense_network([8], 1, L.SigmoidCost()), (X[:, 0] > 1).astype(int)
    for scores in network.evaluate(X, y), timlet.evaluate(network, (X, y))[1]:
        assert [(each.name, each.count) for each in scores.classes] == [("1", y.sum())]


def test_fit_refuses_data_that_needs_the_scaling_which_a_step_switched_off():
    x = X * 10 + 5000
    network, chosen = dense_network([8], 3), dense_network([8], 3, scaling="none")
    for each in network, chosen:
        timlet.Trainer(each, timlet.Adam()).step(x[:8], Y[:8])
    for _ in range(2):
        with pytest.raises(TimletError, match="took a step before it had learned its scaling"):
            timlet.Trainer(network, timlet.Adam()).fit(x, Y, epochs=1)
    assert timlet.Trainer(chosen, timlet.Adam()).fit(x, Y, epochs=1).step == 2


@pytest.mark.parametrize("name", ["frozen", "epochs", "schedule", "early_stopping", "batch_size", "start_from"])
def test_a_setting_cannot_be_assigned(name):
    trainer = timlet.Trainer(dense_network([8], 3), timlet.Adam())
    with pytest.raises(TimletError, match=f"{name} can't be assigned"):
        setattr(trainer, name, None)


def test_nor_can_a_networks():
    with pytest.raises(TimletError, match="frozen can't be assigned"):
        dense_network([8], 3).frozen = ["dense1"]


def test_a_run_whose_epochs_run_out_ends_on_its_best_weights_and_goes_on_from_its_last():
    def new(run=None):
        stopping = timlet.EarlyStopping(100)
        return timlet.Trainer(dense_network([8], 3), timlet.Adam(0.05), 16, run, early_stopping=stopping)

    result = (trainer := new("run")).fit(X, Y, epochs=8, progress=False)
    assert (result.best.epoch < 8, result.stopped_early) == (True, False)
    x, y = X[result.held_out], Y[result.held_out]
    for network in trainer.network, timlet.load("run"), timlet.Trainer.load("run").network:
        assert network.evaluate(x, y).cost == pytest.approx(result.best.score)
    last = timlet.load(timlet.io.read("run", which="last"))
    assert last.evaluate(x, y).cost == pytest.approx(result.history[-1].validation_cost)
    unbroken = new().fit(X, Y, epochs=10, progress=False).history
    shutil.copytree("run", "copy")
    for further in trainer, timlet.Trainer.load("copy"):
        assert further.fit(X, Y, epochs=10, progress=False).history == unbroken


def test_a_second_source_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["eval", "run", "--data", "a.csv", "--data", "b.csv"])
    assert "both a.csv and b.csv" in capsys.readouterr().err
