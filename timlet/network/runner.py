"""Run one layer by itself, as calibration and `compare` do with each layer of a network, many times over."""

import functools
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.operands import NO_EPILOGUE
from timlet.kernels.runtime.buffers import blocks, buffer, constant
from timlet.layers import FeatureLayer
from timlet.layers.base import CostLayer, Frame, Layer, Shape, is_recorded
from timlet.network.graph import Node
from timlet.support.randomness import Draws

_VALUES_IN_CHUNK, _LEAST_SAMPLES_IN_CHUNK = 1 << 22, 16


class Runner:
    """A float layer, as a network's node has it, as a function from a batch of each of its inputs to its output.

    It gives what the layer does in `predict`, but needs no network, which would take far longer to build than to run.
    """

    def __init__(self, layer: Layer, arrays: Mapping[str, NDArray[Any]], sample_rate: float | None = None) -> None:
        self._pass_for = functools.cache(functools.partial(_Pass, layer, arrays, sample_rate))

    def __call__(self, *xs: NDArray[Any]) -> NDArray[Any]:
        shapes = tuple(x.shape[1:] for x in xs)
        size = max(_LEAST_SAMPLES_IN_CHUNK, _VALUES_IN_CHUNK // max(map(prod, shapes)))
        outputs = []
        for chunk in blocks(len(xs[0]), size):
            run = self._pass_for(chunk.stop - chunk.start, shapes)
            outputs.append(run(*(x[chunk] for x in xs)))
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs)


class _Pass:
    """A layer's forward pass, recorded for so many samples of these shapes."""

    def __init__(
        self,
        layer: Layer,
        arrays: Mapping[str, NDArray[Any]],
        sample_rate: float | None,
        samples: int,
        shapes: tuple[Shape, ...],
    ) -> None:
        from timlet.kernels.ops import Ops  # these load LLVM, which editing a network doesn't need
        from timlet.network.recording import PythonPass

        spec = layer.declare(*shapes)
        self._xs = [buffer(samples, *shape, dtype=layer.input_dtype) for shape in shapes]
        self._y = self._xs[0].reshape(samples, *spec.output) if spec.view else buffer(samples, *spec.output)
        values: dict[str, Any] = {"xs": self._xs, "x": self._xs[0], "unscaled": self._xs[0], "y": self._y}
        for slot, declared in {**spec.parameters, **spec.statistics}.items():
            values[slot] = buffer(*declared.shape, dtype=declared.dtype)
            values[slot][...] = arrays[slot]
        values |= {f"next_{slot}": values[slot].copy() for slot in spec.statistics}
        values |= {slot: buffer(samples, *kept.shape, dtype=kept.dtype) for slot, kept in spec.kept.items()}
        values |= {slot: buffer(*shape) for slot, shape in spec.work.items()}
        values |= {"training": False, "needs_kept": False, "epilogue": NO_EPILOGUE}
        values["draws"] = Draws(0, layer.type, buffer(2, dtype=np.int64))
        if isinstance(layer, FeatureLayer):
            values["filterbank"] = layer.filterbank(sample_rate)
        if isinstance(layer, CostLayer):
            values |= {"target_mean": constant(0, *spec.output), "target_std": constant(1, *spec.output)}
        ops = Ops(samples, max(map(prod, (*shapes, spec.output))))
        if not spec.view:
            if is_recorded(layer.forward):
                layer.forward(Frame(ops=ops, **values))
            else:
                ops.python(PythonPass(Node(layer.type, (), layer, spec), layer.forward, values))
        self._run = ops.finish()

    def __call__(self, *xs: NDArray[Any]) -> NDArray[Any]:
        for room, x in zip(self._xs, xs, strict=True):
            room[...] = x
        self._run()
        return self._y.copy()
