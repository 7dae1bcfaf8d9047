"""The user's own code inside `fit`, with state that the checkpoint keeps."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.io import Record, Snapshot
from timlet.network import Network
from timlet.network.graph import TRAINER
from timlet.settings import Rate, TypedSettings, checked
from timlet.support.messages import either, option
from timlet.trainer.progress import Epoch, Progress

States: TypeAlias = dict[str, dict[str, Any]]  # by the callback's key
Arrays: TypeAlias = Mapping[str, NDArray[np.float32]]
_DEEPEST = 8
_ARRAY = "(array)"  # in level 1, it keeps the place of a NumPy value inside a list or a dict


@dataclass
class RunView:
    """What a callback sees. `cost` and `learning_rate` are those of the step just taken."""

    network: Network
    state: dict[str, Any]
    _key: str
    _progress: Progress
    _gradients: Callable[[], Arrays]
    step: int = 0
    cost: float = 0.0
    learning_rate: float = 0.0

    @property
    def history(self) -> Sequence[Epoch]:
        return self._progress.history

    @property
    def epoch(self) -> int:
        """How many are finished."""
        return self._progress.epoch

    @property
    def gradients(self) -> Arrays:
        """The trained parameters', before clipping and decay. The next step overwrites them."""
        return self._gradients()

    def stop(self) -> None:
        """End the run here, on the weights as they are."""
        self._progress.stopped_by = f"the callback {self._key}"

    def scale_learning_rate(self, factor: float) -> None:
        """For every later step."""
        self._progress.rate_scale *= checked("factor", factor, Rate)


class Callback(TypedSettings):
    """The base class for code that runs after each step or epoch, and may change the training.

    Its annotated fields are settings, which level 1 records. What must outlast a resume goes into `run.state`.
    """

    _never_called = dict.fromkeys(
        ("on_*", "before_*", "after_*"), "fit calls after_step(self, run) and after_epoch(self, run)"
    )

    @staticmethod
    def _if_unknown() -> str:
        how = either(python="import its module", shell=f"name its module with {option('modules')}")
        return f"for a callback of your own, define its class first, or {how}"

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


def by_key(callbacks: Iterable[Callback]) -> dict[str, Callback]:
    """Each under its type, with a number from the second of a type on."""
    seen: Counter[str] = Counter()
    result = {}
    for callback in callbacks:
        seen[callback.type] += 1
        result[callback.type + (f"#{seen[callback.type]}" if seen[callback.type] > 1 else "")] = callback
    return result


def hooks(
    name: str,
    callbacks: Iterable[Callback],
    states: States,
    network: Network,
    progress: Progress,
    gradients: Callable[[], Arrays],
) -> list[tuple[Callable[[RunView], None], RunView]]:
    """The methods of this name that do something, each with its argument."""
    return [
        (getattr(callback, name), RunView(network, states.setdefault(key, {}), key, progress, gradients))
        for key, callback in by_key(callbacks).items()
        if callback.overrides(name)
    ]


def read_only(arrays: Arrays) -> dict[str, NDArray[np.float32]]:
    return {name: np.broadcast_to(values, values.shape) for name, values in arrays.items()}


def store_states(states: States) -> tuple[States, dict[str, Record]]:
    """The plain values, for level 1, and NumPy's, for level 3, each named by its keys, as `trainer/ema:means:0`."""
    tables: States = {}
    records: dict[str, Record] = {}
    for key, state in sorted(states.items()):
        for name, value in sorted(state.items(), key=lambda item: str(item[0])):
            try:
                plain = _without_arrays({name: value}, _prefix(key), records, _DEEPEST)
            except ValueError:
                raise TimletError(
                    f"the callback {key}: a checkpoint can't keep state[{name!r}] as it is. It keeps NumPy arrays and "
                    "scalars, and Python's numbers and text, also in lists and in dicts whose keys are text"
                ) from None
            if not isinstance(value, np.ndarray | np.generic):
                tables.setdefault(key, {}).update(plain)
    return tables, records


def restore_states(callbacks: Iterable[Callback], tables: States, snapshot: Snapshot) -> States:
    states = {}
    for key in by_key(callbacks):
        start = f"{_prefix(key)}:"
        arrays = {name: r.values.copy()[()] for name, r in snapshot.records.items() if name.startswith(start)}
        states[key] = _with_arrays(tables.get(key, {}), _prefix(key), arrays)
        states[key] |= {name.removeprefix(start): values for name, values in arrays.items()}
    return states


def _prefix(key: str) -> str:
    return f"{TRAINER}/{key}"


def _without_arrays(value: Any, name: str, records: dict[str, Record], depth: int) -> Any:
    """A copy whose NumPy values have gone to `records`. A ValueError if it would not read back as it is."""
    if isinstance(value, np.ndarray | np.generic) and name not in records:
        records[name] = Record(np.asarray(value), 3, tuple(f"axis{n}" for n in range(value.ndim)))
        return _ARRAY
    if depth and type(value) is dict and all(type(key) is str for key in value):
        return {key: _without_arrays(item, f"{name}:{key}", records, depth - 1) for key, item in value.items()}
    if depth and type(value) is list:
        return [_without_arrays(item, f"{name}:{n}", records, depth - 1) for n, item in enumerate(value)]
    if type(value) in (bool, float, str) or (type(value) is int and value.bit_length() < 64):
        return value
    raise ValueError(name)


def _with_arrays(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """A copy with its NumPy values back in their places. Those are taken out of `arrays`."""
    if isinstance(value, dict):
        return {key: _with_arrays(item, f"{name}:{key}", arrays) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_arrays(item, f"{name}:{n}", arrays) for n, item in enumerate(value)]
    return arrays.pop(name, value) if value == _ARRAY else value
