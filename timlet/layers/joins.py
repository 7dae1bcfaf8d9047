"""Layers that take several inputs. Each `Base` class is what the float layer shares with its int8 form."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from timlet.errors import TimletError
from timlet.layers.base import Frame, Layer, Shape, Spec, recorded
from timlet.support.messages import shape_text


def inputs_text(layer: Layer, shapes: Sequence[Shape]) -> str:
    names = layer.inputs or [f"input {number}" for number in range(1, len(shapes) + 1)]
    return " and ".join(f"{name} is {shape_text(shape)}" for name, shape in zip(names, shapes, strict=True))


class BaseAdd(Layer):
    takes_several = True

    def declare(self, x: Shape, *others: Shape) -> Spec:
        if any(other != x for other in others):
            raise TimletError(f"its inputs must have one shape, but {inputs_text(self, [x, *others])}")
        return Spec(output=x, shares_gradient=True)


class Add(BaseAdd, type="add"):
    """The sum of its inputs, in their order."""

    on_padding = "ignores"
    fuses = ("relu",)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.add(f.xs, f.y, f.epilogue.ceiling)


class BaseMultiply(Layer):
    takes_several = True

    def declare(self, x: Shape, *others: Shape) -> Spec:
        if others not in ((x,), (x[-1:],)):
            wanted = "two inputs, the second with the first's shape or only its channels"
            raise TimletError(f"takes {wanted}, but {inputs_text(self, [x, *others])}")
        return Spec(output=x)


class Multiply(BaseMultiply, type="multiply"):
    """The product of two inputs. The second may have just one value for each channel, as in squeeze-and-excite."""

    on_padding = "ignores"

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.multiply(f.xs[0], f.xs[1], f.y)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.multiply(f.dy, f.xs[1], f.dxs[0])
        f.ops.multiply_grad_gate(f.xs[0], f.dy, f.dxs[1])


class BaseConcat(Layer):
    axis: int = -1

    takes_several = True

    def declare(self, x: Shape, *others: Shape) -> Spec:
        if not -len(x) <= self.axis < len(x):
            raise TimletError(f"its {shape_text(x)} input has no axis {self.axis}; a sample's axes count from 0")
        axis, shapes = self.axis % len(x), [x, *others]
        if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
            raise TimletError(f"its inputs may differ only along axis {axis}, but {inputs_text(self, shapes)}")
        return Spec(output=(*x[:axis], sum(shape[axis] for shape in shapes), *x[axis + 1 :]))

    def written_out(self, x: Shape) -> Self:
        return replace(self, axis=self.axis % len(x))


class Concat(BaseConcat, type="concat"):
    """Its inputs side by side along one of a sample's axes: by default the channels."""

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.join(f.xs, f.y, 1 + self.axis)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.join_backward(f.dy, f.dxs, 1 + self.axis)
