"""Steps and epochs, and the choices that follow from their scores. It reads no clock, and writes and prints nothing."""

import contextlib
import copy
import math
import pickle
from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from timlet.io import Record
from timlet.io.level1 import Best
from timlet.io.snapshot import EARLY_STOPPING
from timlet.network.graph import TRAINER
from timlet.trainer.callbacks import RunView, hooks
from timlet.trainer.feed import Feed
from timlet.trainer.progress import Epoch, Unfinished
from timlet.trainer.review import Review
from timlet.trainer.schedules import Wait
from timlet.trainer.state import TrainingState

_SPARE_STATE_BYTES = 1 << 16  # besides twice the weights


class Undo:
    """Copies all that may change between two steps, so that it changes wholly or not at all.

    A callback's state may grow with every step, and copying it each time would then take quadratic time. So once it is
    large, it is copied only at the end of an epoch. An error at another step marks that step as torn.
    """

    def __init__(self, state: TrainingState) -> None:
        self._state = state
        storage = state.network.storage
        self._weights = [storage.parameters.flat, storage.statistics.flat] if state.settings.callbacks else []
        self._copies = [np.empty_like(values) for values in self._weights]
        self._most_state_bytes = _SPARE_STATE_BYTES + 2 * sum(values.nbytes for values in self._weights)
        self._copies_state_each_step = True

    @contextlib.contextmanager
    def on_error(self, ends_epoch: bool, keeps_gradients: bool) -> Iterator[None]:
        state, progress = self._state, self._state.progress
        waits = {"plateau": copy.copy(progress.plateau), "early_stopping": copy.copy(progress.early_stopping)}
        before, epochs = msgspec.structs.replace(progress, **waits), progress.epoch
        best_weights, confusion, review = state.best_weights, state.confusion, state.review
        pickled = self._pickled_states() if ends_epoch or self._copies_state_each_step else None
        for values, kept in zip(self._weights, self._copies, strict=True):
            kept[...] = values
        try:
            yield
        except BaseException:
            for values, kept in zip(self._weights, self._copies, strict=True):
                values[...] = kept
            for name, value in msgspec.structs.asdict(before).items():
                setattr(progress, name, value)
            del progress.history[epochs:]
            state.best_weights, state.confusion, state.review = best_weights, confusion, review
            if keeps_gradients:
                state.keep_gradients()
            if pickled:
                progress.callbacks = pickle.loads(pickled)
            elif progress.unfinished:
                progress.unfinished.is_torn = True
            raise

    def _pickled_states(self) -> bytes | None:
        """Pickling is the quickest deep copy. These bytes never leave the process."""
        try:
            pickled = pickle.dumps(self._state.progress.callbacks, pickle.HIGHEST_PROTOCOL)
        except Exception:  # a trainer that never saves may keep anything there
            pickled = None
        self._copies_state_each_step = pickled is not None and len(pickled) <= self._most_state_bytes
        return pickled


