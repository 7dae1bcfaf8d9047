"""TFLite Micro, the oracle."""

import functools
import importlib.metadata
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import ROOT
from timlet import deploy


@functools.cache
def _pinned_runtime():
    with warnings.catch_warnings(action="ignore"):
        runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    (pinned,) = re.findall(r'"tflite-micro==([\w.]+)', (ROOT / "pyproject.toml").read_text())
    assert importlib.metadata.version("tflite-micro") == pinned
    return runtime


class Micro:
    """A file in the interpreter, with every tensor kept."""

    def __init__(self, path):
        runtime = _pinned_runtime()
        import tflite

        content = Path(path).read_bytes()
        self.graph = tflite.Model.GetRootAs(content).Subgraphs(0)
        config = runtime.InterpreterConfig.kPreserveAllTensors
        self.interpreter = runtime.Interpreter.from_bytes(content, arena_size=1 << 24, intrepreter_config=config)

    def run(self, *samples):
        """The real outputs for one real sample of each input."""
        for index, x in enumerate(samples):
            details = self.interpreter.get_input_details(index)
            if details["dtype"] == np.int8:
                scale, zero_point = _format(details)
                steps = (x.astype(np.float32) / scale).astype(np.float64)
                x = (np.trunc(steps + np.copysign(0.5, steps)) + zero_point).clip(-128, 127)
            self.interpreter.set_input(x.astype(details["dtype"]).reshape(details["shape"]), index)
        self.interpreter.invoke()
        outputs = []
        for index in range(self.graph.OutputsLength()):
            y = self.interpreter.get_output(index)[0]
            if y.dtype == np.int8:
                scale, zero_point = _format(self.interpreter.get_output_details(index))
                y = (y.astype(np.float32) - zero_point) * scale
            outputs.append(y)
        return outputs

    def tensors(self):
        """The first output of each operator, as a name and values."""
        indices = [self.graph.Operators(i).Outputs(0) for i in range(self.graph.OperatorsLength())]
        return [
            (self.graph.Tensors(i).Name().decode(), self.interpreter.GetTensor(i, 0)["tensor_data"]) for i in indices
        ]


def _format(details):
    parameters = details["quantization_parameters"]
    return np.float32(parameters["scales"][0]), np.float32(parameters["zero_points"][0])


def in_int8(network, x):
    return deploy.freeze(deploy.simulate(network, x).network)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def assert_every_tensor_is_equal(network, x, path):
    timlet.export(network, path)
    micro, maps, outputs = Micro(path), network.feature_maps(x), network.predict(x)
    computed = {n.name for n in network.nodes if n.spec.dtype == np.int8 and not n.spec.view}
    computed -= {n.name for n in network.nodes if n.layer.type == "affine_quantize"}  # the file may start there
    for index, sample in enumerate(x):
        np.testing.assert_array_equal(outputs[index], *micro.run(sample))
        tensors = dict(micro.tensors())
        for name in computed & tensors.keys():
            np.testing.assert_array_equal(maps[name][index].ravel(), tensors[name].ravel(), name)
    whole = {n.name for n in network.nodes if n.layer.type in ("affine_slice", "affine_zero_pad")}  # may do nothing
    assert computed - whole <= tensors.keys()
    np.testing.assert_array_equal(timlet.import_model(path).predict(x).ravel(), outputs.ravel())
