"""The export of cost layers that subclass the built-in ones."""

import numpy as np
import pytest

import timlet
from timlet import layers as L

X = np.random.default_rng(0).normal(size=(8, 3)).astype("f4")


def test_a_cost_layer_exports_as_its_base_unless_it_has_its_own_output(tmp_path):
    runtime = pytest.importorskip("onnxruntime")

    class Renamed(L.MeanSquaredError, type="renamed_error"):
        pass

    class Doubled(L.MeanSquaredError, type="doubled_error"):
        def forward(self, f):
            f.y[...] = 2 * f.x

    network = timlet.Network([L.Dense(1), Renamed()], (3,), target_scaling=timlet.Scaling(3, 2))
    timlet.export(network, tmp_path / "renamed.onnx")
    (found,) = runtime.InferenceSession(tmp_path / "renamed.onnx").run(None, {"input": X})
    np.testing.assert_allclose(found, network.predict(X), atol=1e-5)
    with pytest.raises(timlet.TimletError, match="doubled_error"):
        timlet.export(timlet.Network([L.Dense(1), Doubled()], (3,)), tmp_path / "doubled.onnx")