class Loop:
    """After `prepare` and after each `advance`, the state is whole, with the next batch loaded for a save to trace.

    After an error, it is as the last update left it. `progress.unfinished` then says if `prepare` has more to do.
    """

    def __init__(self, state: TrainingState, feed: Feed, epochs: int, is_watched: bool = False) -> None:
        self._state, self._feed, self._epochs = state, feed, epochs
        self._stepper, self._progress, self._settings = state.stepper, state.progress, state.settings
        self._curve, self._samples = state.curve(), feed.train.size
        context = state.settings.callbacks, state.progress.callbacks, state.network, state.progress, state.gradients
        self._after_step, self._after_epoch = hooks("after_step", *context), hooks("after_epoch", *context)
        self._rate_moves = bool(state.settings.schedule or self._after_step)
        self._undo = Undo(state)
        if not self.is_done:
            state.split_moments = feed.split_moments
            state.course.begin(self._stepper.steps)
        self._shows_gradients = is_watched or bool(state.settings.callbacks)
        self.last_step = Unfinished(0.0, 0.0)  # of the last epoch that ended

    @property
    def is_done(self) -> bool:
        return len(self._progress.history) >= self._epochs or bool(self._progress.stopped_by)

    def prepare(self) -> Epoch | None:
        """Gives the epoch that this has ended, if any."""
        if self.is_done and self._progress.unfinished:  # that step belongs to a later epoch than is asked for
            return None
        return self._finish_step(sets_rate=True)

    def advance(self) -> Epoch | None:
        """Take one step. Gives the epoch that it has ended, if any."""
        stepper = self._stepper
        before, keeps_gradients = stepper.steps, False
        if self._shows_gradients:
            self._state.kept_gradients = {}
            keeps_gradients = bool(self._after_step) or self._progress.position + stepper.samples >= self._samples
        try:
            stepper.step(keeps_gradients)
        finally:  # a second Ctrl-C lands just here, and must not part the weights from the position
            if stepper.steps > before:
                cost_sum, accuracy_sum = stepper.totals
                step, cost = before + 1, cost_sum / stepper.samples
                self._progress.add_step(stepper.samples, cost_sum, accuracy_sum, stepper.head_totals)
                self._progress.unfinished = Unfinished(cost, stepper.learning_rate)
                if step.bit_count() == 1:  # a power of two
                    self._state.course.note(step, cost)
        return self._finish_step(self._rate_moves)

    def _finish_step(self, sets_rate: bool) -> Epoch | None:
        ends_epoch = self._progress.position >= self._samples
        if not ends_epoch and not self._after_step:
            self._move_on(sets_rate)
            return None
        with self._undo.on_error(ends_epoch, self._shows_gradients):
            if step := self._progress.unfinished:
                self._call(self._after_step, step)
            # With no step to finish, an epoch ends where the data was changed for fewer samples than it had done.
            ended = self._end_epoch(step or Unfinished(0.0, self._stepper.learning_rate)) if ends_epoch else None
            self._move_on(sets_rate or ends_epoch)
        return ended

    def _move_on(self, sets_rate: bool) -> None:
        progress = self._progress
        if sets_rate:
            self._stepper.learning_rate = self._state.next_rate(self._curve)
        epoch, first, load = len(progress.history), progress.position, self._feed.load
        samples = min(self._settings.batch_size, self._samples - first)
        try:
            self._stepper.load_from(
                lambda rows, into: load(epoch, first + rows.start, rows.stop - rows.start, into),
                samples,
                self._feed.weighting,
            )
        except BaseException:
            self._stepper.samples = 0  # half a batch is not one to trace
            raise
        progress.unfinished = None

    def _end_epoch(self, step: Unfinished) -> Epoch:
        state, progress, validation = self._state, self._progress, self._feed.validation
        metrics, scores = self._settings.metrics, None
        if validation:
            review = Review(state.network.codec, self._feed.validation_positions)
            with state.averaged():
                scores = state.network.evaluate_batch(
                    validation, state.world, metrics, chooses_thresholds=True, watch=review.add
                )
            state.review = review.gathered(state.world)
        row = {
            "epoch": progress.epoch + 1,
            "step": self._stepper.steps,
            "train_cost": progress.cost_sum / progress.position,
            "train_accuracy": progress.accuracy_sum / progress.position if state.has_accuracy else None,
            "learning_rate": step.learning_rate,
        }
        row |= {f"train_{metric}": total / progress.position for metric, total in progress.metric_sums.items()}
        if scores:
            row |= state.scoreboard.validation_row(scores)
        epoch = Epoch(map(row.get, state.columns), state.columns)
        progress.add_epoch(epoch)
        if scores:
            state.confusion = {
                f"{owner}/confusion": Record(np.asarray(own.confusion, np.int64), 3, ("labels", "predictions"))
                for owner, own in (scores.heads or {TRAINER: scores}).items()
                if own.confusion is not None
            }
            self._judge(epoch)
        self._call(self._after_epoch, step)
        self.last_step = step
        return epoch

    def _judge(self, epoch: Epoch) -> None:
        progress, settings = self._progress, self._settings
        sign, score = self._state.scoreboard.sign, getattr(epoch, settings.monitor)
        if score is None:  # undefined, which is no improvement
            score = math.nan
        if math.isfinite(score) and (not progress.best or sign * score < sign * progress.best.score):
            self._state.keep_best_weights()
            progress.best = Best(epoch.epoch, epoch.step, score)
        if plateau := settings.plateau:
            progress.plateau = wait = progress.plateau or Wait()
            rate = settings.optimizer.learning_rate
            progress.rate_scale = plateau.next_scale(wait, sign * score, progress.rate_scale, rate)
        if stopping := settings.early_stopping:
            progress.early_stopping = wait = progress.early_stopping or Wait()
            wait.note(sign * score, stopping.min_delta)
            if stopping.is_due(wait):
                progress.stopped_by = EARLY_STOPPING
            elif epoch.epoch >= self._epochs:
                progress.ends_on_best = True

    def _call(self, methods: list[tuple[Callable[[RunView], None], RunView]], step: Unfinished) -> None:
        for method, run in methods:
            run.step, run.cost, run.learning_rate = self._stepper.steps, step.cost, step.learning_rate
            method(run)
