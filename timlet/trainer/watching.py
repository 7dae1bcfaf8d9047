"""Plain functions as callbacks. They can look at a run and stop it, but not change it, so no checkpoint names them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.network import Network
from timlet.trainer.callbacks import Callback, read_only
from timlet.trainer.progress import Epoch

_LOOKING = {
    *("predict", "evaluate", "feature_maps", "gradients", "summary", "save", "snapshot"),
    *("classes", "scaling", "input_shape", "output_shape", "inputs", "heads"),
}


class ReadOnlyNetwork:
    """What can be asked of a network without changing it."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @property
    def parameters(self) -> Mapping[str, NDArray[np.float32]]:
        return MappingProxyType(read_only(self._network.parameters))

    def __getattr__(self, name: str) -> Any:
        if name not in _LOOKING:
            raise AttributeError(f"a function sees no network.{name}; to change a run, subclass timlet.Callback")
        return getattr(self._network, name)


@dataclass(frozen=True)
class EpochView:
    """What a function gets after each epoch. `cost`, `learning_rate` and `gradients` are those of its last step."""

    network: ReadOnlyNetwork
    history: Sequence[Epoch]
    step: int
    cost: float
    learning_rate: float
    gradients: Mapping[str, NDArray[np.float32]]
    stops: list[bool] = field(default_factory=list, repr=False)

    @property
    def epoch(self) -> int:
        """How many are finished."""
        return len(self.history)

    def stop(self) -> None:
        """Save, and end this call of `fit`. Another call goes on from here."""
        self.stops.append(True)


Watcher: TypeAlias = Callable[[EpochView], object]


def separate(callbacks: Any) -> tuple[list[Any], list[Watcher]]:
    """Those that are part of the run, and the plain functions."""
    listed = callbacks if isinstance(callbacks, list | tuple) else [] if callbacks is None else [callbacks]
    functions = [each for each in listed if callable(each) and not isinstance(each, type | Callback)]
    return [each for each in listed if each not in functions], functions
