"""A checkpoint's digest and checksums can be right, and its tables and arrays still be nonsense."""

import contextlib
import copy
from dataclasses import replace

import numpy as np

import timlet
from tests.support import small_trainer
from timlet.cli import main

TRIALS = 60
ODD_VALUES = [0, -1, 2.5, 1 << 70, "", "x", True, [], [0], [[1]], ["x", 3], {"a": [1]}]
ODD_SHAPES = [(), (0,), (1,), (4, 0), (0, 3), (4, 1), (2, 3, 0, 2), (4, 2, 2, 2)]


def mutated(snapshot, random):
    def one_of(choices):
        return list(choices)[random.integers(len(choices))]

    manifest, records = copy.deepcopy(snapshot.manifest), dict(snapshot.records)
    if random.integers(2):
        table = one_of([manifest, manifest["network"], manifest["state"], manifest["trace"], *manifest["layer"]])
        key = one_of(table)
        if table is manifest or not random.integers(4):
            table[key] = type(table[key])()
        else:
            table[key] = one_of(ODD_VALUES)
    elif random.integers(4):
        name, shape = one_of(records), one_of(ODD_SHAPES)
        values = np.full(shape, one_of([0, 1, 9])).astype(one_of(["f4", "f8", "i1", "u8", "?"]))
        records[name] = replace(records[name], values=values, axes=("samples", "a", "b", "c")[: len(shape)])
    else:
        del records[one_of(records)]
    return timlet.io.Snapshot(3, manifest, records)


def test_the_readers_answer_or_refuse(digits, capsys):
    trainer, random, statuses = small_trainer(batch_size=4), np.random.default_rng(0), []
    trainer.fit(digits.test.x[:20], digits.test.y[:20], epochs=2, progress=False)
    snapshot = timlet.io.read(trainer.save("sound"))
    for _ in range(TRIALS):
        with contextlib.suppress(timlet.TimletError):
            timlet.io.write(mutated(snapshot, random), "odd")
        statuses += [main(line.split()) for line in ("inspect odd", "diff odd sound --rtol 0.1", "replay odd")]
    assert set(statuses) == {0, 1, 2}
