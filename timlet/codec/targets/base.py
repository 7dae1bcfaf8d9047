"""What a head learns to give. A target learns from the training labels, encodes labels, scores and decodes outputs.

`Target` is the interface. The kinds that choose a class are in `classes.py`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import Scaling, TargetScaling
from timlet.codec.padding import Padding
from timlet.codec.samples import Input, SampleError, Shape, as_array, first_unsound, fits, is_finite
from timlet.codec.targets.metrics import Kind
from timlet.codec.targets.scores import ErrorTally, MultiLabelTally, ReconstructionTally, Tally
from timlet.codec.targets.weights import ClassWeights, balanced, by_name
from timlet.errors import TimletError, suggest
from timlet.support.arrays import Rows, Samples, chunks, reshape_samples
from timlet.support.mapped_files import guard_mapping
from timlet.support.messages import counted, say, shape_text
from timlet.support.names import number_labels

OutputRange: TypeAlias = Literal["any", "bounded", "shares"]  # of the layer that a cost layer reads

_FAR = 10  # standard deviations


class Labels(NamedTuple):
    """A head's labels as the user has them.

    Where they were text, `y` holds positions in `names`. `classes` is what the data calls its class numbers.
    """

    y: Samples
    names: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Target:
    """A kind of label, with what has been learned about it. By default a label has a value for each output.

    `shape` is the head's output for one sample, and `classes` names its channels. `values` has the user's own label
    for each class number. `scaling` is None until it is learned. `class_weights` are as the cost layer has them, and
    "balanced" ones come from the `counts` of the training labels. Labels at every step of a sequence may have
    `padding`, which nothing is learned from.
    """

    shape: Shape
    classes: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    scaling: TargetScaling = None
    output_range: OutputRange = "any"
    class_weights: ClassWeights | None = None
    counts: tuple[float, ...] | None = None
    padding: Padding | None = None

    is_scored: ClassVar[bool] = True  # false for an output with no cost layer
    needs_labels: ClassVar[bool] = True
    has_accuracy: ClassVar[bool] = False
    kind: ClassVar[Kind] = "numbers"  # says which metrics suit it
    label_dtype: ClassVar[type[np.generic]] = np.float32

    @property
    def label_shape(self) -> Shape:
        return self.shape

    @property
    def names(self) -> list[str]:
        """The name of each output channel: its number, where it has no other."""
        return list(self.classes or map(str, range(self.shape[-1])))

    @property
    def ignored(self) -> int | None:
        """The label that counts for nothing."""
        return None

    @property
    def reconstructs(self) -> str | None:
        """The input, or the feature layer, whose values are its labels."""
        return None

    def bound_to(self, inputs: Mapping[str, Input]) -> Self:
        """This target in a network with these inputs. It refuses settings that don't fit."""
        if self.classes and len(self.classes) != self.shape[-1]:
            raise TimletError(
                f"classes has {len(self.classes)} names, but the network has {self.shape[-1]} outputs; "
                "leave it out to take them from the data"
            )
        if isinstance(self.scaling, Scaling):
            self._check_scaling(self.scaling)
        return self

    def _check_scaling(self, scaling: Scaling) -> None:
        raise TimletError("target_scaling is only for a network that ends in mean_squared_error")

    def learn(self, labels: Labels, inherited: Self | None = None) -> Self:
        """With the names that it lacks taken from the training labels. `inherited` came with loaded weights."""
        if self.classes or labels.names or not labels.classes:
            return self
        return replace(self, classes=fill_names(labels.classes, self.shape[-1]))

    def learn_scaling(self, name: str, batch: Mapping[str, Samples], is_inherited: bool = False) -> Self:
        """With a scaling from the encoded training samples, if it needs and lacks one. `name` is its head's."""
        return self

    @property
    def weights_shape(self) -> Shape:
        return self.shape[-1:]

    def learn_weights(self, name: str, batch: Mapping[str, Samples]) -> Self:
        """With the counts that balanced weights need, from the encoded training labels. `name` is its head's."""
        learned = self
        if self.class_weights == "balanced":
            y = batch[name]
            pieces = self.padding.real_labels(y, batch) if self.padding else (chunk for _, chunk in chunks(y))
            counts = np.sum([self._count_classes(labels) for labels in pieces], axis=0)
            learned = replace(self, counts=tuple(counts.ravel().tolist()))
        learned.weights()
        return learned

    def weights(self) -> NDArray[np.float64]:
        """The class weights, as the cost layer reads them. It refuses while they are still to be learned."""
        given = self.class_weights
        if given is None:
            return np.ones(self.weights_shape)
        if given == "balanced":
            if len(self.counts or ()) != prod(self.weights_shape):
                raise TimletError('class_weights = "balanced" are learned by fit; without one, give numbers')
            return balanced(np.reshape(np.array(self.counts), self.weights_shape))
        return self._arranged(by_name(given, *self._spellings) if isinstance(given, dict) else list(given))

    @property
    def _spellings(self) -> list[list[str]]:
        """What the classes may be called in `class_weights`."""
        return [self.names, list(self.values or self.names)]

    def _arranged(self, weights: list[Any]) -> NDArray[np.float64]:
        return np.array(weights)

    def _count_classes(self, y: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def settled(self) -> Self:
        """With a scaling that is still to be learned fixed as it is now."""
        return self

    def scaling_arrays(self) -> NDArray[np.float32]:
        """The mean and the std of every output, stacked, as the cost layer reads them."""
        return np.array([0, 1], np.float32).reshape(2, *[1] * len(self.shape))

    def as_labels(self, y: Any) -> Labels:
        """Labels that come without a data set, as for `step`."""
        y = guard_mapping(y)
        return Labels(y) if isinstance(y, Rows) else Labels(*number_labels(y))

    def encode(self, labels: Labels, samples: int) -> Samples:
        """The labels of so many samples, as the cost layer takes them."""
        return self.checked(self._translate(labels), samples)

    def checked(self, y: Any, samples: int) -> Samples:
        """Labels that are encoded already. The kernels trust what this gives."""
        array = as_array(y, "the labels")
        if array.ndim == 0 or len(array) != samples:
            labels = counted(len(array), "label") if array.ndim else "a label with no batch axis"
            raise TimletError(f"got {counted(samples, 'sample')} but {labels}")
        return reshape_samples(self._check_values(array), self.label_shape)

    def _translate(self, labels: Labels) -> Samples:
        if labels.names:
            raise TimletError(f"{text_is_refused(labels)}; for classes, end the network with softmax_cost")
        return labels.y

    def _check_values(self, y: Samples) -> Samples:
        if not fits(y.shape[1:], self.shape):
            raise TimletError(
                f"each label has the shape {shape_text(y.shape[1:])}, "
                f"but the cost layer takes a value for each of its {shape_text(self.shape)} outputs"
            )
        self.check_range(y)
        return y

    def check_range(self, y: Samples) -> None:
        check_each(y, is_finite, "a target must be a finite float32")

    def check_names(self, labels: Labels) -> None:
        """Refuse data whose class names contradict the network's."""

    def strata(self, y: Samples) -> NDArray[Any] | None:
        """Each sample's one class, if it has one, so that a split can keep the classes' proportions."""
        if not self.has_accuracy or y.size != len(y):
            return None
        classes = y[:].reshape(len(y))
        return classes if classes.dtype.kind == "i" else np.rint(classes)

    def tally(self) -> Tally:
        """An empty count of outputs against labels."""
        return ErrorTally()

    def decode(self, outputs: NDArray[np.float32]) -> NDArray[Any] | None:
        """The name of each sample's or pixel's class, where the outputs choose one."""
        return None


@dataclass(frozen=True)
class Unscored(Target):
    """An output with no cost layer. Several channels are taken for the scores of classes."""

    is_scored = needs_labels = False

    def decode(self, outputs: NDArray[np.float32]) -> NDArray[Any] | None:
        return np.array(self.names, object)[outputs.argmax(-1)] if self.shape[-1] > 1 else None


@dataclass(frozen=True)
class MultiLabel(Target):
    """A label from 0 to 1 for each output."""

    has_accuracy = True
    kind = "multi_label"

    @property
    def weights_shape(self) -> Shape:
        """A row for no, and a row for yes."""
        return 2, self.shape[-1]

    def _arranged(self, weights: list[Any]) -> NDArray[np.float64]:
        return np.array([np.ones(len(weights)), weights])

    def _count_classes(self, y: NDArray[Any]) -> NDArray[Any]:
        rows = y.reshape(-1, self.shape[-1])
        yes = rows.sum(0, dtype=np.float64)
        return np.array([len(rows) - yes, yes])

    def check_range(self, y: Samples) -> None:
        check_each(y, lambda values: (values >= 0) & (values <= 1), "sigmoid_cost takes labels from 0 to 1")

    def tally(self) -> Tally:
        return MultiLabelTally(self.names)


@dataclass(frozen=True)
class Numbers(Target):
    """Regression. The targets are scaled, so that their units don't matter to training."""

    @property
    def _scaled_shape(self) -> Shape:
        """The shape along whose last axis the scaling goes."""
        return self.shape

    @property
    def _applied_scaling(self) -> Scaling:
        return self.scaling if isinstance(self.scaling, Scaling) else Scaling()

    def _check_scaling(self, scaling: Scaling) -> None:
        scaling.check_fits(self._scaled_shape[-1], "target_scaling", "target")

    def learn_scaling(self, name: str, batch: Mapping[str, Samples], is_inherited: bool = False) -> Self:
        if self.scaling is not None and not (is_inherited and isinstance(self.scaling, Scaling)):
            return self
        fresh = self._scaling_for(self._real_steps(batch[name], batch))
        if self.scaling is None:
            return replace(self, scaling=fresh)
        # A scaling that came with loaded weights would hide targets of another kind or in other units.
        if isinstance(fresh, Scaling) and are_far_apart(self._applied_scaling, fresh):
            say("These targets are on another scale than the source's, so their scaling is learned anew.")
            return replace(self, scaling=fresh)
        return self

    def _real_steps(self, targets: Samples, batch: Mapping[str, Samples]) -> Samples:
        """The targets, without those of padded steps."""
        found = list(self.padding.real_labels(targets, batch)) if self.padding else []
        return np.concatenate(found) if any(map(len, found)) else targets

    def _scaling_for(self, targets: Samples) -> TargetScaling:
        if self.output_range == "shares":  # scaled one by one, they would no longer add up to 1
            return "none"
        # A bounded output could not reach standardised targets, but it can reach 0 to 1.
        learn = Scaling.spanning if self.output_range == "bounded" else Scaling.standardizing
        return learn(targets, targets.shape[-1])

    def settled(self) -> Self:
        return replace(self, scaling="none") if self.scaling is None else self

    def scaling_arrays(self) -> NDArray[np.float32]:
        scaling, arrays = self._applied_scaling, np.empty((2, *self._scaled_shape), np.float32)
        arrays[0], arrays[1] = scaling.mean, scaling.std
        return arrays.reshape(2, *self.shape)


@dataclass(frozen=True)
class SameAs(Numbers):
    """An auto-encoder's target: the input called `source`. Until it has a scaling of its own, it has that input's.

    With `of_features`, `source` is a feature layer, and `input` stands for its output, which is scaled already.
    A sample whose cost is above the `threshold` is an anomaly. Each validation chooses that by any `threshold_rule`.
    """

    source: str = ""
    input: Input = Input((1,))  # noqa: RUF009, as it is frozen
    threshold: float | None = None
    threshold_rule: str | None = None
    of_features: bool = False

    needs_labels = False

    @property
    def reconstructs(self) -> str:
        return self.source

    @property
    def is_detector(self) -> bool:
        return self.threshold is not None or self.threshold_rule is not None

    def tally(self) -> Tally:
        return ReconstructionTally(self.threshold) if self.is_detector else super().tally()

    @property
    def _scaled_shape(self) -> Shape:
        return self.input.shape

    @property
    def _applied_scaling(self) -> Scaling:
        return self.input.applied_scaling if self.scaling is None else super()._applied_scaling

    def of_feature_layer(self, shape: Shape) -> Self:
        """Where `source` names a feature layer that gives this shape."""
        if prod(shape) != prod(self.shape):
            raise TimletError(
                f"its target is the {shape_text(shape)} features of {self.source}, but it gets {shape_text(self.shape)}"
            )
        return replace(self, input=Input(shape, scaling="none"), of_features=True)

    def bound_to(self, inputs: Mapping[str, Input]) -> Self:
        if self.of_features:
            return Numbers.bound_to(self, inputs)
        source = next(iter(inputs)) if self.source == "input" and len(inputs) == 1 else self.source
        if source not in inputs or inputs[source].dtype != "float32":
            choices = ["labels", *(name for name in inputs if inputs[name].dtype == "float32")]
            raise TimletError(
                f'target must be "labels", an input or a feature layer, not {source!r}; {suggest(source, choices)}'
            )
        if prod(shape := inputs[source].shape) != prod(self.shape):
            raise TimletError(
                f"its target is the network's {shape_text(shape)} input, but it gets {shape_text(self.shape)}"
            )
        return Numbers.bound_to(replace(self, source=source, input=inputs[source]), inputs)

    def learn_scaling(self, name: str, batch: Mapping[str, Samples], is_inherited: bool = False) -> Self:
        if self.scaling is None and self.input.scaling != "standardize":  # the user chose how these values are scaled
            return replace(self, scaling=self.input.scaling)
        return super().learn_scaling(self.source, batch)

    def settled(self) -> Self:
        is_shared = self.scaling is None and isinstance(self.input.scaling, Scaling)
        return replace(self, scaling=self.input.applied_scaling) if is_shared else super().settled()


def check_each(y: Samples, is_sound: Callable[[NDArray[Any]], Any], rule: str) -> None:
    """Refuse the first label that breaks a rule."""
    if found := first_unsound(y, is_sound):
        raise SampleError(found[0], f"has the label {found[2]}, but {rule}")


def fill_names(names: tuple[str, ...], count: int) -> tuple[str, ...]:
    """Just `count` names. Where there are too few, the rest are numbers."""
    return (*names, *map(str, range(len(names), count)))[:count]


def text_is_refused(labels: Labels) -> str:
    example = (labels.names or ())[int(labels.y.flat[0])]
    return f"the labels must be numbers, but they are text, such as {example!r}"


def are_far_apart(old: Scaling, new: Scaling) -> bool:
    wide, narrow = np.maximum(old.std, new.std), np.minimum(old.std, new.std)
    distance = np.abs(np.subtract(old.mean, new.mean))
    return not ((wide <= _FAR * narrow) & (distance <= _FAR * wide)).all()
