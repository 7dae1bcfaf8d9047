"""A network's inputs and heads. `fit`, `step`, `evaluate` and `predict` all make their batches through them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta

from timlet.codec.dataset import is_by_name
from timlet.codec.encoding import Schema, TargetScaling
from timlet.codec.routing import by_name, samples_by_input
from timlet.codec.samples import ColumnNames, Input, as_stored
from timlet.codec.splits.record import HeldOut
from timlet.codec.targets import SameAs, Target
from timlet.codec.targets.classes import YesOrNo
from timlet.codec.targets.masks import Masks, is_segmenting
from timlet.codec.targets.metrics import Metric
from timlet.codec.targets.weights import SAMPLE_WEIGHT, checked_sample_weights
from timlet.errors import TimletError, at
from timlet.settings import Rate, Settings
from timlet.support.arrays import Samples, digest_of, is_frame, map_rows
from timlet.support.messages import option
from timlet.support.names import column_stems, some_of

_UNNAMED = nullcontext()


class Batch(dict[str, Samples]):
    """Encoded samples by the name of their input, and then any labels by the name of their head.

    `size` counts the samples. `len` counts the names, as in any dictionary.
    """

    @property
    def size(self) -> int:
        return len(next(iter(self.values())))

    @property
    def is_in_memory(self) -> bool:
        return set(map(type, self.values())) == {np.ndarray}

    def take(self, rows: Any) -> "Batch":
        """Some of the samples, as arrays."""
        return Batch({name: values[rows] for name, values in self.items()})

    def copy_into(self, arrays: Mapping[str, Samples], chunk: slice) -> None:
        """Put a run of the samples at the start of the arrays of the same names."""
        for name, values in self.items():
            arrays[name][: chunk.stop - chunk.start] = values[chunk]


class HeadSettings(Settings):
    """What level 1 records of a head. `columns` are its labels' in a table."""

    classes: Annotated[tuple[str | int, ...], Meta(description="a list of class names")] | None = None
    target_scaling: TargetScaling = None
    label_values: tuple[str, ...] | None = None
    columns: ColumnNames | None = None
    class_counts: tuple[Rate, ...] | None = None

    def applied_to(self, target: Target) -> Target:
        classes = tuple(map(str, self.classes or ()))
        values = (self.label_values or ()) if classes else ()
        return replace(target, classes=classes, values=values, scaling=self.target_scaling, counts=self.class_counts)


@dataclass(frozen=True)
class Head:
    """An output of a network. Training lowers the sum of the heads' costs, each times its `weight`."""

    target: Target
    weight: float = 1.0
    columns: tuple[str, ...] | None = None

    def settings(self) -> HeadSettings:
        target = self.target
        return HeadSettings(target.classes or None, target.scaling, target.values or None, self.columns, target.counts)


