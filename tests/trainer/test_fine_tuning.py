from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import timlet
from tests.datasets.support import dense_network, trained, write_recipe
from tests.support import assert_same_end, files_of, native, newest
from timlet import TimletError
from timlet import layers as L
from timlet.cli import main
from timlet.datasets import Dataset
from timlet.trainer import load_parameters


def network_with(classes, *extra, **options):
    body = [L.Conv2D(8, 3), L.BatchNorm(), L.ReLU(), *extra]
    return timlet.Network([*body, L.Dense(classes, name="head"), L.SoftmaxCost()], (8, 8, 1), **options)


@pytest.fixture
def source(digits):
    trainer = timlet.Trainer(network_with(10), timlet.Adam(0.01), 100, "source")
    trainer.fit(digits, epochs=2)
    return trainer.network


@pytest.fixture
def parity(digits):
    """Another task, on samples whose own scaling would be another."""
    return Dataset((digits.test.x + 1, digits.test.y % 2), classes=["even", "odd"])


def test_a_new_head_trains_on_a_frozen_body(source, parity, capsys):
    network, untouched = network_with(2, seed=5), network_with(2, seed=5)
    trainer = timlet.Trainer(network, timlet.Adam(0.01), 32, start_from="source", frozen=["conv*", "batch_norm1"])
    assert capsys.readouterr().err.splitlines()[-3:] == [
        native("Starting from source/step-00000026: loaded 2 layers (conv1, batch_norm1)."),
        "  head starts anew: its weights array is 6x6x8x2 here, but 6x6x8x10 there.",
        "  The input scaling is the source's.",
    ]
    assert np.array_equal(network.parameters["head/weights"], untouched.parameters["head/weights"])
    result = trainer.fit(parity, epochs=8)
    assert (result.step, network.classes, network.scaling) == (96, ["even", "odd"], source.scaling)
    assert result.history[-1].train_accuracy > 0.9
    for name, values in network.parameters.items():
        assert np.array_equal(values, source.parameters[name]) == (not name.startswith("head/"))


def test_it_says_what_was_left_on_either_side(source):
    layers = [L.Conv2D(8, 3), L.Conv2D(8, 1), L.Dense(10, bias=False, name="head")]
    transfer = load_parameters(timlet.Network(layers, (8, 8, 1), scaling=None), source)
    assert (transfer.loaded, transfer.unused, transfer.keeps_scaling) == (["conv1"], ["batch_norm1"], False)
    assert transfer.fresh == {
        "conv2": "the source has no layer of that name with parameters",
        "head": "it has weights here, but weights, bias there",
    }


def test_a_loaded_head_keeps_its_order_of_classes(source, digits):
    backwards = Dataset((digits.train.x, 9 - digits.train.y), classes=list("9876543210"))
    trainer = timlet.Trainer(network_with(10), timlet.Adam(0.0), start_from=source)
    assert trainer.fit(backwards, epochs=1).history[0].train_accuracy > 0.9
    assert trainer.network.classes == source.classes


def test_what_would_train_in_vain_is_refused(source):
    network = network_with(2)
    before = network.snapshot()
    with pytest.raises(TimletError, match="head is frozen, so it would stay untrained"):
        timlet.Trainer(network, timlet.SGD(), start_from="source", frozen="h*")
    assert timlet.diff(network.snapshot(), before).equal
    with pytest.raises(TimletError, match=r"none of its layers \(conv1, batch_norm1, head\) fits"):
        load_parameters(timlet.Network([L.Dense(3)], [4]), "source")
    with pytest.raises(TimletError, match="fine-tuning needs a level-2 checkpoint"):
        load_parameters(network, source.save("bare", 1))


def test_python_the_recipe_and_the_command_line_agree(source, parity, capsys):
    np.savez("parity.npz", x_train=parity.train.x, y_train=parity.train.y)
    trainer = timlet.Trainer(network_with(2), timlet.Adam(), epochs=2, run_dir="python", frozen=["conv*"])
    recipe = (trainer.save("plain", 1) / "level1.toml").read_text()
    load_parameters(trainer.network, "source")
    trainer.fit("parity.npz")

    Path("project").mkdir()
    Path("project/r.toml").write_text(recipe.replace("[training]", '[training]\nStart-From = "../source"'))
    Path("r.toml").write_text(recipe.replace('["conv*"]', "[]"))
    for out, words in [("a", "project/r.toml"), ("b", "r.toml --start-from source --last --freeze conv*")]:
        assert main(f"train {words} --data parity.npz --out {out} --epochs 1".split()) == 0
        assert main(f"train {words} --data parity.npz --out {out}".split()) == 0
        assert "The resume is exact" in capsys.readouterr().err
        assert_same_end("python", out)
        assert b"source" not in files_of(newest(out))["level1.toml"]


