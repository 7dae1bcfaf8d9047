"""Saves and resumes add little to the peak, what is dropped is freed at once, and a lack of memory names its cure."""

import gc
import weakref

import numpy as np
import pytest

import timlet
from tests.support import linux_only, python
from timlet import layers as L

JOB = """
import sys
from pathlib import Path
import numpy as np
import timlet
from timlet import layers as L

def status(key):
    return int(Path("/proc/self/status").read_text().split(key + ":")[1].split()[0]) * 1024

def trainer(run=None, load=False):
    if load:
        return timlet.Trainer.load(run)
    return timlet.Trainer(timlet.Network(layers, shape), timlet.Adam(), batch, run)

def peak(epochs, *arguments):
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    trainer(*arguments).fit(x, np.arange(batch) % 3, epochs=epochs, save_every=1, progress=False)
    return status("VmHWM")

timlet.set_threads(2)
body, shape, batch = {}
layers, x = [body, L.Dense(3), L.SoftmaxCost()], np.random.default_rng(0).random((batch, *shape), np.float32)
peak(1, sys.argv[1] + "-first")  # compiles
before = status("VmRSS")
print(*(size - before for size in (peak(2), peak(2, sys.argv[1]), peak(3, sys.argv[1]), peak(4, sys.argv[1], True))))
"""


@linux_only
@pytest.mark.parametrize(
    "network",
    [
        "L.Dense(6000), (1000,), 32",
        "[[[L.Conv2D(16, 1), L.BatchNorm(), L.ReLU()]] * 4, L.GlobalAvgPool()], (128, 128, 3), 16",
    ],
    ids=["wide", "large maps"],
)
def test_saves_and_resumes_add_little_to_the_peak(network, tmp_path):
    """The sizes leave out the interpreter and its libraries, so this is stricter than a tenth of the process."""
    unsaved, saved, *resumed = map(int, python("-c", JOB.format(network), tmp_path / "run")[0].split())
    assert unsaved > 60e6
    assert saved < 1.1 * unsaved
    assert max(resumed) < 1.05 * saved


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("use", ["step", "fit", "resume"])
def test_a_dropped_trainer_and_network_are_freed_without_the_cycle_collector(use, shards, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(12, 6, 6, 1)), np.arange(12) % 3
    layers = [L.Conv2D(4, 3), L.BatchNorm(), L.ReLU(), L.Dropout(0.1), L.Dense(3), L.SoftmaxCost()]
    trainer = timlet.Trainer(timlet.Network(layers, (6, 6, 1)), timlet.Adam(), 6, tmp_path / "run", shards=shards)
    if use == "resume":
        trainer.fit(x, y, validation=(x, y), epochs=1)
    gc.collect()
    gc.disable()
    try:
        if use == "resume":
            trainer = timlet.Trainer.load(tmp_path / "run")
        if use == "step":
            trainer.step(x, y)
        else:
            trainer.fit(x, y, validation=(x, y), epochs=2)
        trainer.save(tmp_path / "saved")
        trainer.predict(x)
        plan = trainer._state.stepper._batch.plan
        arrays = (
            trainer.network.parameters["conv1/weights"],
            plan.raw["input"],
            plan.gradients.flat,
            *plan.maps.values(),
        )
        alive = [weakref.ref(thing) for thing in (trainer, trainer.network, *(array.base for array in arrays))]
        del trainer, plan, arrays
        assert [reference() for reference in alive if reference() is not None] == []
    finally:
        gc.enable()


@linux_only
def test_out_of_memory_names_a_cure_that_works():
    script = """
import resource
from pathlib import Path
import numpy as np
import timlet
from timlet import layers as L

def step(samples, shards):
    network = timlet.Network([L.Conv2D(64, 1), L.GlobalAvgPool(), L.Dense(2), L.SoftmaxCost()], (64, 64, 1))
    timlet.Trainer(network, timlet.SGD(), samples, shards=shards).step(np.ones((samples, 64, 64, 1)), [0] * samples)

timlet.set_threads(1)
step(4, 4)
used = int(Path("/proc/self/status").read_text().split("VmSize:")[1].split()[0]) * 1024
resource.setrlimit(resource.RLIMIT_AS, (used + 400_000_000,) * 2)
try:
    step(400, 1)
except timlet.TimletError as error:
    print(isinstance(error, MemoryError), error)
step(400, 4)
"""
    message = python("-c", script)[0]
    assert message.startswith("True out of memory: a batch of 400")
    assert "smaller batch_size, or set shards = 4" in message
