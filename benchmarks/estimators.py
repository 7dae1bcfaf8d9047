"""timlet.sklearn against scikit-learn's MLPs, with their defaults, on eight public tables in three folds.

The MLPs get standardised inputs and targets, which timlet's estimators make for themselves. Needs statsmodels.
With --cpu-time, both run on one thread and are timed by the processor's clock.
"""

import sys
import time
import warnings

import numpy as np
import statsmodels.datasets as tables
from sklearn import datasets
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import timlet


def _table(name):
    data = getattr(tables, name).load_pandas()
    return data.exog.to_numpy(float), data.endog.to_numpy(float)


def _tasks():
    star_x, passes = _table("star98")
    classes = {
        "wine": datasets.load_wine(return_X_y=True),
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "digits": datasets.load_digits(return_X_y=True),
        "anes96": _table("anes96"),
    }
    numbers = {
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "star98": (star_x, passes[:, 0] / passes.sum(axis=1)),
        "fair": _table("fair"),
        "randhie": _table("randhie"),
    }
    mlp = TransformedTargetRegressor(MLPRegressor(random_state=0), transformer=StandardScaler())
    yield from (
        (name, data, timlet.sklearn.Classifier(), MLPClassifier(random_state=0)) for name, data in classes.items()
    )
    yield from ((name, data, timlet.sklearn.Regressor(), mlp) for name, data in numbers.items())


def _score_and_seconds(estimator, x, y, clock):
    found = []
    for train, test in KFold(3, shuffle=True, random_state=0).split(x):
        started = clock()
        model = clone(estimator).fit(x[train], y[train])
        seconds = clock() - started
        found.append((model.score(x[test], y[test]), seconds))
    scores, times = np.transpose(found)
    return scores.mean(), times.min()


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    if by_cpu := "--cpu-time" in sys.argv:
        timlet.set_threads(1)
        threadpool_limits(1)
    clock = time.process_time if by_cpu else time.perf_counter
    rows = []
    for name, (x, y), ours, theirs in _tasks():
        score, seconds = _score_and_seconds(ours, x, y, clock)
        other, other_seconds = _score_and_seconds(make_pipeline(StandardScaler(), theirs), x, y, clock)
        rows.append([name, len(x), score, other, 1000 * seconds, 1000 * other_seconds, other_seconds / seconds])
    means = np.mean([row[2:6] for row in rows], axis=0)
    rows.append(["mean", None, *means, means[3] / means[2]])
    print(
        tabulate(rows, ["table", "rows", "accuracy or R2", "MLP's", "ms", "MLP's ms", "times as fast"], floatfmt=".3f")
    )


if __name__ == "__main__":
    main()
