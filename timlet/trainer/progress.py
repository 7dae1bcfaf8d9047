"""Where a run stands in its data, and what each finished epoch scored."""

from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Self, TypeAlias

import msgspec
import numpy as np

from timlet.errors import TimletError
from timlet.io import Record, Snapshot
from timlet.network import Evaluation
from timlet.network.graph import TRAINER

_HISTORY = f"{TRAINER}/history"
_EMPTY = -1  # in the history. NaN would look like a fault to whoever scans a dump for one.
_Counter: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Epoch(NamedTuple):
    """One row of metrics.csv. The training figures are means over the epoch's steps, as the weights changed."""

    epoch: int
    step: int
    train_cost: float
    train_accuracy: float
    validation_cost: float | None
    validation_accuracy: float | None


class _State(msgspec.Struct):
    """The [state] table."""

    step: _Counter
    epoch: _Counter
    position: _Counter
    cost_sum: float
    accuracy_sum: float
    origin_digest: str
    data_digest: str
    validation_digest: str
    metrics: list[str]  # the columns of the history


@dataclass
class Progress:
    origin_digest: str = ""  # see TrainingState.origin
    data_digest: str = ""  # of the training samples, once `fit` has seen them
    validation_digest: str = ""
    position: int = 0  # samples done in this epoch
    cost_sum: float = 0.0
    accuracy_sum: float = 0.0
    history: list[Epoch] = field(default_factory=list)

    @property
    def epoch(self) -> int:
        """How many are finished."""
        return len(self.history)

    def saw_other_data_than(self, digest: str) -> bool:
        return self.data_digest not in ("", digest)

    def add_step(self, samples: int, cost_sum: float, accuracy_sum: float) -> None:
        self.position += samples
        self.cost_sum += cost_sum
        self.accuracy_sum += accuracy_sum

    def end_epoch(self, step: int, validation: Evaluation | None) -> Epoch:
        trained = self.cost_sum / self.position, self.accuracy_sum / self.position
        validated = (validation.cost, validation.accuracy) if validation else (None, None)
        self.history.append(Epoch(self.epoch + 1, step, *trained, *validated))
        self.position, self.cost_sum, self.accuracy_sum = 0, 0.0, 0.0
        return self.history[-1]

    def table(self, step: int) -> dict[str, Any]:
        sums = self.cost_sum, self.accuracy_sum
        digests = self.origin_digest, self.data_digest, self.validation_digest
        return msgspec.structs.asdict(_State(step, self.epoch, self.position, *sums, *digests, list(Epoch._fields)))

    def records(self) -> dict[str, Record]:
        rows = [[_EMPTY if value is None else value for value in row] for row in self.history]
        history = np.array(rows, np.float64).reshape(self.epoch, len(Epoch._fields))
        return {_HISTORY: Record(history, 3, ("epochs", "metrics"))}

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> tuple[Self, int]:
        """The progress, and the number of steps taken."""
        try:
            state = msgspec.convert(snapshot.manifest.get("state"), _State)
        except msgspec.ValidationError as error:
            raise TimletError(f"{snapshot.place}: [state]: {error}") from error
        rows = snapshot.array(_HISTORY, (state.epoch, len(state.metrics))).tolist()
        history = [_epoch(dict(zip(state.metrics, row, strict=True))) for row in rows]
        digests = state.origin_digest, state.data_digest, state.validation_digest
        return cls(*digests, state.position, state.cost_sum, state.accuracy_sum, history), state.step


def _epoch(stored: dict[str, float]) -> Epoch:
    values: list[Any] = [None if stored.get(column, _EMPTY) == _EMPTY else stored[column] for column in Epoch._fields]
    return Epoch(*values)._replace(epoch=int(stored.get("epoch", 0)), step=int(stored.get("step", 0)))
