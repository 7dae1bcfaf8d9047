import json
import re
import sys
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest

import timlet
from tests.deploy.networks import float_network
from tests.interop.support import assert_close, node, runtime_outputs, types_of, write_model
from tests.support import assert_same_files, small_network, small_trainer
from timlet import TimletError, deploy
from timlet import layers as L
from timlet.cli import main


@pytest.fixture
def run(command):
    def run(line, status=0):
        printed = command(line, status)
        return printed.err if status else printed.out

    write_model([node("MatMul", "x,w", "y")], ["N", 2], w=np.eye(2))
    return run


def test_import_records_what_the_file_does_not(run):
    assert "input:  2, unscaled" in run("import model.onnx --out plain")
    assert timlet.load("plain").predict([[3, 5]]).tolist() == [[3, 5]]
    out = run("import model.onnx --out net --mean 1,3 --scale 1/2 --classes cat,dog --cost softmax-cost")
    assert "input:  2, scaled as (x - [1, 3]) / 2" in out
    network = timlet.load("net")
    assert (network.predict([[3, 5]]).tolist(), network.classes) == ([[0.5, 0.5]], ["cat", "dog"])
    Path("names.txt").write_bytes("\ufeffsea lion, grey\r\n\r\nZoë \r\n".encode())
    result = json.loads(run("import model.onnx --out net --std 255 --classes names.txt --json"))
    assert (result["classes"], result["scaling"]) == (["sea lion, grey", "Zoë"], {"mean": 0, "std": 255})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scale 0", "scale must be finite and above 0"),
        ("--scale 2 --std 2", "not both"),
        ("--mean 1,2,3", "mean has 3 values"),
        ("--classes a,b,c", "classes has 3 names"),
        ("--classes missing.txt", "missing.txt: No such file"),
        ("--cost softmax", "did you mean 'softmax_cost'"),
        ("--recipe any.toml", "takes no recipe"),
    ],
)
def test_bad_options_write_nothing(run, options, message):
    assert message in run(f"import model.onnx --out net {options}", status=2)
    assert not Path("net").exists()


def test_an_auto_encoder_reconstructs_in_the_inputs_units(run):
    run("import model.onnx --out net --mean 10 --std 4 --cost reconstruction")
    assert timlet.load("net").evaluate([[2, 30]], None).cost == 0


def test_a_model_that_may_be_an_auto_encoder_says_how_to_make_it_one(run):
    np.save("x.npy", np.ones((4, 2)))
    run("import model.onnx --out net --cost mean_squared_error")
    option = re.search(r"--cost \w+", run("eval net --data x.npy", status=2))[0]
    run(f"import model.onnx --out net {option}")
    assert timlet.evaluate("net", "x.npy")[1].mean_squared_error == 0


@pytest.mark.parametrize("network", ["", '[network]\nScaling = "Standardize"\n'])
def test_our_safetensors_keep_what_training_learned_under_its_recipe(run, network):
    Path("table.csv").write_text("size,kind\n" + "".join(f"{100 + n},{'ab'[n % 2]}\n" for n in range(20)))
    Path("r.toml").write_text(network + '[[layer]]\ntype = "dense"\nunits = 2\n[[layer]]\ntype = "softmax_cost"\n')
    run("train r.toml --data table.csv --label kind --epochs 1 --out run")
    run("export run --out net.safetensors")
    run("import net.safetensors --recipe r.toml --out back")
    trained, back, table = timlet.load("run"), timlet.load("back"), timlet.datasets.load_samples("table.csv")
    assert back.classes == ["a", "b"]
    np.testing.assert_array_equal(back.predict(table), trained.predict(table))


def test_a_format_that_does_not_serve_names_one_that_does(run):
    small_network().save("net")
    run("export net --out net.npz")
    assert "export it as safetensors" in run("import net.npz --out back", status=2)
    run("quantize net --data digits --out int8")
    assert "quantised; export its float source" in run("export int8 --out net.onnx", status=2)


def test_export_and_back(run, digits):
    small_trainer("run").fit(digits, epochs=1)
    assert "ONNX Runtime's outputs differ" in run("export run --out out/net.onnx")
    run("import out/net.onnx --out back")
    assert_close(timlet.load("back").predict(digits.test.x), timlet.load("run").predict(digits.test.x))
    assert "holds samples" in run("export run --to hdf5 --level 3 --out all.h5")
    run("import all.h5 --out copy")
    assert_same_files("copy", timlet.io.read("run").path)
    assert (
        json.loads(run("export run --to checkpoint --out shared --json"))["level"]
        == timlet.io.read("shared").level
        == 2
    )


def test_import_says_how_to_fine_tune(run, capsys):
    main(["import", "model.onnx", "--out", "net"])
    option = re.search(r"--cost \w+", capsys.readouterr().err)[0]
    main(f"import model.onnx --out net {option}".split())
    command = re.search(r"timlet (train .*)", capsys.readouterr().err)[1]
    np.savez("data.npz", x=np.tile(np.eye(2), (10, 1)), y=np.arange(20) % 2)
    run(command.replace("DATA", "data.npz"))
    assert 0 < np.abs(timlet.load("RUN").parameters["dense1/weights"] - np.eye(2)).max() < 0.1


