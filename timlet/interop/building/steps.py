"""A network while it is being put together: layers that point at their sources and carry their weights."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, TypeAlias

from numpy.typing import NDArray

from timlet import layers as L
from timlet.codec.encoding import Encoding
from timlet.errors import TimletError
from timlet.layers.base import Layer, Shape
from timlet.network import Scaling
from timlet.network.graph import MAX_FEATURE_MAP_VALUES
from timlet.support.messages import shape_text

Array: TypeAlias = NDArray[Any]

next_number = itertools.count().__next__


@dataclass(eq=False)
class Step:
    """A layer, or the input where `layer` is None. `notes` tell the user where training will differ."""

    layer: Layer | None
    shape: Shape
    sources: tuple["Step", ...] = ()
    arrays: dict[str, Array] = field(default_factory=dict)
    name: str | None = None
    notes: list[str] = field(default_factory=list)
    frozen: bool = False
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
        return Step(layer, spec.output, sources, given)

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

    def history(self, since: int = 0) -> list["Step"]:
        """This step and all that it depends on, from the number `since` on, in the order of their making."""
        found, waiting = set(), [self]
        while waiting:
            if (step := waiting.pop()) not in found and step.number >= since:
                found.add(step)
                waiting += step.sources
        return sorted(found, key=lambda step: step.number)

    def reader_counts(self) -> Counter["Step"]:
        return Counter(source for step in self.history() for source in step.sources)

    def name_since(self, since: int, name: str) -> None:
        """Name the steps that one foreign layer became. The last that has weights gets the name itself."""
        if steps := self.history(since):
            main = next((step for step in reversed(steps) if step.arrays), self)
            for step in steps:
                if step is main:
                    step.name = name
                elif step.layer and not isinstance(step.layer, L.Flatten):
                    step.name = f"{name}_{step.layer.type}"


@dataclass
class Draft:
    """What an importer makes of a file. The `moved` flags say that the file has that end's channels first."""

    output: Step
    moved_input: bool = False
    moved_output: bool = False
    flat_output_is_planar: bool = False  # if it stands for the input, it has that image's channels first
    classes: list[str] | None = None
    cost: str | None = None
    scaling: Scaling | None = None
    encoding: Encoding | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # further keys of a recipe's [network]
