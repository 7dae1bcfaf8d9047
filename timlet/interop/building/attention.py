"""Self-attention that a file spells out as projections, products and a softmax, as one `Attention` layer."""

from math import isclose, prod, sqrt
from typing import NamedTuple

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.steps import Array, Imported, Step
from timlet.interop.building.tensor import Tensor
from timlet.layers.base import Shape, Spec
from timlet.layers.rearranging import Gather

NOT_SELF_ATTENTION = "its queries, keys and values come from different tensors, and only self-attention is supported"
_NOT_PROJECTED = "its queries, keys and values are not each a dense layer of the steps"


class _Unprojected(L.Layer):
    """Stands for attention until its output projection is found. It gives the heads' results side by side."""

    heads: int
    causal: bool
    head_size: int

    def declare(self, x: Shape) -> Spec:
        return Spec((x[0], self.heads * self.head_size))


class _Projection(NamedTuple):
    """factor * (source @ weights + bias), where the weights are (channels, heads, size)."""

    source: Step
    weights: Array
    bias: Array
    factor: float


def attend(queries: Tensor, keys: Tensor, values: Tensor, scale: float, causal: bool) -> Tensor:
    """softmax(scale * queries @ keys.T) @ values. Each is (..., steps, size), and the axes before those are heads."""
    if not queries.shape == keys.shape == values.shape:
        raise TimletError("its queries, keys and values differ in shape")
    query, key, value = map(_projection, (queries, keys, values))
    if not query.source is key.source is value.source:
        raise TimletError(NOT_SELF_ATTENTION)
    (_, heads, size), steps = query.weights.shape, queries.shape[-2]
    excess = scale * query.factor * key.factor * sqrt(size)  # over the layer's own scale
    factors = np.array([1 if isclose(excess, 1, rel_tol=1e-6) else excess, 1, value.factor])[:, None, None]
    arrays = {
        "weights": np.stack([query.weights, key.weights, value.weights], 1) * factors,
        "bias": np.stack([query.bias, key.bias, value.bias]) * factors,
    }
    signal = query.source.reshaped((steps, len(query.weights)))
    L.Attention(heads, causal, size).declare(signal.shape)  # so that its limits are reported at this place
    step = Step(_Unprojected(heads, causal, size), (steps, heads * size), (signal,), arrays)
    return Tensor.of(step).reshape((steps, heads, size)).transpose((1, 0, 2)).reshape(queries.shape)


def _projection(x: Tensor) -> _Projection:
    """Follow each value back through moves and constants to the filter that made it."""
    step, places = x.step, x.positions().reshape(-1, *x.shape[-2:])
    factor, offset = 1.0, np.zeros(places.shape)
    while not _is_dense_by_step(step):
        if isinstance(step.layer, Gather):
            starts = step.layer.starts(step.sources[0].shape)
            run, within = np.divmod(places, prod(step.shape) // len(starts))
            places = starts[run] + within
        elif isinstance(step.layer, L.Rescale) and np.size(step.layer.scale) == 1 and np.all(step.layer.scale):
            offset += factor * np.broadcast_to(step.layer.offset, step.shape[-1])[places % step.shape[-1]]
            factor *= np.asarray(step.layer.scale).item()
        elif not _is_view(step):
            raise TimletError(_NOT_PROJECTED)
        step = step.sources[0]
    steps, filters = np.divmod(places, step.shape[-1])
    in_step = prod(step.shape[:-1]) == x.shape[-2] and (steps == np.arange(x.shape[-2])[:, None]).all()
    if not in_step or (filters != filters[:, :1]).any() or (offset != offset[:, :1]).any():
        raise TimletError(_NOT_PROJECTED)
    bias = step.arrays.get("bias", np.zeros(step.shape[-1]))[filters[:, 0]] + offset[:, 0] / factor
    weights = step.arrays["weights"].reshape(-1, step.shape[-1])[:, filters[:, 0]]
    return _Projection(_viewed(step.sources[0]), weights, bias, factor)


def _is_dense_by_step(step: Step) -> bool:
    if not isinstance(step.layer, L.Conv2D):
        return isinstance(step.layer, L.Dense)  # which is what a signal of one step gets
    window = step.layer.window(step.sources[0].shape)
    return window.size == window.stride == (1, 1) and not any(window.pads)


def _is_view(step: Step) -> bool:
    return isinstance(step.layer, L.Reshape | L.Flatten)


def _viewed(step: Step) -> Step:
    return _viewed(step.sources[0]) if _is_view(step) else step


def complete_attention(model: Imported) -> None:
    """Give each attention the dense layer after it as its output projection."""
    for step in model.steps():
        if _is_dense_by_step(step) and isinstance((start := _viewed(step.sources[0])).layer, _Unprojected):
            channels = step.sources[0].shape[-1], step.shape[-1]
            if channels == (start.shape[-1], start.sources[0].shape[-1]):
                _join(start, step)
    for step in model.steps():
        if isinstance(step.layer, _Unprojected):
            if step.shape != step.sources[0].shape:
                raise TimletError("can't import attention whose output has other channels than its input")
            step.layer, step.arrays = _with_output(step, np.eye(step.shape[-1]), None)
            step.origin = None
            step.notes.append("Attention with no output projection gets one here, which starts as the identity.")


def _join(start: Step, dense: Step) -> None:
    layer, arrays = _with_output(start, dense.arrays["weights"], dense.arrays.get("bias"))
    name = (dense.name or "").removesuffix(".out_proj") or None
    whole = Step(layer, start.sources[0].shape, start.sources, arrays, name, origin=dense.origin, number=start.number)
    if dense.shape == whole.shape:
        dense.layer, dense.sources, dense.arrays, dense.name = layer, whole.sources, arrays, name
    else:
        dense.layer, dense.sources, dense.arrays = L.Reshape(dense.shape), (whole,), {}
        dense.name = dense.origin = None


def _with_output(start: Step, weights: Array, bias: Array | None) -> tuple[L.Attention, dict[str, Array]]:
    half = start.layer
    assert isinstance(half, _Unprojected)
    arrays = start.arrays | {"output_weights": weights.reshape(half.heads, half.head_size, -1)}
    arrays["output_bias"] = np.zeros(weights.shape[-1]) if bias is None else bias
    if not (has_bias := bias is not None or bool(arrays["bias"].any())):
        del arrays["bias"], arrays["output_bias"]
    return L.Attention(half.heads, half.causal, half.head_size, has_bias), arrays


def add_positions(x: Tensor, positions: Array) -> Tensor:
    """x + positions, for a signal in any layout and a constant of its shape."""
    weights = positions.ravel()[np.argsort(x.positions(), axis=None)]
    signal = x.step.reshaped((len(weights) // x.step.shape[-1], x.step.shape[-1]))
    step = signal.then(L.PositionEmbedding(), arrays={"weights": weights.reshape(signal.shape)})
    return Tensor(step, x.shape, x.runs)
