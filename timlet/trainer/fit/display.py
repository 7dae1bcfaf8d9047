"""What `fit` shows of its progress."""

from typing import Self

from timlet.messages import say
from timlet.trainer.progress import Epoch
from timlet.trainer.state import TrainingState


def scores_text(cost: float | None, accuracy: float | None) -> str:
    return ", ".join(
        f"{name} {value:.4f}" for name, value in (("cost", cost), ("accuracy", accuracy)) if value is not None
    )


class Display:
    """A line for each epoch, and a bar on a terminal."""

    def __init__(self, state: TrainingState, epochs: int, is_shown: bool) -> None:
        from timlet.bars import Bar  # slow to import

        self._state, self._epochs, self._is_shown = state, epochs, is_shown
        total, done = epochs * state.steps_per_epoch, state.batches_done
        hidden = None if is_shown and done < total else True  # None: hidden unless on a terminal
        self._bar = Bar(total=total, initial=done, unit="step", leave=False, disable=hidden, dynamic_ncols=True)
        self.has_bar = not self._bar.disable

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def show_step(self) -> None:
        progress = self._state.progress
        if self._bar.update() and progress.position:  # true only when it draws, a few times a second
            cost = progress.cost_sum / progress.position
            self._bar.set_description_str(f"Epoch {progress.epoch + 1}/{self._epochs}, cost {cost:.4f}", refresh=False)

    def show_epoch(self, epoch: Epoch, seconds: float) -> None:
        if not self._is_shown:
            return
        line = f"Epoch {epoch.epoch}/{self._epochs}: {scores_text(epoch.train_cost, epoch.train_accuracy)}"
        if epoch.validation_cost is not None:
            line += f"; validation {scores_text(epoch.validation_cost, epoch.validation_accuracy)}"
        if epoch.learning_rate != self._state.settings.optimizer.learning_rate:
            line += f"; rate {epoch.learning_rate:.3g}"
        say(f"{line} ({seconds:.2f} s)")
