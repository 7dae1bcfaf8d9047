"""Calls that seem to ask for something are obeyed or refused, and never passed over."""

import numpy as np
import pytest

import timlet
from tests.datasets.support import dense_network
from timlet import TimletError
from timlet import layers as L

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
