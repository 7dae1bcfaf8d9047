"""Checkpoints as a stranger might make them: any values at all, under a digest that fits."""

import contextlib
import copy
import io
import shutil
import tomllib
import warnings
from pathlib import Path

import timlet
from timlet import layers as L
from timlet.io.level1 import TextWriter, digest
from timlet.trainer import Callback, EarlyStopping, ReduceOnPlateau, StepSchedule

ODD_VALUES = [
    *(0, 1, 2, 3, -1, 255, 4096, 2**20, 2**24, 2**31, 2**48, 2**53, 2**63, -(2**63), 2**100),
    *(0.5, -0.0, 1e-320, 1e300, float("inf"), float("nan"), True, False),
    *(
        "",
        "a",
        "../outside",
        "/outside",
        "\x00",
        "input",
        "trainer",
        "conv1",
        "conv1/weights",
        "object",
        "bool",
        "int8",
    ),
    *("float64", "same", "none", "standardize", "dense", "add", "softmax_cost", "early_stopping", "steps", "sgd"),
    *([], [0], [1, 1], [-1], [2**24], [2**24] * 3, [0, 2**48, 2**48], [1] * 17, ["input"], ["a", "a"], [[]], [{}]),
    *({}, {"type": "relu"}, {"a": {}}),
]


class Tally(Callback):
    def after_epoch(self, run):
        run.state.update(epochs=len(run.history), bias=run.network.parameters["dense1/bias"].copy())


def make_genuine(folder):
    """A small checkpoint with every table and every kind of state in it."""
    layers = [L.Conv2D(2, 3), L.BatchNorm(), L.MaxPool(4), L.Dropout(0.1), L.Dense(10), L.SoftmaxCost()]
    keys = {"schedule": StepSchedule(1), "plateau": ReduceOnPlateau(), "early_stopping": EarlyStopping()}
    trainer = timlet.Trainer(timlet.Network(layers, (8, 8, 1)), timlet.Adam(), 4, callbacks=[Tally()], **keys)
    trainer.fit("digits", epochs=1, progress=False)
    return trainer.save(Path(folder, "genuine"))


class Forger:
    def __init__(self, genuine):
        self.tables = tomllib.loads((genuine / "level1.toml").read_text())
        self.folder = shutil.copytree(genuine, genuine.parent / "run" / "step-00000316")

    def write(self, edits):
        """Each edit is (where, how, value). `where` counts the places in the tables, and wraps around."""
        tables = copy.deepcopy(self.tables)
        for where, how, value in edits:
            if places := list(_places(tables, is_index=False)):
                container, key = places[where % len(places)]
                if how == "delete":
                    del container[key]
                elif how == "repeat" and isinstance(container, list):
                    container.append(copy.deepcopy(container[key]))
                else:
                    container[key] = copy.deepcopy(value)
        tables = {name: table for name, table in tables.items() if _is_section(table)} | {
            name: {"value": table} for name, table in tables.items() if not _is_section(table)
        }
        self.write_text(TextWriter().document(tables).encode())

    def write_text(self, content):
        """Where it is TOML at all, its digest is mended, so that the reader goes on to the values."""
        with contextlib.suppress(Exception):
            tables = tomllib.loads(content.decode())
            content = content.replace(tables["checkpoint"]["digest"].encode(), digest(tables).encode())
        (self.folder / "level1.toml").write_bytes(content)

    def open_in_every_way(self):
        """Gives how many of the ways accepted it. Only timlet's own error may stop one."""
        run, accepted = self.folder.parent, 0
        for way in (
            lambda: timlet.io.read(run),
            lambda: timlet.io.read(self.folder, which="best"),
            lambda: timlet.verify(run),
            lambda: timlet.load(self.folder),
            lambda: timlet.Trainer.load(self.folder),
        ):
            quiet = contextlib.redirect_stderr(io.StringIO())
            with contextlib.suppress(timlet.TimletError), quiet, warnings.catch_warnings(action="error"):
                way()
                accepted += 1
        return accepted


def _is_section(table):
    return isinstance(table, dict) or (isinstance(table, list) and all(isinstance(item, dict) for item in table))


def _places(container, is_index):
    """Of each index, only a few entries, which would else outnumber all the rest."""
    keys = list(container) if isinstance(container, dict) else list(range(len(container)))
    for key in keys[:1] + keys[-3:] if is_index and isinstance(container, list) else keys:
        yield container, key
        if isinstance(container[key], dict | list):
            yield from _places(container[key], is_index or key == "arrays")
