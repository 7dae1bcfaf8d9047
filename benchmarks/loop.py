"""What `fit` adds to an MLP's bare steps, early and late in a long run, and what saving takes of it.

    python -m benchmarks.loop [--seconds N] [--samples N] [--folder DIR]

The run shuffles bytes, follows a schedule, keeps metrics and saves. Bare steps are `trainer.step` on one float32 batch.
They take turns with the run's epochs, from a callback whose own time is left out.
"""

import statistics
import tempfile
import time

import numpy as np
from tabulate import tabulate

import timlet
from benchmarks import turns
from benchmarks.networks import STANDARD
from timlet.trainer.run_writer import RunWriter

CASE, STEPS_PER_TURN, BARE_STEPS_PER_TURN = STANDARD["mlp"], 400, 200


def main():
    parser = turns.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--samples", type=int, default=60_000)
    parser.add_argument("--folder", default=".", help="on the disk to be measured")
    options = parser.parse_args()
    random = np.random.default_rng(0)
    x, y = random.integers(256, size=(options.samples, 784), dtype=np.uint8), random.integers(10, size=options.samples)
    bare = timlet.Trainer(CASE.network(), CASE.optimizer, CASE.batch)
    batch = CASE.data(bare.network)
    laps, saves, last = [], [], {}  # a lap has the seconds and the steps of the run, and the seconds of a bare step

    class Turns(timlet.Callback):
        def after_epoch(self, run):
            if run.step - last.get("step", 0) < STEPS_PER_TURN:
                return
            start = time.perf_counter()
            for _ in range(BARE_STEPS_PER_TURN):
                bare.step(*batch)
            end = time.perf_counter()
            if last:
                laps.append((start - last["time"], run.step - last["step"], (end - start) / BARE_STEPS_PER_TURN))
            last.update(time=end, step=run.step)
            if sum(lap[0] for lap in laps) > options.seconds:
                run.stop()

    def timed_save(writer, save=RunWriter.save, **keywords):
        start = time.perf_counter()
        save(writer, **keywords)
        saves.append(time.perf_counter() - start)

    RunWriter.save = timed_save
    with tempfile.TemporaryDirectory(dir=options.folder) as run:
        network = timlet.Network([*CASE.layers, timlet.layers.SoftmaxCost()], CASE.input_shape)
        steering = {"schedule": timlet.CosineSchedule(), "callbacks": [Turns()]}
        timlet.Trainer(network, CASE.optimizer, CASE.batch, run, **steering).fit(x, y, epochs=10**6, progress=False)
    rows, fifth = [], max(1, len(laps) // 5)
    for name, part in (("first fifth", laps[:fifth]), ("last fifth", laps[-fifth:])):
        figures = [(1e6 * alone, 1e6 * seconds / steps, seconds / steps / alone) for seconds, steps, alone in part]
        rows.append([name, *map(statistics.median, zip(*figures, strict=True))])
    print(tabulate(rows, ["of the run", "bare step, us", "step in fit, us", "ratio"], floatfmt=".2f"))
    print(f"\nSaving took {1000 * sum(saves):.0f} ms, or {sum(saves) / sum(lap[0] for lap in laps):.2%} of the run.")


if __name__ == "__main__":
    main()
