"""A foreign model's tensor, as a view of a timlet feature map.

Reshapes and transposes only change the view. A layer moves values when it needs another order than the one that they
are stored in, so a channels-first graph becomes channels-last with no moves at all.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self, TypeAlias

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.steps import Array, Step
from timlet.layers.base import Layer, Shape
from timlet.support.messages import shape_text

Runs: TypeAlias = tuple[tuple[int, int], ...]  # nested loops over the stored values: (count, stride), outermost first


@dataclass(frozen=True)
class Tensor:
    """A view of a step's values. `shape` is for a batch of one, so axes have the foreign model's numbers."""

    step: Step
    shape: Shape
    runs: Runs

    @classmethod
    def of(cls, step: Step) -> Self:
        return cls(step, (1, *step.shape), _merged([(prod(step.shape), 1)]))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def sample_shape(self) -> Shape:
        return self.shape[1:] if self.shape[:1] == (1,) and self.rank > 1 else self.shape or (1,)

    @property
    def in_order(self) -> bool:
        return len(self.runs) <= 1

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise TimletError(f"there is no axis {axis} among {self.rank}")
        return axis % self.rank

    def reshape(self, shape: Iterable[int]) -> Self:
        given = tuple(map(int, shape))
        shape = tuple(prod(self.shape) // abs(prod(given) or 1) if extent == -1 else extent for extent in given)
        if prod(shape) != prod(self.shape) or min(shape, default=1) < 1:
            raise TimletError(f"{shape_text(self.shape)} values can't take the shape {list(given)}")
        return replace(self, shape=shape)

    def transpose(self, axes: Sequence[int]) -> "Tensor":
        if sorted(axes) != list(range(self.rank)):
            raise TimletError(f"{list(axes)} is no order of {self.rank} axes")
        by_axis = self._runs_by_axis()
        if by_axis is None:
            return self.settled().transpose(axes)
        return Tensor(self.step, tuple(self.shape[a] for a in axes), _merged(r for a in axes for r in by_axis[a]))

    def move_axis(self, source: int, destination: int) -> "Tensor":
        axes = list(range(self.rank))
        axes.insert(self.axis(destination), axes.pop(source))
        return self.transpose(axes)

    def positions(self) -> Array:
        """Where each value is among the stored ones."""
        return sum(np.ix_(*(np.arange(n) * stride for n, stride in self.runs)), np.zeros((), int)).reshape(self.shape)

    def stored(self, shape: Shape | None = None) -> Step:
        """A step that holds the values in this view's order."""
        shape = shape or self.sample_shape
        if self.in_order:
            return self.step.reshaped(shape)
        if len(self.step.shape) <= 3:
            for axes in itertools.permutations(range(len(self.step.shape))):
                if Tensor.of(self.step).transpose([0, *(axis + 1 for axis in axes)]).runs == self.runs:
                    return self.step.moved(L.Permute(axes)).reshaped(shape)
        outer_first = sorted(self.runs, key=lambda run: -run[1])
        split = self.step.reshaped(tuple(count for count, _ in outer_first))
        return split.moved(L.Permute(tuple(map(outer_first.index, self.runs)))).reshaped(shape)

    def settled(self) -> "Tensor":
        return Tensor.of(self.stored()).reshape(self.shape)

    def each(self, layer: Layer, arrays: Mapping[str, Array | None] | None = None) -> Self:
        """Apply a layer that leaves every value in its place."""
        return replace(self, step=self.step.then(layer, arrays=arrays))

    def along(self, axis: int, layer: Layer, arrays: Mapping[str, Array | None] | None = None) -> "Tensor":
        """Apply a layer that keeps the shape, and takes `axis` for its channels."""
        channels, by_axis = self.shape[self.axis(axis)], self._runs_by_axis()
        if self.step.shape[-1] == channels and by_axis and _merged(by_axis[axis]) == _merged([(channels, 1)]):
            return self.each(layer, arrays)
        return self.move_axis(axis, -1).settled().each(layer, arrays).move_axis(-1, axis)

    def _runs_by_axis(self) -> list[Runs] | None:
        """None where a reshape has cut across the runs, as from 2x3 transposed to 2x3."""
        waiting, by_axis = list(self.runs), []
        for extent in self.shape:
            taken = []
            while extent > 1:
                count, stride = waiting.pop(0)
                if count > extent and count % extent == 0:
                    waiting.insert(0, (count // extent, stride))
                    count, stride = extent, stride * (count // extent)
                if extent % count:
                    return None
                taken.append((count, stride))
                extent //= count
            by_axis.append(tuple(taken))
        return by_axis


def _merged(runs: Iterable[tuple[int, int]]) -> Runs:
    merged: list[tuple[int, int]] = []
    for count, stride in runs:
        if merged and merged[-1][1] == count * stride:
            count *= merged.pop()[0]
        if count > 1:
            merged.append((count, stride))
    return tuple(merged)
