"""What to do when the validation score stops getting better. Here a lower score is a better one."""

import math
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta

from timlet.io.level1 import Counter
from timlet.settings import MAX_COUNT, Count, Rate, Settings
from timlet.trainer.fit.schedules import Factor

_Epochs: TypeAlias = Annotated[int, Meta(ge=0, le=MAX_COUNT, description="a whole number of epochs, from 0")]


class Wait(msgspec.Struct):
    """A rule's memory: the score to beat, the epochs that have failed to, and those that are still not counted."""

    score: float = math.inf
    epochs: Counter = 0
    cooldown: Counter = 0

    def note(self, score: float, margin: float) -> None:
        if score < self.score - (margin if math.isfinite(self.score) else 0):
            self.score, self.epochs = score, 0
        else:
            self.epochs += 1


class EarlyStopping(Settings):
    """End on the best weights once `patience` epochs in a row have not bettered the score by more than `min_delta`."""

    patience: Count = 10
    min_delta: Rate = 0.0

    def is_due(self, wait: Wait) -> bool:
        return wait.epochs >= self.patience


class ReduceOnPlateau(Settings):
    """Multiply the rate by `factor` once more than `patience` epochs in a row have not bettered the score by the
    share `threshold`. The `cooldown` epochs after that are not counted. This is PyTorch's ReduceLROnPlateau."""

    factor: Factor = 0.1
    patience: _Epochs = 10
    threshold: Annotated[float, Meta(ge=0, lt=1, description="a share from 0 to below 1")] = 1e-4
    cooldown: _Epochs = 0
    min_learning_rate: Rate = 0.0

    def next_scale(self, wait: Wait, score: float, scale: float, rate: float) -> float:
        """What the optimizer's `rate` is multiplied by after an epoch with this score, where it was `scale` before."""
        wait.note(score, self.threshold * abs(wait.score))
        if wait.cooldown:
            wait.cooldown, wait.epochs = wait.cooldown - 1, 0
        if wait.epochs <= self.patience:
            return scale
        wait.cooldown, wait.epochs = self.cooldown, 0
        return min(scale, max(scale * self.factor, self.min_learning_rate / rate if rate else 0.0))
