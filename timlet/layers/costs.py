"""The layers that a network trains against. A sample's cost is a mean over its pixels or outputs."""

import math
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.codec.targets import MultiLabel, Numbers, SameAs, Target
from timlet.codec.targets.classes import Classes, YesOrNo
from timlet.codec.targets.soft_classes import SoftClasses
from timlet.codec.targets.weights import ClassWeights
from timlet.errors import TimletError
from timlet.kernels.operands import Blend, Targets
from timlet.layers.base import CostLayer, Frame, Kept, Parameter, Shape, Spec, axes_of, recorded
from timlet.settings import Name, Positive, Share
from timlet.support.messages import shape_text

_Exponent = Annotated[float, Meta(ge=0, le=20, description="a number from 0 to 20, such as 2")]
_Portion = Annotated[float, Meta(ge=0, le=1, description="a share from 0 to 1")]
_PERCENT = r"([1-9][0-9]?(\.[0-9]{1,9})?|100)%"
_Threshold = Annotated[
    Annotated[float, Meta(ge=0, le=1)]
    | Annotated[str, Meta(pattern=rf"^(f1|balanced_accuracy|accuracy|{_PERCENT} recall)\Z")],
    Meta(
        description="a number from 0 to 1, or what it is chosen for: "
        '"f1", "balanced_accuracy", "accuracy", or a recall such as "95% recall"'
    ),
]
_ScoreThreshold = Annotated[
    Annotated[float, Meta(ge=0, le=3e38)] | Annotated[str, Meta(pattern=rf"^({_PERCENT}|none)$")],
    Meta(description='a score, the share of normal samples that is to stay within it, such as "99%", or "none"'),
]
_INT32 = Meta(ge=-(2**31), le=2**31 - 1, description="a whole number that fits in 32 bits")


class _CrossEntropy(CostLayer):
    """`focal` is the exponent of Lin et al., 2017, and `dice` the share of the cost that is Dice's."""

    class_weights: ClassWeights | None = None
    focal: _Exponent | None = field(default=None, kw_only=True)
    dice: _Portion | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.class_weights, Mapping):  # as in Keras, its keys may be class numbers
            object.__setattr__(self, "class_weights", {str(key): x for key, x in self.class_weights.items()})
        super().__post_init__()

    def _check_weights(self, classes: int) -> None:
        weights = self.class_weights
        if isinstance(weights, tuple) and (len(weights) != classes or not any(weights)):
            raise TimletError(f"class_weights must have a value for each of the {classes} classes, and not only zeros")


class SoftmaxCost(_CrossEntropy, type="softmax_cost"):
    """The cost (loss) for classification: cross-entropy on logits.

    Softmax over the channels at every pixel, and the cross-entropy -ln y[label].

    As in PyTorch, a batch's cost is the weighted mean over the pixels whose label is not the ignored one. With
    `soft_labels`, it is the plain mean. A `temperature` is that of distillation (Hinton et al., 2015).
    """

    label_smoothing: Share = 0.0
    ignore_label: Annotated[int, _INT32] | None = None
    soft_labels: bool | None = None
    temperature: Annotated[float, Meta(ge=0.01, le=1000, description="a number from 0.01 to 1,000")] | None = None

    @property
    def weighs_labels(self) -> bool:
        return not self.soft_labels and (self.class_weights is not None or self.ignore_label is not None)

    @property
    def _blend(self) -> Blend | None:
        """None for the plain cross-entropy, which has quicker kernels."""
        blend = Blend(self.focal or 0.0, self.dice or 0.0, self.temperature or 1.0)
        return blend if self.soft_labels or blend != Blend() else None

    def declare(self, x: Shape) -> Spec:
        if x[-1] < 2:
            raise TimletError(
                f"needs a channel for each of at least 2 classes, but its input is {shape_text(x)}; "
                "for one output that says yes or no, use sigmoid_cost"
            )
        self._check_weights(x[-1])
        if self.soft_labels and self.ignore_label is not None:
            raise TimletError("ignore_label is a class number, so it can't go with soft_labels")
        pixels, axes = x[:-1], axes_of(x)[:-1]
        # In the order of TIML's record, which level 3 keeps.
        kept = {
            "max": Kept(pixels, axes=axes),
            "sum": Kept(pixels, axes=axes),
            "cost": Kept(()),
            "label": Kept(x) if self.soft_labels else Kept(pixels, np.int32, axes),
        }
        return Spec(output=x, kept=kept | ({"slope": Kept(x)} if self._blend else {}))

    def target_for(self, x: Shape) -> Target:
        kind = SoftClasses if self.soft_labels else Classes
        return kind(x, class_weights=self.class_weights, ignore_label=self.ignore_label)

    def total_weight(self, labels: NDArray[Any], class_weights: NDArray[np.float32]) -> float:
        if not self.weighs_labels:
            return len(labels)
        counted = labels.ravel() if self.ignore_label is None else labels[labels != self.ignore_label]
        return math.fsum(np.bincount(counted, minlength=len(class_weights)) * class_weights) / labels[0].size

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.channel_softmax(f.x, f.y, (f.max, f.sum))

    @recorded
    def score(self, f: Frame) -> None:
        if blend := self._blend:
            f.ops.score_softmax_blend(f.x, f.y, f.max, self._targets(f), blend, f.cost, f.slope, f.totals)
        else:
            f.ops.score_classes(f.x, f.y, f.max, f.sum, self._targets(f), f.cost, f.totals)

    @recorded
    def backward(self, f: Frame) -> None:
        if self._blend:
            f.ops.slope_backward(f.slope, f.dx, f.totals if self.weighs_labels else None)
        else:
            f.ops.score_classes_backward(f.y, self._targets(f), f.totals, f.dx)

    def _targets(self, f: Frame) -> Targets:
        weights = None if self.class_weights is None else f.class_weights
        return Targets(f.label, weights, self.label_smoothing, self.ignore_label)


