"""The loop of `fit`: resume, then step, validate and save until the epochs are done."""

import contextlib
import time
from dataclasses import dataclass, replace

from timlet.datasets.sources import name_of
from timlet.kernels.buffers import ceil_div
from timlet.messages import counted, say
from timlet.network import Evaluation
from timlet.threads import thread_count
from timlet.trainer.feed import Feed
from timlet.trainer.progress import Epoch
from timlet.trainer.resuming import check_same_training, point_to_restore
from timlet.trainer.run_folder import RunFolder
from timlet.trainer.signals import StopRequests
from timlet.trainer.state import DataSettings, TrainingState
from timlet.version import __version__


@dataclass(frozen=True)
class FitResult:
    """`history` has every epoch of the run, also those before a resume. `test` is None without a test split."""

    step: int
    history: list[Epoch]
    test: Evaluation | None
    run_dir: str | None


@dataclass
class Fit:
    state: TrainingState
    feed: Feed
    epochs: int
    run: RunFolder | None
    save_every: int | None
    show_progress: bool
    _saved_step: int = 0
    _epoch_started: float = 0.0

    def __call__(self) -> FitResult:
        state, feed = self.state, self.feed
        with self.run.held() if self.run else contextlib.nullcontext():
            self._take_up()
            try:
                with StopRequests() as requests:
                    self._train(requests)
            finally:
                state.mark_on_path()
            test = state.network.evaluate_checked(*feed.test) if feed.test else None
            if test:
                self._tell(f"Test: cost {test.cost:.4f}, accuracy {test.accuracy:.4f}")
                self._log("test", accuracy=test.accuracy, cost=test.cost)
        run_dir = str(self.run.path) if self.run else None
        return FitResult(state.stepper.steps, list(state.progress.history), test, run_dir)

    def _take_up(self) -> None:
        """Go on from the run where it is ahead of the trainer. Nothing changes until every check has passed."""
        state, feed = self.state, self.feed
        origin = state.origin()
        if state.progress.saw_other_data_than(feed.digest):
            origin = state.digest()  # other data starts another path
        saved = None
        if self.run and (newest := self.run.newest()):
            check_same_training(newest, state, feed, origin)
            self._saved_step = newest.step
            saved = point_to_restore(self.run, newest, self.epochs, state.stepper.steps)
        if saved:
            state.restore(saved)
            self._announce(f" from {saved.place}")
        else:
            state.progress.origin_digest = origin
            self._announce("")

        classes = feed.network_settings.classes or state.network.settings.classes
        state.network.adopt(replace(feed.network_settings, classes=classes))
        state.settings = replace(state.settings, epochs=max(self.epochs, state.progress.epoch))
        state.data = DataSettings(name_of(feed.source or ""))
        state.progress.data_digest, state.progress.validation_digest = feed.digest, feed.validation_digest
        if self.run and state.stepper.steps >= self._saved_step:  # a look back leaves the run as it is
            self.run.tidy(self._saved_step, state.progress.history)
            asked = {"epochs": state.settings.epochs, "data": feed.source, "threads": thread_count()}
            self._log("resume" if state.stepper.steps else "start", **asked, version=__version__)

    def _announce(self, source: str) -> None:
        steps, progress = self.state.stepper.steps, self.state.progress
        if progress.epoch >= self.epochs:
            done = counted(progress.epoch, "epoch") + (" and part of another" if progress.position else "")
            say(f"Nothing is left to train: step {steps:,}{source} has finished {done}.")
            if self._saved_step > steps:
                say(f"The run itself has gone on to step {self._saved_step:,}.")
        elif steps and (self.run or self.show_progress):
            say(f"Resuming{source} at step {steps:,}, in epoch {progress.epoch + 1} of {self.epochs}.")
            if progress.data_digest == self.feed.digest and progress.validation_digest != self.feed.validation_digest:
                say("The validation samples are not those used so far. That changes the metrics, but not the weights.")

    def _train(self, requests: StopRequests) -> None:
        from tqdm import tqdm  # slow to import

        state, stepper, size = self.state, self.state.stepper, self.state.settings.batch_size
        progress, batches = state.progress, ceil_div(len(self.feed.train), size)
        self._epoch_started = time.perf_counter()
        self._move_on()
        self._save()
        total, done = self.epochs * batches, progress.epoch * batches + ceil_div(progress.position, size)
        hidden = None if self.show_progress and done < total else True  # None: hidden unless on a terminal
        with tqdm(total=total, initial=done, unit="step", leave=False, disable=hidden, dynamic_ncols=True) as bar:
            while progress.epoch < self.epochs and not requests.received:
                self._step()
                bar.update()
                if stepper.steps % 32 == 1:
                    cost = progress.cost_sum / progress.position
                    bar.set_description_str(f"Epoch {progress.epoch + 1}/{self.epochs}, cost {cost:.4f}", refresh=False)
                self._move_on()
                if progress.position == 0 or (self.save_every and stepper.steps % self.save_every == 0):
                    self._save()
        if requests.received:
            self._save()
            self._log("stop", signal=requests.received)
            say(f"Stopped at step {stepper.steps:,}" + (f", and saved in {self.run.path}." if self.run else "."))
            requests.stop()

    def _step(self) -> None:
        stepper = self.state.stepper
        before = stepper.steps
        try:
            stepper.step()
        finally:  # a second Ctrl-C lands just here, and must not part the weights from the position
            if stepper.steps > before:
                self.state.progress.add_step(stepper.samples, *stepper.totals)

    def _move_on(self) -> None:
        """End the epoch if its samples are used up, and load the next batch, which is also what a save traces."""
        state, progress = self.state, self.state.progress
        if progress.position >= len(self.feed.train):
            self._end_epoch()
        state.stepper.load(*self.feed.batch(progress.epoch, progress.position, state.settings.batch_size))

    def _end_epoch(self) -> None:
        validation = self.state.network.evaluate_checked(*self.feed.validation) if self.feed.validation else None
        epoch = self.state.progress.end_epoch(self.state.stepper.steps, validation)
        seconds, self._epoch_started = time.perf_counter() - self._epoch_started, time.perf_counter()
        if self.run:
            self.run.add_metrics(epoch)
        self._log("epoch", epoch=epoch.epoch, seconds=round(seconds, 4))
        line = f"Epoch {epoch.epoch}/{self.epochs}: cost {epoch.train_cost:.4f}, accuracy {epoch.train_accuracy:.4f}"
        if validation:
            line += f"; validation cost {validation.cost:.4f}, accuracy {validation.accuracy:.4f}"
        self._tell(f"{line} ({seconds:.2f} s)")

    def _save(self) -> None:
        if self.run and (step := self.state.stepper.steps) > self._saved_step:
            self.run.save(self.state.live_snapshot(3, self.state.progress.origin_digest), step)
            self._saved_step = step

    def _log(self, event: str, **details: object) -> None:
        if self.run:
            self.run.log(event, step=self.state.stepper.steps, **details)

    def _tell(self, message: str) -> None:
        if self.show_progress:
            say(message)
