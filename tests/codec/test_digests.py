"""The digest of a run's data tells other data from it."""

import numpy as np
import pytest

import timlet
from timlet import layers as L


class Parity(timlet.Layer, type="parity"):
    input_dtype = np.int32

    def declare(self, x):
        return timlet.Spec(x)

    def forward(self, f):
        f.y[...] = f.x % 2

    def backward(self, f):
        pass


def test_a_resume_sees_a_change_in_an_id_that_float32_would_round_away(tmp_path):
    def fit(ids, epochs):
        network = timlet.Network([Parity(), L.Dense(2), L.SoftmaxCost()], inputs={"ids": timlet.Input((1,), "int32")})
        trainer = timlet.Trainer(network, timlet.SGD(0.1), 8, tmp_path / "run")
        return trainer.fit(ids, np.arange(16) % 2, epochs=epochs, progress=False)

    ids = 2**30 + np.arange(16).reshape(16, 1)
    fit(ids, 1)
    assert fit(ids.astype(np.int32), 2).step == 4
    ids[3] += 1
    with pytest.raises(timlet.TimletError, match="the training data is not the same"):
        fit(ids, 3)
