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
    start_digest: str
    data_digest: str


@dataclass
class Progress:
    start_digest: str = ""  # of the parameters before the first step: tells one run from another of the same recipe
    data_digest: str = ""  # of the training samples, once `fit` has seen them
    position: int = 0  # samples done in this epoch
    cost_sum: float = 0.0
    accuracy_sum: float = 0.0
    history: list[Epoch] = field(default_factory=list)

    @property
    def epoch(self) -> int:
        """How many are finished."""
        return len(self.history)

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
        sums, digests = (self.cost_sum, self.accuracy_sum), (self.start_digest, self.data_digest)
        return msgspec.structs.asdict(_State(step, self.epoch, self.position, *sums, *digests))

    def records(self) -> dict[str, Record]:
        rows = [[-1 if value is None else value for value in row] for row in self.history]  # no figure is negative
        history = np.array(rows, np.float64).reshape(self.epoch, len(Epoch._fields))
        return {_HISTORY: Record(history, 3, ("epochs", "metrics"))}

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> tuple[Self, int]:
        """The progress, and the number of steps taken."""
        try:
            state = msgspec.convert(snapshot.manifest.get("state"), _State)
        except msgspec.ValidationError as error:
            raise TimletError(f"{snapshot.place}: [state]: {error}") from error
        history = [
            Epoch(int(epoch), int(step), cost, accuracy, *(None if value == -1 else value for value in validated))
            for epoch, step, cost, accuracy, *validated in snapshot.array(
                _HISTORY, (state.epoch, len(Epoch._fields))
            ).tolist()
        ]
        sums = state.cost_sum, state.accuracy_sum
        return cls(state.start_digest, state.data_digest, state.position, *sums, history), state.step
