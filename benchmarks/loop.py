"""What `fit` adds to a small network's bare steps, early and late in a long run, and what saving takes of it.

    python benchmarks/loop.py [--seconds N] [--folder DIR]

The network is an MLP on the digits, so an epoch takes milliseconds. Bare steps repeat one batch, with no shuffling,
copying, metrics or files. They take turns with the run, from a callback whose own time is left out.
"""

import argparse
import statistics
import tempfile
import time

from tabulate import tabulate

import timlet
from timlet import layers as L
from timlet.trainer import Callback, CosineSchedule
from timlet.trainer.run_writer import RunWriter
from timlet.trainer.stepper import Stepper

BATCH, EPOCHS_PER_TURN, BARE_STEPS_PER_TURN = 64, 20, 100


def network():
    return timlet.Network([L.Dense(512), L.ReLU(), L.Dense(256), L.ReLU(), L.Dense(10), L.SoftmaxCost()], [64])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--folder", default=".", help="on the disk to be measured")
    options = parser.parse_args()
    x, y = (values[: 19 * BATCH] for values in timlet.datasets.load("digits").train)
    bare = Stepper(network(), timlet.Adam(), BATCH)
    bare.load(x[:BATCH].reshape(BATCH, -1) / 16, y[:BATCH])
    turns, saves, ends = [], [], []  # a turn has the seconds for a step of the run, and for a bare one

    class Turns(Callback):
        def after_epoch(self, run):
            if len(run.history) % EPOCHS_PER_TURN:
                return
            start = time.perf_counter()
            for _ in range(BARE_STEPS_PER_TURN):
                bare.step()
            ends.append(time.perf_counter())
            if len(ends) > 1:
                turns.append(((start - ends[-2]) / (19 * EPOCHS_PER_TURN), (ends[-1] - start) / BARE_STEPS_PER_TURN))
            if ends[-1] - ends[0] > options.seconds:
                run.stop()

    def timed_save(writer, save=RunWriter.save, **keywords):
        start = time.perf_counter()
        save(writer, **keywords)
        saves.append(time.perf_counter() - start)

    RunWriter.save = timed_save
    with tempfile.TemporaryDirectory(dir=options.folder) as run:
        trainer = timlet.Trainer(network(), timlet.Adam(), BATCH, run, schedule=CosineSchedule(), callbacks=[Turns()])
        epochs = len(trainer.fit(x, y, epochs=10**6, progress=False).history)
    rows, fifth = [], max(1, len(turns) // 5)
    for name, part in (("first fifth", turns[:fifth]), ("last fifth", turns[-fifth:])):
        in_fit, alone = (1e6 * statistics.median(column) for column in zip(*part, strict=True))
        rows.append([name, alone, in_fit, in_fit - alone, in_fit / alone])
    print(tabulate(rows, ["of the run", "bare step, us", "step in fit, us", "added, us", "ratio"], floatfmt=".2f"))
    share = sum(saves) / (sum(turn[0] for turn in turns) * 19 * EPOCHS_PER_TURN)
    print(f"\n{epochs:,} epochs. Saving took {1000 * sum(saves):.0f} ms, or {share:.2%} of the run.")


if __name__ == "__main__":
    main()
