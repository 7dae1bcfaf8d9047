"""What an imported model brings to later commands: its frozen layers, and the order of its classes."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import timlet
from tests.interop.support import unpack_keras
from timlet import TimletError
from timlet import layers as L

pytestmark = pytest.mark.filterwarnings("ignore:::keras", "ignore:::torch", "ignore::DeprecationWarning")

X, Y = np.random.default_rng(0).normal(size=(32, 3)), np.arange(32) % 3


def changed_layers(before, after):
    changed = [name for name, values in before.items() if not np.array_equal(values, after[name])]
    return {name.partition("/")[0] for name in changed}


def trained_layers(network, **options):
    before = {name: values.copy() for name, values in network.parameters.items()}
    timlet.Trainer(network, timlet.Adam(), **options).fit(X, Y, epochs=1, progress=False)
    return changed_layers(before, network.parameters)


def imported(path="nested.keras"):
    return timlet.import_model(path, cost="softmax_cost")


@pytest.mark.parametrize("release", ["2.13.1", "3.13.0"])
@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_layers_that_keras_froze_stay_fixed(capsys, release, suffix):
    unpack_keras(release)
    assert trained_layers(imported(f"nested.{suffix}")) == {"f", "c", "shared", "d", "g"}
    assert "Frozen, as in the imported model: a, b, e." in capsys.readouterr().err


def test_a_layer_that_is_left_out_at_the_very_start_is_noted(keras, capsys):
    keras.Sequential([keras.Input((3,)), keras.layers.GaussianNoise(0.1), keras.layers.Dense(3)]).save("noisy.keras")
    imported("noisy.keras")
    assert "GaussianNoise does nothing outside training" in capsys.readouterr().err


def test_the_trainer_can_freeze_others_or_none():
    unpack_keras("3.8.0")
    assert {"a", "b", "e", "g"} <= trained_layers(imported(), frozen=[])
    assert {"a", "g"} & trained_layers(imported(), frozen=["g"]) == {"a"}


def test_a_new_head_and_an_export_keep_them_frozen():
    unpack_keras("3.8.0")
    headed = timlet.with_head(imported(), [L.Dense(3, name="e"), L.SoftmaxCost()], after="d")
    assert trained_layers(headed) == {"f", "c", "shared", "d", "e"}
    timlet.export(imported(), "own.safetensors")
    assert {"a", "g"} & trained_layers(timlet.import_model("own.safetensors")) == {"g"}


def test_commands_freeze_them_only_where_their_weights_are_loaded(command):
    unpack_keras("3.8.0")
    np.savez("data.npz", x=X, y=Y)
    command("import nested.keras --out net --cost softmax_cost")
    start = timlet.load("net").parameters
    command("train net --start-from net --data data.npz --epochs 1 --out tuned")
    command("train net --start-from net --data data.npz --epochs 2 --out tuned")
    command("resume tuned --epochs 3")
    assert {"a", "b", "e", "g"} & changed_layers(start, timlet.load("tuned").parameters) == {"g"}
    command("train net --start-from net --data data.npz --epochs 1 --out thawed --unfreeze")
    assert {"a", "b", "e", "g"} <= changed_layers(start, timlet.load("thawed").parameters)
    command("train net/level1.toml --data data.npz --epochs 1 --out anew")
    assert timlet.io.read("anew").manifest["training"]["frozen"] == []


@pytest.fixture
def folders(keras):
    """A model that is always right about folders in the order of text, and those folders' names."""

    def make(names):
        for place, name in enumerate(sorted(names)):
            Path(f"images/{name}").mkdir(parents=True)
            Image.fromarray(np.eye(12, dtype=np.uint8)[place].reshape(3, 4) * 255).save(f"images/{name}/a.png")
        dense = keras.layers.Dense(len(names), "softmax", kernel_initializer="identity")
        keras.Sequential([keras.Input((3, 4, 1)), keras.layers.Flatten(), dense]).save("model.keras")
        return sorted(names)

    return make


@pytest.mark.parametrize("first", [0, 1])
def test_numbered_folders_need_an_imported_models_classes(folders, first):
    names = folders([str(first + number) for number in range(12)])
    timlet.import_model("model.keras").save("net")
    with pytest.raises(TimletError, match=r"sort folders as text.*classes="):
        timlet.evaluate("net", "images")
    with pytest.raises(TimletError, match="sort folders as text"):
        timlet.Trainer(timlet.load("net"), timlet.Adam()).fit("images", epochs=1)
    assert timlet.evaluate(timlet.import_model("model.keras", classes=names), "images")[1].accuracy == 1
    headed = timlet.with_head(timlet.load("net"), [L.Dense(12), L.SoftmaxCost()])
    timlet.Trainer(headed, timlet.Adam()).fit("images", epochs=1, progress=False)
    assert headed.classes == sorted(names, key=int)


@pytest.mark.parametrize("names", [[*"0123456789"], [f"{number:02}" for number in range(12)]])
def test_folders_that_sort_alike_as_text_need_nothing(folders, names):
    folders(names)
    assert timlet.evaluate(timlet.import_model("model.keras"), "images")[1].accuracy == 1


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0 cat\n1 sea lion\n2 dog\n", "cat|sea lion|dog"),
        ("2: dog\r\n0: cat\r\n1: hen, wild\r\n", "cat|hen, wild|dog"),
        ("1. cat\n2. hen\n3. dog", "cat|hen|dog"),
        ("0,cat\n1,hen\n2,dog", "cat|hen|dog"),
        ("0\t30 km/h\n1\t50 km/h\n2\tstop", "30 km/h|50 km/h|stop"),
        ("30 km/h\n50 km/h\n70 km/h", "30 km/h|50 km/h|70 km/h"),
        ("1 euro\n2 euro\n3 euro", "1 euro|2 euro|3 euro"),
        ("1,5 V\n3,3 V\n4,5 V", "1,5 V|3,3 V|4,5 V"),
        ("0\n10\n2", "0|10|2"),
        ("0: cat\n1: hen\n3: dog", None),
    ],
)
def test_a_class_list_may_number_its_lines(command, text, names):
    unpack_keras("3.8.0")
    Path("labels.txt").write_bytes(text.encode())
    printed = command("import chain.keras --out net --classes labels.txt", 0 if names else 2)
    if names:
        assert timlet.load("net").classes == names.split("|")
    else:
        assert "labels.txt: its lines are numbered, but" in printed.err