@pytest.mark.parametrize(("count", "status"), [(3, 0), (12, 2)])
def test_another_class_count_is_told_how_to_get_a_new_head(command, count, status):
    timlet.Network([L.Dense(5), L.Dense(10), L.SoftmaxCost()], [4]).save("net")
    np.savez("data.npz", x=np.arange(96).reshape(24, 4), y=[f"kind {n % count}" for n in range(24)])
    options = "--start-from net --data data.npz --epochs 1"
    assert f"set units = {count} in" in command(f"train net/level1.toml {options}", status).err
    Path("copy.toml").write_text(Path("net/level1.toml").read_text().replace("units = 10", f"units = {count}"))
    assert "dense2 starts anew" in command(f"train copy.toml {options}").err
    assert len(timlet.load("runs/copy").classes) == count


NUMBERS = np.arange(60) % 3
X = np.eye(3)[NUMBERS] + np.random.default_rng(0).normal(0, 0.05, (60, 3))


@pytest.mark.parametrize(("values", "lacking"), [(["a", "b", "c"], 0), ([10, 20, 30], 0), ([1, 2, 3], 2)])
def test_a_loaded_head_keeps_a_class_that_the_new_data_lacks(values, lacking):
    y, rows = np.array(values)[NUMBERS], np.flatnonzero(lacking != NUMBERS)
    source, network = trained(Dataset((X, y)), 3, epochs=20), dense_network([3], 3)
    result = timlet.Trainer(network, timlet.SGD(0.0), start_from=source).fit(X[rows], y[rows], epochs=1)
    assert (network.classes, result.history[0].train_accuracy) == (list(map(str, values)), 1)
    assert network.evaluate(X, y).accuracy == 1


def test_a_loaded_head_says_that_it_gets_other_classes(capsys):
    source, network = trained(Dataset((X, np.array(list("abc"))[NUMBERS])), 3), dense_network([3], 3)
    timlet.Trainer(network, timlet.SGD(), start_from=source).fit(X, np.array(list("bcd"))[NUMBERS], epochs=1)
    assert network.classes == list("bcd")
    assert "trained for other classes (a, b, c)" in capsys.readouterr().err


def test_a_target_scaling_is_kept_only_for_targets_that_it_suits():
    def tuned(y, **options):
        network = dense_network([3], 1, L.MeanSquaredError(), **options)
        timlet.Trainer(network, timlet.Adam(0.05), 16, start_from=source).fit(X, y, epochs=1)
        return network

    source = trained(Dataset((X, 4000 + 800 * X[:, 0])), 1, L.MeanSquaredError())
    theirs = source.settings.target_scaling
    assert tuned(4500 + 400 * X[:, 0]).settings.target_scaling == theirs
    own = tuned(X[:, 1]).settings.target_scaling
    assert (*own.mean, *own.std) == pytest.approx((X[:, 1].mean(), X[:, 1].std()))
    assert tuned(X[:, 1], target_scaling=theirs).settings.target_scaling == theirs


@pytest.mark.parametrize("network", ["", '[network]\nscaling = "none"\n'])
def test_a_table_is_read_as_the_sources_was(command, network):
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": np.resize(list("pqrs"), 60), "kind": NUMBERS})
    table.to_csv("all.csv", index=False)
    table[table.site != "p"][table.columns[::-1]].to_csv("part.csv", index=False)
    write_recipe(3, more=network)
    command("train r.toml --data all.csv --label kind --out source")
    command("train r.toml --data part.csv --start-from source --freeze dense1 --epochs 1 --out tuned")
    ours, theirs = (timlet.load(run).settings.encoding.columns for run in ("tuned", "source"))
    assert ours == theirs
    assert timlet.evaluate("tuned", "all.csv")[1].accuracy == 1

    write_recipe(3, more="[network]\nencoding = {}\n")
    assert "dense1 starts anew" in command("train r.toml --data part.csv --label kind --start-from source").err


def test_a_new_head_remembers_what_the_layers_below_were_trained_on():
    source = trained(timlet.datasets.load((X, NUMBERS)), 3)
    assert source.settings.encoding.held_out.count == 12
    assert timlet.with_head(source, [L.Dense(2), L.SoftmaxCost()]).codec.held_out == source.codec.held_out
