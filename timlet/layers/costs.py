"""The layers that a network trains against. A sample's cost is a mean over its pixels or outputs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.codec.classes import Classes, YesOrNo
from timlet.codec.metrics import ThresholdRule
from timlet.codec.targets import MultiLabel, Numbers, SameAs, Target
from timlet.errors import TimletError
from timlet.kernels.operands import Targets
from timlet.layers.base import CostLayer, Frame, Kept, Parameter, Shape, Spec, axes_of, recorded
from timlet.settings import Name, Share
from timlet.support.messages import shape_text

_Weight = Annotated[float, Meta(ge=0, le=1e30)]
_Threshold = Annotated[
    Annotated[float, Meta(ge=0, le=1)] | ThresholdRule,
    Meta(description='a number from 0 to 1, or what it is chosen for: "f1", "balanced_accuracy" or "accuracy"'),
]
_INT32 = Meta(ge=-(2**31), le=2**31 - 1, description="a whole number that fits in 32 bits")


class SoftmaxCost(CostLayer, type="softmax_cost"):
    """Softmax over the channels at every pixel, and the cross-entropy -ln y[label].

    As in PyTorch, a batch's cost is the weighted mean over the pixels whose label is not the ignored one.
    """

    class_weights: Annotated[Sequence[_Weight], Meta(description="a list of numbers of 0 or more")] | None = None
    label_smoothing: Share = 0.0
    ignore_label: Annotated[int, _INT32] | None = None

    def declare(self, x: Shape) -> Spec:
        if x[-1] < 2:
            raise TimletError(
                f"needs a channel for each of at least 2 classes, but its input is {shape_text(x)}; "
                "for one output that says yes or no, use sigmoid_cost"
            )
        if self.class_weights is not None and (len(self.class_weights) != x[-1] or not any(self.class_weights)):
            raise TimletError(f"class_weights must have a value for each of the {x[-1]} classes, and not only zeros")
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

    def target_for(self, x: Shape) -> Target:
        return Classes(x, ignore_label=self.ignore_label)

    def total_weight(self, labels: NDArray[Any]) -> float:
        counted = labels.ravel() if self.ignore_label is None else labels[labels != self.ignore_label]
        if self.class_weights is None:
            return counted.size / labels[0].size
        counts = np.bincount(counted, minlength=len(self.class_weights))
        return math.fsum(counts * np.array(self.class_weights, np.float32)) / labels[0].size

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.channel_softmax(f.x, f.y, (f.max, f.sum))

    @recorded
    def score(self, f: Frame) -> None:
        f.ops.score_classes(f.x, f.y, f.max, f.sum, self._targets(f), f.cost, f.totals)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.score_classes_backward(f.y, self._targets(f), f.totals, f.dx)

    def _targets(self, f: Frame) -> Targets:
        return Targets(f.label, self.class_weights, self.label_smoothing, self.ignore_label)


class SigmoidCost(CostLayer, type="sigmoid_cost"):
    """A sigmoid on each output, and the cross-entropy against a label from 0 to 1 for each.

    A lone output says yes above its `threshold`. Given a metric's name there, each validation chooses the threshold
    that does best by it, and that is kept with the weights.
    """

    threshold: _Threshold | None = None

    def target_for(self, x: Shape) -> Target:
        if x[-1] > 1:
            return MultiLabel(x)
        if isinstance(self.threshold, str):
            return YesOrNo(x, threshold_rule=self.threshold)
        return YesOrNo(x, threshold=self.threshold)

    def declare(self, x: Shape) -> Spec:
        if self.threshold is not None and x[-1] > 1:
            raise TimletError(f"threshold is for one output that says yes or no, but it has {x[-1]}")
        chosen = {"threshold": Parameter((1,), 0.5, dtype=np.float64)} if isinstance(self.threshold, str) else {}
        return Spec(output=x, statistics=chosen, kept={"cost": Kept(()), "label": Kept(x)})

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.activate("sigmoid", f.x, f.y)

    @recorded
    def score(self, f: Frame) -> None:
        f.ops.score_multi_label(f.x, f.label, f.cost, f.totals)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.scaled_difference(f.y, f.label, 1 / f.y.size, f.dx)


class MeanSquaredError(CostLayer, type="mean_squared_error"):
    """The mean of (x - target)^2. `target` is "labels" or, for an auto-encoder, "input" or an input's name.

    The network's `target_scaling` gives the target in x's units, and this layer's output in the user's.
    """

    target: Name = "labels"

    def target_for(self, x: Shape) -> Target:
        return Numbers(x) if self.target.lower() == "labels" else SameAs(x, source=self.target)

    def written_out(self, x: Shape) -> Self:
        return replace(self, target=word) if (word := self.target.lower()) in ("labels", "input") else self

    def declare(self, x: Shape) -> Spec:
        return Spec(output=x, kept={"cost": Kept(()), "label": Kept(x), "scaled_label": Kept(x)})

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.unstandardize(f.x, f.target_mean, f.target_std, f.y)

    @recorded
    def score(self, f: Frame) -> None:
        f.ops.standardize(f.label, f.target_mean, f.target_std, f.scaled_label)
        f.ops.score_squared_error(f.x, f.scaled_label, f.cost, f.totals)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.scaled_difference(f.x, f.scaled_label, 2 / f.x.size, f.dx)
