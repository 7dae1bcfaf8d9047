"""Kill one run at many random moments, and check that it ends with the bytes of an unbroken run.

    python tests/soak.py [--kills 200] [--seed 0]

The network has batch norm and dropout, and the run a schedule, a plateau rule, shards, augmentation and a callback.
Each life has its own thread count and saving rule. Most kills come within milliseconds of a step chosen at random, so
many fall inside a save or a prune. The others come while the run is being taken up.
"""

import argparse
import contextlib
import io
import multiprocessing
import random
import signal
import tempfile
import time
from pathlib import Path

import timlet
from timlet import layers as L
from timlet.datasets import Augment
from timlet.io.runs import checkpoints_of
from timlet.trainer import Callback, CosineSchedule, ReduceOnPlateau

STEPS_PER_EPOCH, STEPS_PER_KILL = 40, 60
processes = multiprocessing.get_context("fork")
doom = {}  # in a process that is to be killed: from which step on, and whom to tell


class Herald(Callback):
    def after_step(self, run):
        run.state["cost_sum"] = run.state.get("cost_sum", 0.0) + run.cost
        if doom and run.step >= doom["step"]:
            if pipe := doom.pop("pipe", None):
                pipe.send_bytes(b"kill me")
            if run.step >= doom["limit"]:
                signal.pause()  # on a busy machine, it must still not finish before its kill


def train(run, epochs, threads=1, **options):
    timlet.set_threads(threads)
    layers = [L.Conv2D(8, 3), L.BatchNorm(), L.ReLU(), L.Dropout(0.2), L.Dense(10), L.SoftmaxCost()]
    keys = {"schedule": CosineSchedule(warmup=1), "plateau": ReduceOnPlateau(0.9, 1), "callbacks": [Herald()]}
    keys["augment"] = Augment(crop=1, flip=True, shift=1, cutout=2, noise=0.1)
    trainer = timlet.Trainer(timlet.Network(layers, (8, 8, 1)), timlet.Adam(0.01), 32, run, shards=2, **keys)
    with contextlib.redirect_stderr(io.StringIO()):
        trainer.fit("digits", epochs=epochs, **options)


def live_and_die(run, epochs, step, chance):
    told, tell = processes.Pipe(duplex=False)
    doom.update(pipe=tell, step=step, limit=min(step + 30, epochs * STEPS_PER_EPOCH))
    options = {"threads": chance.choice([1, 2]), "save_every": chance.choice([None, 1, 3, 7, 40])}
    process = processes.Process(target=train, args=(run, epochs), kwargs=options)
    process.start()
    doom.clear()
    tell.close()
    if chance.random() < 0.8:
        told.recv_bytes()
        time.sleep(chance.uniform(0, 0.01))
    else:
        time.sleep(chance.uniform(0, 0.08))
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL, "the run ended by itself"


def end_of(run):
    last = max(checkpoints_of(run).items())[1]
    return {file.name: file.read_bytes() for file in (*last.iterdir(), run / "metrics.csv")}


def soak(folder, kills, seed):
    chance, epochs = random.Random(seed), kills * STEPS_PER_KILL // STEPS_PER_EPOCH + 1
    unbroken, run = folder / "unbroken", folder / "killed"
    train(unbroken, epochs)
    expected, resumed_from, in_save = end_of(unbroken), set(), 0
    for step in sorted(chance.sample(range(1, epochs * STEPS_PER_EPOCH), kills)):
        live_and_die(run, epochs, step, chance)
        in_save += any(run.glob(".*unfinished"))
        if (metrics := run / "metrics.csv").exists():
            rows = metrics.read_bytes()
            assert expected["metrics.csv"].startswith(rows), "a row is lost, doubled or changed"
            assert rows.endswith(b"\n"), "a row is torn"
        if any(run.glob("step-*")):
            assert all(verdict.sound for verdict in timlet.verify(run)), "a checkpoint is damaged"
            resumed_from.add(max(checkpoints_of(run)))
    train(run, epochs)
    print(
        f"{kills} kills in {epochs * STEPS_PER_EPOCH:,} steps left {len(resumed_from)} different steps to resume from."
    )
    print(f"After {in_save} of them, a save or a prune lay unfinished.")
    assert end_of(run) == expected, "the final bytes differ"
    assert not any(run.glob(".*")), "litter is left"
    assert len(checkpoints_of(run)) <= 4, "old checkpoints are left"
    print("The final bytes are equal.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as scratch:
        soak(Path(scratch), **vars(parser.parse_args()))
