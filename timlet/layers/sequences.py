"""The layers that a sequence enters by. Each can tell its real steps from padding: see `network/masks.py`."""

import numpy as np
from numpy.typing import DTypeLike

from timlet.errors import TimletError
from timlet.layers.base import Frame, Kept, Layer, Parameter, Shape, Spec, Uniform, recorded
from timlet.settings import Count, Finite
from timlet.support.messages import shape_text


def _real_steps(length: int) -> dict[str, Kept]:
    return {"real_steps": Kept((length,), axes=("length",))}


class Masking(Layer, type="masking"):
    """Marks as padding each step whose channels are all `value`, and gives zeros there.

    On a network's input it compares the values as they were given, before their scaling.
    """

    value: Finite = 0.0

    on_padding = "masks"
    sees_unscaled = True

    def declare(self, x: Shape) -> Spec:
        if len(x) != 2:
            raise TimletError(f"needs an input of length x channels, but gets {shape_text(x)}")
        return Spec(x, kept=_real_steps(x[0]))

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.find_padding(f.unscaled, self.value, f.x, f.y, f.real_steps)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.copy(f.dy, f.dx)
        f.ops.zero_padding(f.dx, f.real_steps)


class Unmask(Layer, type="unmask"):
    """Ends a mask: the layers after it take padded steps for real ones."""

    on_padding = "ignores"

    def declare(self, x: Shape) -> Spec:
        return Spec(x, view=True)


class Embedding(Layer, type="embedding"):
    """A table that turns ids, such as words, into vectors.

    y[t] = weights[x[t]]: a learned row for each id from 0 to `vocabulary` - 1. With `mask_zero`, 0 is padding.
    """

    vocabulary: Count
    size: Count
    mask_zero: bool = False

    @property
    def input_dtype(self) -> DTypeLike:
        return np.int32

    def declare(self, x: Shape) -> Spec:
        if self.mask_zero and len(x) != 1:
            raise TimletError(f"with mask_zero it needs one id for each step, but gets {shape_text(x)}")
        weights = Parameter((self.vocabulary, self.size), Uniform(0.05), ("vocabulary", "channels"))
        return Spec((*x, self.size), {"weights": weights}, kept=_real_steps(x[0]) if self.mask_zero else {})

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.look_up(f.x, f.weights, f.y, f.optional("real_steps"))

    @recorded
    def backward(self, f: Frame) -> None:
        if f.needs_dparameters:
            f.ops.look_up_backward(f.x, f.dy, f.dweights)
