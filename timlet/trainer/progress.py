"""Where a run stands in its data, what each finished epoch scored, and what has come of the scores."""

import math
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np

from timlet.errors import TimletError
from timlet.io import Record, Snapshot
from timlet.io.level1 import Best, Counter
from timlet.network.graph import TRAINER
from timlet.trainer.fit.patience import Wait
from timlet.version import NUMERICS

_HISTORY = f"{TRAINER}/history"
_EMPTY = -1  # in the history. NaN would look like a fault to whoever scans a dump for one.


class Epoch(NamedTuple):
    """One row of metrics.csv. The training figures are means over the epoch's steps, the rate is its last step's."""

    epoch: int
    step: int
    train_cost: float
    train_accuracy: float | None
    validation_cost: float | None
    validation_accuracy: float | None
    learning_rate: float | None = None


class _Counts(msgspec.Struct):
    """The keys of [state] that a `Progress` doesn't hold as they are."""

    step: Counter
    epoch: Counter
    metrics: list[str]  # the columns of the history


class Progress(msgspec.Struct):
    """The [state] table. The first checkpoints of format 1 lack the keys that have a default."""

    position: Counter  # samples done in this epoch
    cost_sum: float
    accuracy_sum: float
    origin_digest: str  # see TrainingState.origin
    data_digest: str  # of the training samples, once `fit` has seen them
    validation_digest: str
    numerics: Counter = 1
    epoch_samples: Counter = 0
    rate_scale: Annotated[float, msgspec.Meta(ge=0)] = 1.0  # what plateaus and callbacks have made of the rate
    best: Best | None = None
    plateau: Wait | None = None
    early_stopping: Wait | None = None
    stopped_by: str = ""
    changes: list[str] = []  # whatever made a resume other than exact
    callbacks: dict[str, dict[str, Any]] = {}
    history: list[Epoch] = []

    @classmethod
    def start(cls) -> Self:
        return cls(0, 0.0, 0.0, "", "", "", NUMERICS)

    @property
    def epoch(self) -> int:
        """How many are finished."""
        return len(self.history)

    def add_step(self, samples: int, cost_sum: float, accuracy_sum: float) -> None:
        self.position += samples
        self.cost_sum += cost_sum
        self.accuracy_sum += accuracy_sum

    def add_epoch(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        self.position, self.cost_sum, self.accuracy_sum = 0, 0.0, 0.0

    def forget_scores(self) -> None:
        """For when later scores can't be compared with those so far."""
        self.best = self.plateau = self.early_stopping = None

    def table(self, step: int, **instead: Any) -> dict[str, Any]:
        keys = msgspec.to_builtins(msgspec.structs.replace(self, history=[], **instead))
        keys = {key: value for key, value in keys.items() if value not in (None, "", [], {}) or key.endswith("digest")}
        return {"step": step, "epoch": self.epoch, **keys, "metrics": list(Epoch._fields)}

    def records(self) -> dict[str, Record]:
        rows = [[_EMPTY if value is None else value for value in row] for row in self.history]
        history = np.array(rows, np.float64).reshape(self.epoch, len(Epoch._fields))
        return {_HISTORY: Record(history, 3, ("epochs", "metrics"))}

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        if "state" not in snapshot.manifest:
            raise TimletError(f"{snapshot.place}: it holds a trace but no training state, so it can't resume")
        try:
            counts = msgspec.convert(snapshot.manifest["state"], _Counts)
            progress = msgspec.convert(snapshot.manifest["state"], cls)
        except msgspec.ValidationError as error:
            raise TimletError(f"{snapshot.place}: [state]: {error}") from error
        if not set(Epoch._fields[:3]) <= set(counts.metrics):
            raise TimletError(f"{snapshot.place}: [state]: metrics must include {', '.join(Epoch._fields[:3])}")
        rows = snapshot.array(_HISTORY, (counts.epoch, len(counts.metrics))).tolist()
        progress.history = [_epoch(dict(zip(counts.metrics, row, strict=True)), snapshot) for row in rows]
        return progress


def _epoch(stored: dict[str, float], snapshot: Snapshot) -> Epoch:
    if not math.isfinite(stored["epoch"] + stored["step"]):
        raise TimletError(f"{snapshot.place}: {_HISTORY} holds an epoch or a step that is not a whole number")
    values: list[Any] = [None if stored.get(column, _EMPTY) == _EMPTY else stored[column] for column in Epoch._fields]
    return Epoch(int(stored["epoch"]), int(stored["step"]), *values[2:])