@pytest.mark.parametrize(("label", "units", "cost"), [("kind", 3, "softmax_cost"), ("grams", 1, "mean_squared_error")])
def test_a_network_for_a_table_keeps_its_columns_and_its_cost(run, label, units, cost):
    rows = [f"{'abc'[n % 3]},{4000 + 50 * n},{n % 7 or ''}" for n in range(30)]
    Path("table.csv").write_text("\n".join(["kind,grams,age", *rows]))
    Path("recipe.toml").write_text(f'[network]\n[[layer]]\ntype = "dense"\nunits = {units}\n[[layer]]\ntype = "{cost}"')
    run(f"train recipe.toml --data table.csv --label {label} --epochs 1 --out run")
    run("export run --out net.onnx")
    run("import net.onnx --out back")
    network, back, table = timlet.load("run"), timlet.load("back"), timlet.datasets.load_samples("table.csv")
    assert types_of(back) == types_of(network)
    labels = [row.split(",")[0] if label == "kind" else 4000.0 for row in rows]
    assert back.evaluate(table, labels).cost == pytest.approx(network.evaluate(table, labels).cost)
    assert_close(back.predict(table), network.predict(table))

    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load("net.onnx").metadata_props}
    x = []  # the first row, by the rule in the docs
    for column, cell in zip(metadata["encoding"]["columns"], rows[0].split(","), strict=True):
        if "role" not in column:
            x += [cell == name for name in column.get("categories", ())] or [float(cell or column["fill"])]
    assert_close(runtime_outputs("net.onnx", np.float32([x])), network.predict(table)[:1])


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "timlet.interop.onnx.reading", raising=False)
    assert "pip install 'timlet[onnx]'" in run("import model.onnx --out net", status=2)


def test_caffes_batch_norm_and_scale_are_one_layer(run):
    with h5py.File("caffe.h5", "w") as file:
        file.update({"data/bn1/0": [2.0, 4.0], "data/bn1/1": [8.0, 32.0], "data/bn1/2": [2.0]})
        file.update({"data/scale1/0": [3.0, 5.0], "data/scale1/1": [1.0, 0.0]})
    assert "give the layers with --recipe" in run("import caffe.h5 --out net", status=2)
    Path("recipe.toml").write_text('[network]\ninput_shape = [2]\n[[layer]]\ntype = "batch_norm"\n')
    run("import caffe.h5 --recipe recipe.toml --out net")
    assert_close(timlet.load("net").predict([[3, 10]]), np.array([[4, 10]]))


def test_a_new_head_keeps_the_body_and_leaves_the_original(digits):
    network, x = small_network(scaling=timlet.Scaling(5, 6), seed=1), digits.test.x
    network.parameters["conv1/weights"][...] *= 2
    network.parameters["dense1/bias"][...] = 7
    tuned = timlet.with_head(network, [L.Dense(10), L.SoftmaxCost()], classes=[*"abcdefghij"])
    assert (types_of(tuned), tuned.classes[0]) == (types_of(network), "a")
    np.testing.assert_array_equal(tuned.feature_maps(x)["flatten1"], network.feature_maps(x)["flatten1"])
    assert not tuned.parameters["dense1/bias"].any()
    assert types_of(timlet.with_head(network, [L.GlobalAvgPool()], after="relu1")) == [
        "conv2d",
        "relu",
        "global_avg_pool",
    ]
    with pytest.raises(TimletError, match="did you mean 'relu1'"):
        timlet.with_head(network, [], after="relu")


def test_a_new_head_forgets_the_old_labels():
    network, x = timlet.Network([L.Dense(3), L.SoftmaxCost()], [2]), np.random.default_rng(0).random((30, 2))
    timlet.Trainer(network, timlet.Adam()).fit(x, [5, 7, 9] * 10, epochs=1)
    tuned = timlet.with_head(network, [L.Dense(3), L.SoftmaxCost()], classes=[*"abc"])
    timlet.Trainer(tuned, timlet.Adam()).fit(x, [0, 1, 2] * 10, epochs=1)
    assert tuned.evaluate(x, [0, 1, 2] * 10).cost == tuned.evaluate(x, [*"abc"] * 10).cost


def test_quantised_networks_get_advice_that_works(capsys):
    simulated = deploy.simulate(*float_network("lenet")).network
    with pytest.raises(timlet.TimletError, match="export its float source to ONNX"):
        timlet.export(simulated, "model.onnx")
    timlet.export(deploy.freeze(simulated), "int8.safetensors")
    assert main(["import", "int8.safetensors", "--out", "int8"]) == 0
    assert "runs but doesn't train" in capsys.readouterr().err
