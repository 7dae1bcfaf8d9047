"""The user's own code inside `fit`, with state that the checkpoint keeps."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from timlet.errors import TimletError
from timlet.io import Record, Snapshot
from timlet.network import Network
from timlet.network.graph import TRAINER
from timlet.settings import Rate, TypedSettings, checked
from timlet.trainer.progress import Epoch, Progress

States: TypeAlias = dict[str, dict[str, Any]]  # by the callback's key
_DEEPEST = 8


@dataclass
class RunView:
    """What a callback sees. `cost` and `learning_rate` are those of the step just taken."""

    network: Network
    state: dict[str, Any]
    _key: str
    _progress: Progress
    step: int = 0
    cost: float = 0.0
    learning_rate: float = 0.0

    @property
    def history(self) -> Sequence[Epoch]:
        return self._progress.history

    def stop(self) -> None:
        """End the run here, on the weights as they are."""
        self._progress.stopped_by = f"the callback {self._key}"

    def scale_learning_rate(self, factor: float) -> None:
        """For every later step."""
        self._progress.rate_scale *= checked("factor", factor, Rate)


class Callback(TypedSettings):
    """Its annotated fields are settings, which level 1 records. What must outlast a resume goes into `run.state`."""

    _if_unknown = "for a callback of your own, define its class first, or name its module with --import"

    def __init_subclass__(cls, type: str = "") -> None:
        super().__init_subclass__(type or cls.__name__)
        cls.__setattr__ = _refuse_attribute  # type: ignore[method-assign, assignment]

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Callback, method)

    def after_step(self, run: RunView) -> None:
        pass

    def after_epoch(self, run: RunView) -> None:
        pass


def _refuse_attribute(callback: Callback, name: str, _: object) -> None:
    raise TimletError(
        f"the callback {callback.type} sets self.{name}, which a resume would lose. Keep what changes in "
        f"run.state[{name!r}], and declare a setting in the class, as in `{name}: float = 0.5`"
    )


def keyed(callbacks: Iterable[Callback]) -> dict[str, Callback]:
    """Each under its type, with a number from the second of a type on."""
    seen: Counter[str] = Counter()
    result = {}
    for callback in callbacks:
        seen[callback.type] += 1
        result[callback.type + (f"#{seen[callback.type]}" if seen[callback.type] > 1 else "")] = callback
    return result


def hooks(
    name: str, callbacks: Iterable[Callback], states: States, network: Network, progress: Progress
) -> list[tuple[Callable[[RunView], None], RunView]]:
    """The methods of this name that do something, each with its argument."""
    return [
        (getattr(callback, name), RunView(network, states.setdefault(key, {}), key, progress))
        for key, callback in keyed(callbacks).items()
        if callback.overrides(name)
    ]


def stored(states: States) -> tuple[States, dict[str, Record]]:
    """The plain values, for level 1, and NumPy's, for level 3."""
    tables: States = {}
    records = {}
    for key, state in sorted(states.items()):
        for name, value in sorted(state.items(), key=lambda item: str(item[0])):
            if type(name) is str and isinstance(value, np.ndarray | np.generic):
                axes = tuple(f"axis{n}" for n in range(value.ndim))
                records[_prefix(key) + name] = Record(np.asarray(value), 3, axes)
            elif _is_plain({name: value}, _DEEPEST):
                tables.setdefault(key, {})[name] = copy.deepcopy(value)
            else:
                raise TimletError(
                    f"the callback {key}: a checkpoint can't keep state[{name!r}] as it is. It keeps NumPy arrays and "
                    "scalars, and Python's numbers and text, also in lists and in dicts whose keys are text"
                )
    return tables, records


def restored(callbacks: Iterable[Callback], tables: States, snapshot: Snapshot) -> States:
    states = {key: copy.deepcopy(tables.get(key, {})) for key in keyed(callbacks)}
    for key, state in states.items():
        for name, values in snapshot.arrays.items():
            if name.startswith(_prefix(key)):
                state[name.removeprefix(_prefix(key))] = values.copy()[()]
    return states


def _prefix(key: str) -> str:
    return f"{TRAINER}/{key}:"


def _is_plain(value: Any, depth: int) -> bool:
    """Whether it would read back as the same type and value."""
    if depth and type(value) is dict:
        return all(type(key) is str and _is_plain(item, depth - 1) for key, item in value.items())
    if depth and type(value) is list:
        return all(_is_plain(item, depth - 1) for item in value)
    return type(value) in (bool, float, str) or (type(value) is int and value.bit_length() < 64)