@dataclass(frozen=True)
class Codec:
    """Inputs and heads by name, with what has been learned for them. `imported` heads were trained elsewhere."""

    inputs: Mapping[str, Input]
    heads: Mapping[str, Head]
    held_out: HeldOut | None = None
    imported: bool = False
    framed: frozenset[str] = frozenset()  # the inputs that a feature layer reads

    def __post_init__(self) -> None:
        heads = {}
        for name, head in self.heads.items():
            with self.naming(name):
                heads[name] = replace(head, target=head.target.bound_to(self.inputs))
        object.__setattr__(self, "heads", heads)

    @cached_property
    def input(self) -> Input:
        """The only one."""
        return _only(self.inputs, "input")

    @property
    def head(self) -> Head:
        """The only one."""
        return _only(self.heads, "head")

    @cached_property
    def is_plain(self) -> bool:
        """Whether it has one input and one head, which take all of a split's samples and labels."""
        return len(self.inputs) == len(self.heads) == 1 and not (self.input.columns or self.head.columns)

    @cached_property
    def known(self) -> Schema:
        """What a reader may go by, to find the samples and the labels."""
        inputs = {name: each.columns or () for name, each in self.inputs.items()}
        heads = {name: head.columns or () for name, head in self.labelled.items()}
        learned = {name: each.encoding for name, each in self.inputs.items() if each.encoding}
        return Schema(inputs, heads, learned, self.is_plain, self.is_plain and is_segmenting(self.head.target))

    @cached_property
    def scored(self) -> dict[str, Head]:
        """The heads that have a cost layer."""
        return {name: head for name, head in self.heads.items() if head.target.is_scored}

    @cached_property
    def labelled(self) -> dict[str, Head]:
        """The heads that need labels."""
        return {name: head for name, head in self.heads.items() if head.target.needs_labels}

    @cached_property
    def classifier(self) -> str | None:
        """The head whose accuracy is the network's: the one that has any."""
        names = [name for name, head in self.heads.items() if head.target.has_accuracy]
        return names[0] if len(names) == 1 else None

    @cached_property
    def head_metrics(self) -> dict[str, tuple[str, str]]:
        """Of several heads, the figures that a history has: for each name there, the head and its figure."""
        return {
            self.column(name, figure): (name, figure)
            for name, head in (self.scored.items() if len(self.scored) > 1 else ())
            for figure in ("cost", "accuracy")[: 1 + head.target.has_accuracy]
        }

    @cached_property
    def threshold_rules(self) -> dict[str, str]:
        """For the heads that choose their threshold on the validation split."""
        targets = {name: head.target for name, head in self.heads.items()}
        return {
            name: t.threshold_rule
            for name, t in targets.items()
            if isinstance(t, YesOrNo | SameAs) and t.threshold_rule
        }

    @cached_property
    def detectors(self) -> list[str]:
        """The heads of auto-encoders that have a threshold."""
        targets = {name: head.target for name, head in self.heads.items()}
        return [name for name, target in targets.items() if isinstance(target, SameAs) and target.is_detector]

    def is_flat_signal(self, name: str) -> bool:
        """Whether an input of one axis has steps in time along it, and not features."""
        given = self.inputs[name]
        return len(given.shape) == 1 and (bool(given.sample_rate) or name in self.framed)

    def batch_key(self, slot: str) -> str:
        """The name of an array that a batch has once for all heads, such as the samples' weights."""
        return f"{next(iter(self.scored))}/{slot}"

    def column(self, head: str, figure: str) -> str:
        """What the history calls a head's figure, after the split's name."""
        return f"{column_stems(list(self.scored))[head]}_{figure}" if len(self.scored) > 1 else figure

    def metrics_by_head(self, metrics: Sequence[Metric]) -> dict[str, list[Metric]]:
        """Each metric goes to every head that it suits."""
        found = {name: [m for m in metrics if head.target.kind in m.kinds] for name, head in self.scored.items()}
        for metric in metrics:
            if not any(metric in own for own in found.values()):
                needs = {"classes": "softmax_cost", "multi_label": "sigmoid_cost", "numbers": "a regression cost"}
                wanted = " or ".join(needs[kind] for kind in metric.kinds)
                raise TimletError(f"the metric {metric.name} is for a head with {wanted}, and this network has none")
        return found

    def naming(self, name: str) -> AbstractContextManager[None]:
        """A context that puts an input's or a head's name before a message, where there are several."""
        return at(name) if len(self.inputs if name in self.inputs else self.heads) > 1 else _UNNAMED

    def with_targets(self, targets: Mapping[str, Target]) -> Self:
        heads = {name: replace(head, target=targets.get(name, head.target)) for name, head in self.heads.items()}
        return replace(self, heads=heads)

    def settled(self) -> Self:
        """With each scaling that is still to be learned fixed as it is now."""
        codec = replace(self, inputs={name: each.settled() for name, each in self.inputs.items()})
        return codec.with_targets({name: head.target.settled() for name, head in codec.heads.items()})

    def check_is_scored(self) -> None:
        if not self.scored:
            raise TimletError(
                f"the last layer is {list(self.heads)[-1]}, but labels need a cost layer there, such as softmax_cost; "
                f"end the network with one, or import the model with {option('cost', 'softmax_cost')}"
            )

    def samples(self, x: Any) -> Batch:
        """The samples as the inputs take them. `x` is one input's, a dictionary of them, or a table."""
        batch = Batch()
        if self.is_plain and (type(x) is np.ndarray or not is_by_name(x)):
            for name, each in self.inputs.items():
                batch[name] = each.encode_given(x)
            return batch
        for name, given in samples_by_input(self.known, as_stored(x) if is_frame(x) else x).items():
            with self.naming(name):
                batch[name] = self.inputs[name].encode_given(given)
        if len({len(values) for values in batch.values()}) > 1:
            counts = some_of(f"{name} has {len(values):,}" for name, values in batch.items())
            raise TimletError(f"the inputs must have equally many samples, but {counts}")
        return batch

    def batch(self, x: Any, y: Any = None, sample_weight: Any = None) -> Batch:
        """Samples and labels as the network takes them, or an error that says why they don't fit."""
        self.check_is_scored()
        batch = self.samples(x)
        if not (size := batch.size):
            raise TimletError("there are no samples")
        for name, given in self.by_head(y).items():
            target = self.heads[name].target
            with self.naming(name):
                if isinstance(given, Masks):
                    batch[name] = given.fitted(self.input, target).encode(target, size)
                else:
                    batch[name] = target.encode(target.as_labels(given), size)
                if target.class_weights is not None:
                    target.weights()  # refuses those that are not known yet
        if sample_weight is not None:
            batch[self.batch_key(SAMPLE_WEIGHT)] = checked_sample_weights(sample_weight, size).astype(np.float32)
        return batch

    def checked(self, batch: Mapping[str, Any]) -> Batch:
        """A batch that is encoded already, as a checkpoint holds one. The kernels trust what this gives."""
        result = Batch({name: each.checked(batch[name]) for name, each in self.inputs.items()})
        for name in self.labelled.keys() & batch.keys():
            result[name] = self.heads[name].target.checked(batch[name], result.size)
        return result

    def digest(self, arrays: Iterable[tuple[str, Samples]]) -> str:
        """A hash of encoded samples and labels, each given with its name. It sees every digit of an int32 input."""
        whole = {name for name, each in self.inputs.items() if each.dtype == "int32"}
        return digest_of(map_rows(x, lambda ids: ids.view(np.float32)) if name in whole else x for name, x in arrays)

    def by_head(self, y: Any) -> dict[str, Any]:
        """The labels of each head that needs some. An auto-encoder passes over what it is given."""
        if not self.labelled:
            return {}
        if y is None:
            raise TimletError("the samples have no labels, which only an auto-encoder can do without")
        if type(y) is np.ndarray and len(self.labelled) == 1:
            return dict.fromkeys(self.labelled, y)
        return by_name(dict(y.items()) if is_frame(y) and len(self.labelled) > 1 else y, self.labelled, "head")


def _only(items: Mapping[str, Any], noun: str) -> Any:
    if len(items) > 1:
        raise TimletError(f"this needs a network with one {noun}, but it has {len(items)}: {some_of(items)}")
    return next(iter(items.values()))
