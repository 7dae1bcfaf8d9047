"""What a converter is given: one call of one Keras layer."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor


@dataclass(frozen=True)
class Call:
    """`settings` joins the layer's config and the call's keywords. `operands` are its tensors and constants."""

    settings: Mapping[str, Any]
    operands: list[Any]
    weights: Mapping[str, Array]
    version: int

    @property
    def x(self) -> Tensor:
        return self.operands[0]

    def __getitem__(self, key: str) -> Any:
        return self.settings[key]

    def first_of(self, *keys: str, default: Any = None) -> Any:
        """A setting whose name depends on the version."""
        return next((self.settings[key] for key in keys if self.settings.get(key) is not None), default)

    def axes(self, default: Any = -1) -> list[int]:
        given = self.first_of("axis", default=default)
        axes = [self.x.axis(axis) for axis in (given if isinstance(given, list) else [given])]
        if 0 in axes:
            raise TimletError("it works across the samples of a batch")
        return axes


@dataclass(frozen=True)
class Converter:
    """`only` lists the supported values of settings that have unsupported ones.

    A layer that `augments` does nothing outside training.
    """

    convert: Callable[[Call], Tensor]
    only: Mapping[str, Collection[Any]] = field(default_factory=dict)
    augments: bool = False
