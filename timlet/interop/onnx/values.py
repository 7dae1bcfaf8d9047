"""ONNX operators that compute on values, and slide no window."""

from collections.abc import Callable

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import features, joins, pointwise
from timlet.interop.building.tensor import Tensor
from timlet.interop.onnx.call import Call, Operator
from timlet.support.arrays import shortest


def gemm(c: Call) -> Tensor:
    c.axes([-2, -1] if c["transA"] and c.x.rank > 1 else [-1])
    x = c.x.move_axis(-1, -2) if c["transA"] and c.x.rank > 1 else c.x
    weights = c.constant(1).T if c["transB"] else c.constant(1)
    weights = weights if c["alpha"] == 1 else weights * c["alpha"]
    if (bias := c.optional(2)) is None or not c["beta"]:
        return features.dense(x, weights)
    if np.prod(bias.shape[:-1]) == 1:
        return features.dense(x, weights, np.broadcast_to(bias.ravel() * c["beta"], weights.shape[-1]))
    c.within_samples([0] if bias.ndim == x.rank and len(bias) > 1 else [])
    return pointwise.rescale(features.dense(x, weights), offset=bias * c["beta"])


def matmul(c: Call) -> Tensor:
    c.axes([-1])
    if (weights := c.constant(1)).ndim == 1:
        return features.dense(c.x, weights[:, None]).reshape(c.x.shape[:-1])
    return features.dense(c.x, weights)


def batch_norm(c: Call) -> Tensor:
    arrays = {slot: c.constant(place) for place, slot in enumerate(("gamma", "beta", "mean", "variance"), start=1)}
    return features.batch_norm(c.x, 1, arrays, shortest(c["momentum"]), shortest(c["epsilon"]))


def layer_norm(c: Call) -> Tensor:
    axes = c.axes(range(c.x.axis(c["axis"]), c.x.rank))
    return features.layer_norm(c.x, axes, c.constant(1), c.optional(2), shortest(c["epsilon"]))


def lrn(c: Call) -> Tensor:
    layer = L.LRN(c["size"], shortest(c["alpha"]), shortest(c["beta"]), shortest(c["bias"]))
    return c.x.along(1, layer)


def softmax(layer: L.Layer) -> Operator:
    """Before opset 13, it spans every axis from `axis` on."""
    return Operator(
        lambda c: features.across(
            c.x, c.axes([c["axis"]] if c.opset >= 13 else range(c.x.axis(c["axis"]), c.x.rank)), layer
        )
    )


def reduction(layer: L.Layer) -> Operator:
    def convert(c: Call) -> Tensor:
        if not c.get("axes", 1) and c.get("noop_with_empty_axes"):
            return c.x
        return features.reduce(c.x, layer, c.axes(c.get("axes", 1) or range(c.x.rank)), bool(c["keepdims"]))

    return Operator(convert)


def reduce_sum(c: Call) -> Tensor:
    mean = reduction(L.GlobalAvgPool()).convert(c)
    assert isinstance(mean, Tensor)
    return pointwise.rescale(mean, np.prod(c.x.shape) / np.prod(mean.shape))


def arithmetic(operator: str) -> Operator:
    return Operator(lambda c: pointwise.arithmetic(operator, *c.operands()))


def total(c: Call) -> Tensor:
    operands = c.operands()
    tensors = joins.add([x for x in operands if isinstance(x, Tensor)])
    return pointwise.rescale(tensors, offset=sum(x for x in operands if not isinstance(x, Tensor)))


def limit(side: str) -> Operator:
    def convert(c: Call) -> Tensor:
        x, *bounds = sorted(c.operands(), key=lambda operand: not isinstance(operand, Tensor))
        for bound in bounds:
            if isinstance(bound, Tensor) or bound.size > 1:
                raise TimletError("it compares with more than one number")
            x = pointwise.clip(x, **{side: bound.item()})
        return x

    return Operator(convert)


def prelu(c: Call) -> Tensor:
    slope = c.constant(1)
    if c.opset < 7 and slope.ndim == 1:  # one for each channel, before operators broadcast
        return pointwise.learned_relu(c.x, slope.reshape(-1, *[1] * (c.x.rank - 2)))
    return pointwise.learned_relu(*c.operands())


def dropout(c: Call) -> Tensor:
    if c.get("training_mode", 2) and c.scalar("ratio", 1, 0.5):
        raise TimletError("it drops values even outside training")
    return pointwise.dropout(c.x, shortest(c.scalar("ratio", 1, 0.5)))


def greater(c: Call) -> Tensor:
    """Flags are held as +1 and -1."""
    x, threshold = c.operands()
    varying = [axis for axis, extent in enumerate(threshold.shape) if extent > 1]
    if isinstance(threshold, Tensor) or len(varying) > 1:
        raise TimletError("it compares with more than a constant for each channel")
    if varying:
        return x.along(varying[0], L.Binarize(tuple(threshold.ravel().tolist())))
    return x.each(L.Binarize(threshold.item()))


def where(c: Call) -> Tensor:
    flags, yes, no = c.operands()
    if isinstance(yes, Tensor) or isinstance(no, Tensor) or not np.isin([*yes.flat, *no.flat], (-1, 0, 1)).all():
        raise TimletError("it chooses between values other than -1, 0 and 1")
    return pointwise.rescale(flags, (yes - no) / 2, (yes + no) / 2)


def each(layer: Callable[[Call], L.Layer]) -> Operator:
    return Operator(lambda c: c.x.each(layer(c)))
