import numpy as np

from timlet.kernels.runtime.language import Floats, kernel
from timlet.kernels.runtime.program import Program
from timlet.kernels.runtime.scalars import exp, log


@kernel
def _exp_and_log(x: Floats, exps: Floats, logs: Floats) -> None:
    for i in range(len(x)):
        exps[i], logs[i] = exp(x[i]), log(x[i])


def exp_and_log(x):
    exps, logs = np.empty_like(x), np.empty_like(x)
    Program([[[_exp_and_log(x, exps, logs)]]], private=[], max_threads=1)()
    return exps, logs


def worst_ulps(got, exact):
    return (np.abs(got - exact) / np.spacing(np.abs(exact).astype(np.float32))).max()


def test_exp_is_within_one_ulp():
    x = np.linspace(-87, 88, 1_000_001, dtype=np.float32)
    assert worst_ulps(exp_and_log(x)[0], np.exp(x.astype(np.float64))) < 1


def test_log_is_within_two_ulps():
    x = np.concatenate([np.geomspace(1e-37, 1e38, 500_000), np.linspace(0.5, 2, 500_000)]).astype(np.float32)
    assert worst_ulps(exp_and_log(x)[1], np.log(x.astype(np.float64))) < 2


def test_edges():
    exps, logs = exp_and_log(np.array([np.nan, np.inf, 1, 0, -200, -np.inf], np.float32))
    np.testing.assert_array_equal(exps, np.array([np.nan, np.inf, np.e, 1, 0, 0], np.float32))
    np.testing.assert_array_equal(logs[:3], [np.nan, np.inf, 0])
