"""One call of `fit`: take up the run, then let the loop step while it is saved, shown, and stopped by signals."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from timlet.errors import DivergedError
from timlet.io.run_folder import RunFolder
from timlet.network import Evaluation
from timlet.ranks.stop_requests import StopRequests
from timlet.support.bars import open_bar
from timlet.support.messages import say
from timlet.trainer import resuming
from timlet.trainer.failures import explain_divergence
from timlet.trainer.feed import Feed
from timlet.trainer.hindsight import log_places, say_findings
from timlet.trainer.history import FitResult, History
from timlet.trainer.loop import Loop
from timlet.trainer.progress import Epoch
from timlet.trainer.resuming import Loaded, check_same_data, take_up
from timlet.trainer.run_writer import Keeping, RunWriter, begin_writing, stop_for_signal
from timlet.trainer.state import TrainingState
from timlet.trainer.watching import EpochView, ReadOnlyNetwork, Watcher


@dataclass
class Fit:
    state: TrainingState
    feed: Feed
    epochs: int
    run: RunFolder | None
    loaded: Loaded | None
    keeping: Keeping
    show_progress: bool
    watchers: Sequence[Watcher] = ()
    _is_stopped: bool = False  # by one of those

    def __call__(self) -> FitResult:
        state, world = self.state, self.state.world
        state.check_ranks_agree(
            training_data=(self.feed.digest, self.feed.network_settings.table()),
            validation_data=self.feed.validation_digest,
            test_data=self.feed.test.size if self.feed.test else 0,
            epochs=self.epochs,
        )
        with contextlib.ExitStack() as stack:
            writer = self._begin(stack) if world.leads else None
            try:
                state.return_to_last_weights()
                state.follow_lead()
                steps = state.stepper.steps
                self._train(writer)
                self._end_on_best_weights()
            except DivergedError as error:
                raise self._explained(error) if world.leads else error from None
            finally:
                state.mark_on_path()
            test = self._test(writer)
            if world.leads and state.stepper.steps > steps:
                say_findings(state, writer.run.path if writer else None)
        world.barrier("the end of fit")
        progress, run_dir = state.progress, str(self.run.path) if self.run else None
        outcome = progress.best, bool(progress.stopped_by) or self._is_stopped, np.flatnonzero(self.feed.sides.held)
        return FitResult(state.stepper.steps, History(progress.history), test, run_dir, *outcome)

    def _begin(self, stack: contextlib.ExitStack) -> RunWriter | None:
        state, feed, loaded = self.state, self.feed, self.loaded
        check_same_data(state.progress, feed, loaded)
        if self.run:
            stack.enter_context(self.run.held())
        start = take_up(state, feed, self.epochs, self.run, loaded)
        is_done = state.progress.epoch >= self.epochs or state.progress.stopped_by
        lines = resuming.adopt(state, feed, self.epochs, start, is_loaded=loaded is not None, is_done=bool(is_done))
        for line in lines if is_done or self.run or self.show_progress or state.unsaved_changes else ():
            say(line)
        asked = feed.logged | ({} if is_done else {"epochs": self.epochs})
        return begin_writing(stack, self.run, state, start, self.keeping, asked, is_done=bool(is_done))

    def _train(self, writer: RunWriter | None) -> None:
        loop = Loop(self.state, self.feed, self.epochs, bool(self.watchers))
        stepper, world = self.state.stepper, self.state.world
        display = Display(self.state, self.epochs, self.show_progress and world.leads)
        with StopRequests(world) as requests, _saved_on_error(writer, requests), display:
            epoch_started = time.perf_counter()

            def report(epoch: Epoch) -> None:
                nonlocal epoch_started
                seconds, epoch_started = time.perf_counter() - epoch_started, time.perf_counter()
                if writer:
                    writer.add_epoch(epoch, seconds)
                display.show_epoch(epoch, seconds)
                if self.watchers:
                    self._is_stopped = self._watch(loop) and not loop.is_done

            if ended := loop.prepare():
                report(ended)
            if writer:
                writer.save()  # a state that came from elsewhere is the run's first checkpoint
            while not (loop.is_done or requests.received or self._is_stopped):
                if ended := loop.advance():
                    report(ended)
                if display.has_bar:
                    display.show_step()
                if writer and writer.is_due(stepper.steps):
                    writer.save()
            if writer:
                self._save_last(writer, loop.is_done)
            world.barrier("the last save")
        if self._is_stopped:
            if writer:
                writer.log("stop", by="callback")
            say(f"Stopped by a callback at step {stepper.steps:,}.")
        if requests.received:
            stop_for_signal(requests, self.state, writer)

    def _save_last(self, writer: RunWriter, is_done: bool) -> None:
        if is_done:
            writer.end()
        else:
            writer.save(is_last=True)
        log_places(self.state, self.feed, writer)

    def _watch(self, loop: Loop) -> bool:
        """Call the plain functions. Gives whether one of them, on any rank, has asked to stop."""
        state, step = self.state, loop.last_step
        history, network = tuple(state.progress.history), ReadOnlyNetwork(state.network)
        view = EpochView(network, history, state.stepper.steps, step.cost, step.learning_rate, state.gradients())
        with state.averaged():
            for watcher in self.watchers:
                watcher(view)
        return any(state.world.all_gather("the callbacks", bool(view.stops)))

    def _explained(self, error: DivergedError) -> DivergedError:
        state, progress = self.state, self.state.progress
        rows = self.feed.rows(progress.epoch, progress.position, state.settings.batch_size)
        snapshot = state.live_snapshot(3, progress.origin_digest)
        return explain_divergence(error, snapshot, self.run.path if self.run else None, *self.feed.in_source(rows))

    def _end_on_best_weights(self) -> None:
        progress, monitor = self.state.progress, self.state.settings.monitor.replace("_", " ")
        if self.state.end_on_best_weights() and (best := progress.best):
            stop = f"Stopped early after epoch {progress.epoch}. " if progress.stopped_by else ""
            if stop or best.epoch < progress.epoch:
                say(
                    f"{stop}The network has the best weights: those of "
                    f"epoch {best.epoch}, step {best.step:,}, with {monitor} {best.score:.4f}."
                )
        elif progress.stopped_by:
            say(f"Stopped early by {progress.stopped_by}, at step {self.state.stepper.steps:,}.")

    def _test(self, writer: RunWriter | None) -> Evaluation | None:
        if not self.feed.test:
            return None
        test = self.state.network.evaluate_batch(self.feed.test, self.state.world, self.state.settings.metrics)
        if self.show_progress:
            say(f"Test: {scores_text(test.cost, test.accuracy, test.metrics)}", is_progress=True)
        if writer:
            heads = {name: _logged(scores) for name, scores in test.heads.items()}
            writer.log("test", **_logged(test), **({"heads": heads} if heads else {}))
        return test


@contextlib.contextmanager
def _saved_on_error(writer: RunWriter | None, requests: StopRequests) -> Iterator[None]:
    try:
        yield
    except DivergedError:  # the weights are past saving, and the step gets a dump of its own
        raise
    except BaseException as error:
        if writer and not requests.is_forced:
            writer.save_after(error)
        raise


def scores_text(cost: float | None, accuracy: float | None, metrics: dict[str, float | None] | None = None) -> str:
    figures = {"cost": cost, "accuracy": accuracy, **(metrics or {})}
    return ", ".join(f"{name} {value:.4f}" for name, value in figures.items() if value is not None)


class Display:
    """A line for each epoch, and a bar on a terminal or in a notebook."""

    def __init__(self, state: TrainingState, epochs: int, is_shown: bool) -> None:
        self._state, self._epochs, self._is_shown = state, epochs, is_shown
        total, done = epochs * state.steps_per_epoch, state.batches_done
        hidden = None if is_shown and done < total else True  # None: hidden where nobody looks on
        self._bar = open_bar(total=total, initial=done, unit="step", leave=False, disable=hidden, dynamic_ncols=True)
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
        codec, split = self._state.network.codec, "train" if epoch.validation_cost is None else "validation"
        for key, (head, figure) in self._state.scoreboard.figures.items():
            value = getattr(epoch, f"{split}_{key}", None)
            if value is not None and (head, figure) != (codec.classifier, "accuracy"):  # which the line has already
                line += f", {head} {figure} {value:.4f}" if len(codec.scored) > 1 else f", {figure} {value:.4f}"
        if epoch.learning_rate != self._state.settings.optimizer.learning_rate:
            line += f"; rate {epoch.learning_rate:.3g}"
        say(f"{line} ({seconds:.2f} s)", is_progress=True)


def _logged(scores: Evaluation) -> dict[str, object]:
    metrics = {"metrics": scores.metrics} if scores.metrics else {}
    return {"accuracy": scores.accuracy, "cost": scores.cost, "confusion": scores.confusion, **metrics}
