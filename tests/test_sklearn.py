"""The estimators, against scikit-learn's own checks and in its tools."""

import numpy as np
import pandas as pd
import pytest

import timlet

pytest.importorskip("sklearn")

from sklearn.datasets import load_wine
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator


@pytest.mark.parametrize("name", ["Classifier", "Regressor"])
def test_it_passes_scikit_learns_checks(name):
    estimator = getattr(timlet.sklearn, name)()
    results = check_estimator(estimator, on_skip=None)
    assert {each["check_name"] for each in results if each["status"] != "passed"} <= {"check_array_api_input"}
    check_dataframe_column_names_consistency(name, estimator)


def test_a_frame_may_have_text_and_gaps_and_the_network_knows_the_classes(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.normal(size=300), "colour": random.choice(["red", "green"], 300)})
    y = np.where(frame.colour == "red", 10, 2) * np.where(frame["size"] > 0, 1, -1)
    frame.loc[::50, "size"] = np.nan
    model = timlet.sklearn.Classifier().fit(frame[:200], y[:200])
    assert model.score(frame[200:], y[200:]) > 0.9
    assert model.classes_.tolist() == [-10, -2, 2, 10]
    saved = timlet.load(model.network_.save(tmp_path / "net"))
    assert saved.classes == ["-10", "-2", "2", "10"]
    assert saved.evaluate(frame[200:], y[200:]).accuracy == model.score(frame[200:], y[200:])


def test_the_seed_decides_the_result():
    x, y = load_wine(return_X_y=True)
    first, again, other = (timlet.sklearn.Classifier(random_state=n).fit(x, y).predict_proba(x) for n in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_large_inputs_keep_their_digits():
    seconds = np.random.default_rng(0).uniform(0, 100, (300, 1))
    model = timlet.sklearn.Regressor().fit(1.7e9 + seconds, seconds[:, 0])
    assert model.score(1.7e9 + seconds, seconds[:, 0]) > 0.99
