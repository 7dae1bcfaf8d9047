"""What needs only weights takes no memory for a trace, and `predict` none for its outputs."""

import contextlib
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import timlet
from timlet import layers as L
from timlet.cli import main
from timlet.tools import predicting

RANDOM = np.random.default_rng(0)


def peak_of(line):
    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
        tracemalloc.start()
        try:
            assert main(line.split()) == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    "line",
    [
        "predict RUN few.npz",
        "predict RUN few.npz --best",
        "eval RUN --data few.npz",
        "export RUN --out net.npz",
        "export RUN --to checkpoint --out net --best",
        "quantize RUN --data few.npz --out int8",
        "dump RUN --data few.npz --out dump",
        "train recipe.toml --start-from RUN --data few.npz --epochs 1 --quiet --out tuned-RUN",
    ],
)
def test_a_large_trace_costs_no_memory(line):
    x, y = RANDOM.normal(size=(8, 4)), np.arange(8) % 3
    np.savez("few.npz", x=x + 1, y=y)  # fine-tuning can't validate on samples that were trained on
    Path("recipe.toml").write_text('[[layer]]\ntype = "dense"\nunits = 3\n[[layer]]\ntype = "softmax_cost"\n')
    network = timlet.Network([L.Dense(3), L.SoftmaxCost()], (4,))
    timlet.Trainer(network, timlet.Adam(), 8, "small").fit(x, y, validation=(x, y), epochs=1, progress=False)
    saved, ballast = timlet.io.read("small"), np.zeros((8, 1 << 20), np.float32)
    saved.records["dense1/feature_map"] = timlet.io.Record(ballast, 3, ("samples", "channels"))
    timlet.io.write(saved, Path("large", saved.path.name))
    assert main(line.replace("RUN", "small").split()) == 0  # imports and compiles
    assert peak_of(line.replace("RUN", "large")) < ballast.nbytes / 4


@pytest.mark.parametrize("options", ["", "--json", "--out p.csv"])
def test_predict_streams_its_outputs(monkeypatch, options):
    monkeypatch.setattr(predicting, "_OUTPUTS_IN_PIECE", 1000)
    timlet.Network([L.Dense(100), L.SoftmaxCost()], (2,)).save("net")
    np.save("few.npy", RANDOM.normal(size=(20, 2)))
    np.save("many.npy", RANDOM.normal(size=(1000, 2)))
    few = min(peak_of(f"predict net few.npy {options}") for _ in range(2))
    assert peak_of(f"predict net many.npy {options}") - few < 1000 * 100 * 4 / 2


@pytest.mark.parametrize("cost", [L.SoftmaxCost, L.MeanSquaredError])
def test_pieces_join_to_the_whole_prediction(command, monkeypatch, cost):
    timlet.Network([L.Dense(3), cost()], (2,)).save("net")
    np.save("a.npy", RANDOM.normal(size=(7, 2)))
    np.save("b.npy", RANDOM.normal(size=(2, 2)))
    line = "predict net a.npy b.npy a.npy"
    text = command(line).out
    command(f"{line} --out whole.csv")
    monkeypatch.setattr(predicting, "_OUTPUTS_IN_PIECE", 9)
    assert command(line).out == text
    found = json.loads(command(f"{line} --json --out pieces.csv").out)
    assert Path("pieces.csv").read_text() == Path("whole.csv").read_text()
    assert found["predictions"] == [
        {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in vars(whole).items()}
        for whole in timlet.predict("net", "a.npy", "b.npy", "a.npy")
    ]


def test_inspecting_a_recipe_draws_no_weights(command):
    recipe = '[network]\ninput_shape = [10_000]\n{}\n[[layer]]\ntype = "dense"\nunits = 10_000\n'
    Path("wide.toml").write_text(recipe.format(""))
    assert json.loads(command("inspect wide.toml --json").out)["parameters"] == 100_010_000
    assert peak_of("inspect wide.toml --json") < 10_000_000
    Path("wide.toml").write_text(recipe.format('classes = ["a", "b"]'))
    assert "classes has 2 names" in command("inspect wide.toml", status=2).err
