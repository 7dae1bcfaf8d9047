"""An imported model while it is being put together: layers that point at their sources and carry their weights."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, TypeAlias

from numpy.typing import NDArray

from timlet import layers as L
from timlet.codec.codec import HeadSettings
from timlet.codec.samples import Input
from timlet.errors import TimletError
from timlet.layers.base import CostLayer, Layer, Shape
from timlet.network.graph import MAX_FEATURE_MAP_VALUES
from timlet.network.masks import REAL_STEPS, passes_mask_on
from timlet.support.messages import shape_text

Array: TypeAlias = NDArray[Any]

next_number = itertools.count().__next__


@dataclass(eq=False)
class Step:
    """A layer, or an input where `layer` is None.

    `notes` tell the user where training will differ. Steps with the same `origin` have the same weights in the file.
    """

    layer: Layer | None
    shape: Shape
    sources: tuple["Step", ...] = ()
    arrays: dict[str, Array] = field(default_factory=dict)
    name: str | None = None
    notes: list[str] = field(default_factory=list)
    frozen: bool = False
    origin: Hashable = None
    is_masked: bool = False  # its output is a padded sequence
    number: int = field(default_factory=next_number)
    _readers: dict[Layer, "Step"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 < prod(self.shape) <= MAX_FEATURE_MAP_VALUES or min(self.shape) < 1:
            raise TimletError(f"a sample of {shape_text(self.shape)} is not 1 to {MAX_FEATURE_MAP_VALUES:,} values")

    def then(self, layer: Layer, *others: "Step", arrays: Mapping[str, Array | None] | None = None) -> "Step":
        sources = (self, *others)
        spec = layer.declare(*(source.shape for source in sources))
        given = {slot: values for slot, values in (arrays or {}).items() if values is not None}
        for slot, declared in {**spec.parameters, **spec.statistics}.items():
            if given[slot].shape != declared.shape:
                found, wanted = shape_text(given[slot].shape), shape_text(declared.shape)
                raise TimletError(f"the file's {slot} array is {found}, but must be {wanted}")
        has_mask = REAL_STEPS in spec.kept or any(source.is_masked for source in sources)
        return Step(layer, spec.output, sources, given, is_masked=has_mask and passes_mask_on(layer, spec))

    def moved(self, layer: Layer) -> "Step":
        """As `then`, but all who need the same rearrangement share it."""
        if layer not in self._readers:
            self._readers[layer] = self.then(layer)
        return self._readers[layer]

    def reshaped(self, shape: Shape) -> "Step":
        if shape == self.shape:
            return self
        if isinstance(self.layer, L.Reshape):
            return self.sources[0].reshaped(shape)
        return self.moved(L.Flatten() if len(shape) == 1 else L.Reshape(shape))

    def name_since(self, since: int, name: str) -> None:
        """Name the steps that one foreign layer became. The last that has weights gets the name itself."""
        if steps := history(self, since):
            main = next((step for step in reversed(steps) if step.arrays), self)
            for step in steps:
                if step is main:
                    step.name = name
                elif step.layer and not isinstance(step.layer, L.Flatten):
                    step.name = f"{name}_{step.layer.type}"

    def trace_since(self, since: int, origin: Hashable, frozen: bool = False) -> None:
        """Record where the weights came from, in the steps that one foreign layer became."""
        for place, step in enumerate(step for step in history(self, since) if step.arrays):
            step.origin = None if origin is None else (origin, place)
            step.frozen = frozen


def history(end: Step, since: int = 0) -> list[Step]:
    """A step and all that it depends on, from the number `since` on, in the order of their making."""
    found, waiting = set(), [end]
    while waiting:
        if (step := waiting.pop()) not in found and step.number >= since:
            found.add(step)
            waiting += step.sources
    return sorted(found, key=lambda step: step.number)


def are_constant(arrays: Iterable[Array]) -> bool:
    """Whether each array is one value throughout. Unrelated layers start so, which makes their likeness no sign."""
    return all((values == values.flat[0]).all() for values in arrays if values.size)


@dataclass
class ImportedInput:
    """An input of the model. It is `moved` if the file has its channels first."""

    step: Step
    settings: Input
    moved: bool = False


@dataclass
class ImportedHead:
    """An output of the model, and the cost layer to follow it. It is `moved` if the file has its channels first.

    With no `cost`, a last softmax or sigmoid becomes one, unless the file says that the output is not `trained`.
    """

    step: Step
    moved: bool = False
    cost: CostLayer | None = None
    weight: float = 1.0
    trained: bool = True
    settings: HeadSettings = field(default_factory=HeadSettings)


@dataclass
class Imported:
    """What a reader makes of a file. Inputs and heads have the file's names."""

    inputs: dict[str, ImportedInput]
    heads: dict[str, ImportedHead]
    is_ours: bool = False  # timlet wrote the file, so a lone input keeps its name
    is_recipe: bool = False  # the layers stay as they were written
    has_pytorch_order: bool = False  # a flat output that stands for an image has that image's channels first
    settings: dict[str, Any] = field(default_factory=dict)  # further keys of [network]

    def steps(self) -> list[Step]:
        """The layers that the heads depend on, in order, and one head's before the next one's."""
        return list({step: None for head in self.heads.values() for step in history(head.step) if step.layer})

    def reader_counts(self) -> Counter[Step]:
        """How often each step's output is used, by a layer or as a head."""
        counts = Counter(source for step in self.steps() for source in step.sources)
        return counts + Counter(head.step for head in self.heads.values())