class SigmoidCost(_CrossEntropy, type="sigmoid_cost"):
    """The cost (loss) for yes-or-no outputs: binary cross-entropy on logits.

    A sigmoid on each output, and the cross-entropy against a label from 0 to 1 for each.

    A lone output says yes above its `threshold`. Given a metric's name there, each validation chooses the threshold
    that does best by it, and that is kept with the weights. Its `class_weights` are for no and yes; those of several
    outputs are for each one's yes.
    """

    threshold: _Threshold | None = None

    @property
    def _blend(self) -> Blend | None:
        """None for the plain cross-entropy, which has quicker kernels."""
        blend = Blend(self.focal or 0.0, self.dice or 0.0)
        return blend if self.class_weights is not None or blend != Blend() else None

    def target_for(self, x: Shape) -> Target:
        if x[-1] > 1:
            return MultiLabel(x, class_weights=self.class_weights)
        if isinstance(self.threshold, str):
            return YesOrNo(x, class_weights=self.class_weights, threshold_rule=self.threshold)
        return YesOrNo(x, class_weights=self.class_weights, threshold=self.threshold)

    def declare(self, x: Shape) -> Spec:
        if self.threshold is not None and x[-1] > 1:
            raise TimletError(f"threshold is for one output that says yes or no, but it has {x[-1]}")
        self._check_weights(max(2, x[-1]))
        chosen = {"threshold": Parameter((1,), 0.5, dtype=np.float64)} if isinstance(self.threshold, str) else {}
        slope = {"slope": Kept(x)} if self._blend else {}
        return Spec(output=x, statistics=chosen, kept={"cost": Kept(()), "label": Kept(x), **slope})

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.activate("sigmoid", f.x, f.y)

    @recorded
    def score(self, f: Frame) -> None:
        if blend := self._blend:
            f.ops.score_sigmoid_blend(f.x, f.y, f.label, f.class_weights, blend, f.cost, f.slope, f.totals)
        else:
            f.ops.score_multi_label(f.x, f.label, f.cost, f.totals)

    @recorded
    def backward(self, f: Frame) -> None:
        if self._blend:
            f.ops.slope_backward(f.slope, f.dx)
        else:
            f.ops.scaled_difference(f.y, f.label, 1 / f.y.size, f.dx)


class MeanSquaredError(CostLayer, type="mean_squared_error"):
    """The cost (loss) for regression and auto-encoders: the mean of (x - target)^2.

    `target` is "labels" or, for an auto-encoder, an input or a feature layer.
    The network's `target_scaling` gives the target in x's units, and this layer's output in the user's.
    An auto-encoder takes a sample whose cost is above its `threshold` for an anomaly. Given a share such as "99%",
    each validation chooses the threshold, which is then stored with the weights. A new training takes "99%" unless
    you give another, or "none".
    """

    target: Name = "labels"
    threshold: _ScoreThreshold | None = field(default=None, kw_only=True)

    def target_for(self, x: Shape) -> Target:
        if self.target.lower() == "labels":
            return Numbers(x)
        if self.threshold == "none":
            return SameAs(x, source=self.target)
        if isinstance(self.threshold, str):
            return SameAs(x, source=self.target, threshold_rule=self.threshold)
        return SameAs(x, source=self.target, threshold=self.threshold)

    def written_out(self, x: Shape) -> Self:
        return replace(self, target=word) if (word := self.target.lower()) in ("labels", "input") else self

    def declare(self, x: Shape) -> Spec:
        if self.threshold is not None and self.target.lower() == "labels":
            raise TimletError('threshold is for an auto-encoder, which has target = "input"')
        is_chosen = isinstance(self.threshold, str) and self.threshold != "none"
        chosen = {"threshold": Parameter((1,), 0, dtype=np.float64)} if is_chosen else {}
        return Spec(x, statistics=chosen, kept={"cost": Kept(()), "label": Kept(x), "scaled_label": Kept(x)})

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


class MeanAbsoluteError(MeanSquaredError, type="mean_absolute_error"):
    """The L1 cost (loss) for regression.

    The mean of |x - target|, in scaled units.
    """

    @property
    def _delta(self) -> float:
        return 0.0

    def declare(self, x: Shape) -> Spec:
        spec = super().declare(x)
        return replace(spec, kept={**spec.kept, "slope": Kept(x)})

    @recorded
    def score(self, f: Frame) -> None:
        f.ops.standardize(f.label, f.target_mean, f.target_std, f.scaled_label)
        f.ops.score_huber(f.x, f.scaled_label, self._delta, f.cost, f.slope, f.totals)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.slope_backward(f.slope, f.dx)


class Huber(MeanAbsoluteError, type="huber"):  # noqa: N818
    """Huber's cost (loss) for regression, which outliers sway less than the squared error.

    The mean of e^2 / 2 for an error e of up to `delta`, and of delta * (|e| - delta / 2) beyond, in scaled units.
    """

    target: Name = field(default="labels", kw_only=True)
    delta: Positive = 1.0

    @property
    def _delta(self) -> float:
        return self.delta
