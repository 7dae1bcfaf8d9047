import numpy as np

from timlet.errors import TimletError
from timlet.layers.base import CostLayer, Frame, Kept, Shape, Spec, axes_of, recorded
from timlet.messages import shape_text


class SoftmaxCost(CostLayer, type="softmax_cost"):
    """Softmax over the channels at every pixel. A sample's cost is the mean over its pixels of -ln y[label]."""

    def declare(self, x: Shape) -> Spec:
        if x[-1] < 2:
            raise TimletError(f"needs a channel for each of at least 2 classes, but its input is {shape_text(x)}")
        pixels, axes = x[:-1], axes_of(x)[:-1]
        # In the order of TIML's record, which level 3 keeps.
        return Spec(
            output=x,
            kept={
                "max": Kept(pixels, axes=axes),
                "sum": Kept(pixels, axes=axes),
                "cost": Kept(()),
                "label": Kept(pixels, np.int32, axes),
            },
        )

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.channel_softmax(f.x, f.y, f.max, f.sum)

    @recorded
    def score(self, f: Frame) -> None:
        f.ops.cross_entropy(f.x, f.max, f.sum, f.label, f.cost)
        f.ops.score_classes(f.y, f.label, f.cost, f.totals)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.cross_entropy_backward(f.y, f.label, f.dx)
