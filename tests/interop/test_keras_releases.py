"""Files from several releases of Keras, against the outputs of those releases. keras_releases/make.py writes them."""

import io
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import timlet
from tests.interop.support import assert_close, unpack_keras
from timlet import TimletError

RELEASES = ["2.13.1", "2.14.0", "2.15.0", "3.3.3", "3.8.0", "3.13.0"]
MODELS = ["chain", "nested", "augmented", "mixed", "sliced"]


def assert_agrees(path, model, **options):
    with np.load(f"{model}.npz") as known:
        found = timlet.import_model(path, **options).predict(known["x"])
        assert_close(found, known["y"], 2e-3 if model == "mixed" else 1e-5)


@pytest.mark.parametrize(
    ("release", "model"),
    [(release, model) for release in RELEASES for model in MODELS + ["pruned"] * release.startswith("2")],
)
def test_each_kind_of_file_gives_that_releases_outputs(release, model):
    unpack_keras(release)
    paths = [f"{model}.keras", *Path().glob(f"{model}*.h5")]
    assert len(paths) >= (4 if release.startswith("2") else 2)
    for path in paths:
        assert_agrees(path, model)


@pytest.mark.parametrize("release", ["2.13.1", "2.14.0"])
@pytest.mark.parametrize("model", ["nested", "pruned"])
def test_a_file_that_was_saved_on_windows(release, model):
    """There each layer's whole path, with backslashes, is the name of one group."""
    unpack_keras(release)
    weights = io.BytesIO()
    with h5py.File(f"{model}.weights.h5") as source, h5py.File(weights, "w") as target:
        names = []
        source.visit(names.append)
        for name in (name for name in names if name.endswith("/vars")):
            source.copy(name, target.create_group(name.removesuffix("/vars").replace("/", "\\")), "vars")
    with zipfile.ZipFile(f"{model}.keras") as source, zipfile.ZipFile("windows.keras", "w") as target:
        target.writestr("model.weights.h5", weights.getvalue())
        for name in ("config.json", "metadata.json"):
            target.writestr(name, source.read(name))
    assert_agrees("windows.keras", model)


def test_the_note_on_pruning(capsys):
    unpack_keras("2.15.0")
    timlet.import_model("pruned.h5")
    assert capsys.readouterr().err.count("pruned weights are plain zeros") == 1


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_layer_that_two_models_share_has_its_weights_once(release, suffix):
    unpack_keras(release)
    network = timlet.import_model(f"nested.{suffix}")
    assert {node.name: node.owner for node in network.nodes if node.layer.weights_of} == {"shared_1": "shared"}


@pytest.mark.parametrize(
    ("weights", "description"),
    [("weights.h5", "model.json"), ("net_weights.hdf5", "net-architecture.JSON"), ("net.h5", "net.json")],
)
def test_weights_find_their_description(capsys, weights, description):
    unpack_keras("2.15.0")
    Path("chain_weights.h5").rename(weights)
    Path(description).write_text(Path("chain.json").read_text(), encoding="utf-8-sig")
    Path("config.json").write_text('{"epochs": 3}')
    assert_agrees(weights, "chain")
    assert f"those of {description}" in capsys.readouterr().err


def test_a_description_is_never_guessed():
    unpack_keras("3.8.0")
    Path("chain.weights.h5").rename("model.weights.h5")
    with pytest.raises(TimletError, match=r"no \.json of the same name.*recipe="):
        timlet.import_model("model.weights.h5")
    assert_agrees("model.weights.h5", "chain", recipe="chain.json")
    with pytest.raises(TimletError, match=r"don't match|must be|no matrix|don't fit"):
        timlet.import_model("model.weights.h5", recipe="nested.json")
    with pytest.raises(TimletError, match="import the file of its weights"):
        timlet.import_model("chain.json")
    Path("chain.json").rename("config.json")
    Path("mixed.json").rename("architecture.json")
    with pytest.raises(TimletError, match=r"each of architecture\.json, config\.json"):
        timlet.import_model("model.weights.h5")
    Path("model.json").write_text('{"class_name": ')
    with pytest.raises(TimletError, match=r"model\.json: .*not JSON"):
        timlet.import_model("model.weights.h5")


def test_weights_of_another_build_go_by_order():
    unpack_keras("2.13.1")
    model = json.loads(Path("chain.json").read_text())
    for number, layer in enumerate(model["config"]["layers"]):
        layer["config"]["name"] = f"dense_{number}"
    Path("chain.json").write_text(json.dumps(model))
    assert_agrees("chain_weights.h5", "chain")
    model["config"]["layers"].pop()
    Path("chain.json").write_text(json.dumps(model))
    with pytest.raises(TimletError, match="weights for 7 layers, but the model has 6"):
        timlet.import_model("chain_weights.h5")
