"""The [training] table."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from msgspec import Meta

from timlet.codec.targets.metrics import as_metrics
from timlet.datasets import Augment
from timlet.errors import TimletError, at, suggest
from timlet.settings import Count, Name, Settings, TypedSettings
from timlet.trainer.callbacks import Callback
from timlet.trainer.optimizers import Adam, Optimizer
from timlet.trainer.schedules import EarlyStopping, FunctionSchedule, ReduceOnPlateau, Schedule

_SETTINGS_BY_KEY: dict[str, type[Settings]] = {
    "schedule": Schedule,
    "plateau": ReduceOnPlateau,
    "early_stopping": EarlyStopping,
}


class TrainingSettings(Settings):
    batch_size: Annotated[int, Meta(ge=1, le=1 << 20, description="a whole number from 1 to 1,048,576")] = 64
    epochs: Count | None = None
    optimizer: Optimizer = Adam()
    shards: Annotated[int, Meta(ge=1, le=4096, description="a whole number from 1 to 4,096")] = 1
    frozen: Annotated[Sequence[Name], Meta(description='a list of layer names or patterns, such as ["conv*"]')] = ()
    schedule: Schedule | None = None
    monitor: Annotated[str, Meta(description='a column of the history, such as "validation_accuracy"')] = (
        "validation_cost"
    )
    plateau: ReduceOnPlateau | None = None
    early_stopping: EarlyStopping | None = None
    augment: Augment | None = None
    callbacks: Sequence[Any] = ()  # each a Callback
    trace: Annotated[Literal["all"] | None, Meta(description='"all", or left out')] = None
    metrics: Sequence[Any] = field(default=(), kw_only=True)  # each a Metric

    def __post_init__(self) -> None:
        values = vars(self)
        for key, kind in _SETTINGS_BY_KEY.items():
            with at(key):
                values[key] = _spelled_out(values[key], kind)
        callbacks, values["callbacks"] = _listed(self.callbacks), ()
        values["frozen"] = _listed(self.frozen)
        metrics, values["metrics"] = self.metrics, ()
        super().__post_init__()
        with at("metrics"):
            values["metrics"] = as_metrics(metrics)
        with at("callbacks"):
            values["callbacks"] = tuple(map(_callback, callbacks))
        values["frozen"] = tuple(self.frozen)
        if not self.monitor.strip().lower().startswith("validation_"):
            raise TimletError(f'monitor must be "validation_cost" or another validation score, not {self.monitor!r}')
        if self.monitor.strip().lower() in ("validation_cost", "validation_accuracy"):
            values["monitor"] = self.monitor.strip().lower()

    @property
    def needs_validation(self) -> bool:
        """Whether the validation split steers the run, or has metrics to give."""
        return bool(self.plateau or self.early_stopping or self.metrics)

    def table(self) -> dict[str, Any]:
        table = Settings.table(replace(self, metrics=())) if self.metrics else super().table()
        del table["metrics"]
        if self.metrics:
            table["metrics"] = [metric.table() for metric in self.metrics]
        return table | {"frozen": list(self.frozen), "callbacks": [each.table() for each in self.callbacks]}

    def own_code(self, layers: Sequence[TypedSettings]) -> dict[str, Callable[..., Any]]:
        """The user's classes and functions in a run of these layers, each under what a message calls it."""
        parts: dict[str, Sequence[TypedSettings]] = {
            "layer": layers,
            "optimizer": [self.optimizer],
            "schedule": [self.schedule] if self.schedule else [],
            "callback": self.callbacks,
        }
        found = {
            f"{kind} {name}": own for kind in parts for part in parts[kind] for name, own in part.own_code().items()
        }
        return found | {f"metric {metric.name}": metric.function for metric in self.metrics if metric.function}

    def frozen_among(self, layers: Sequence[str]) -> tuple[str, ...]:
        """The layers that `frozen` names, or matches as the shell would."""
        found: set[str] = set()
        for pattern in self.frozen:
            matches = [pattern] if pattern in layers else [name for name in layers if fnmatchcase(name, pattern)]
            if not matches:
                raise TimletError(f"frozen: {pattern!r} matches no layer; {suggest(pattern, layers)}")
            found.update(matches)
        return tuple(name for name in layers if name in found)


def _spelled_out(value: Any, kind: type[Settings]) -> Any:
    """A rule may be given as true or false, and a schedule by its type alone."""
    if value is None or value is False:
        return None
    if isinstance(value, kind | type):
        return value
    if kind is Schedule and callable(value):
        return FunctionSchedule(value)
    return kind.from_table({} if value is True else value)


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


def _callback(value: Any) -> Callback:
    for key, kind in _SETTINGS_BY_KEY.items():
        if isinstance(value, kind):
            raise TimletError(f"{type(value).__name__} is no callback here; give it as {key}=")
    if not isinstance(value, Callback | str | Mapping):
        raise TimletError(
            f"expected a function, or an instance of a subclass of timlet.Callback, not {reprlib.repr(value)}"
        )
    callback = value if isinstance(value, Callback) else Callback.from_table(value)
    if not (callback.overrides("after_step") or callback.overrides("after_epoch")):
        raise TimletError(f"{callback.type} would never be called: define after_step(self, run) or after_epoch")
    return callback
