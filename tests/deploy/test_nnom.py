"""`recorded/` has int8 networks of our own, their headers, and what NNoM made of them.

Its tag v0.4.3 and its master gave the same bytes, with CMSIS-NN on an emulated Cortex-M4 and without it.
`static_buffers` is what its allocator needed on that processor, and `predicted` what `nnom_predict` gave.
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.deploy.networks import SHAPES, binary_network, in_int8
from tests.support import small_network
from timlet import deploy
from timlet import layers as L
from timlet.cli import main
from timlet.deploy.nnom import export_nnom
from timlet.deploy.nnom.weighted import interleaved

RECORDED = Path(__file__).parent / "recorded"
NAMES = [*SHAPES, "square", "yes_or_no"]


def exported(layers, shape, **options):
    x = np.random.default_rng(0).normal(size=(4, *shape))
    return export_nnom(in_int8(timlet.Network(layers, shape, **options), x), "weights.h")


def array_in(text, name):
    return json.loads("[" + re.search(rf"{name}\[\d+\] = {{(.*?)}}", text, re.DOTALL)[1] + "]")


@pytest.mark.parametrize("name", NAMES)
def test_every_layer_gives_nnoms_bytes(name):
    recorded = dict(np.load(RECORDED / f"{name}.npz"))
    maps = timlet.load(RECORDED / name).feature_maps(recorded.pop("x"))
    del recorded["header"], recorded["arena"], recorded["static_buffers"], recorded["predicted"]
    assert set(recorded) == {layer for layer, values in maps.items() if values.dtype == np.int8}
    for layer, values in recorded.items():
        np.testing.assert_array_equal(maps[layer], values, layer)


@pytest.mark.parametrize("name", NAMES)
def test_the_header_is_the_one_that_nnom_ran(name):
    """After a change to the C, build it against NNoM again, and record the result."""
    recorded, result = np.load(RECORDED / f"{name}.npz"), export_nnom(RECORDED / name, "out")
    assert Path("out/weights.h").read_text().splitlines()[1:] == recorded["header"].item().decode().splitlines()[1:]
    assert result.arena_bytes == recorded["arena"]
    assert [result.static_buffer_bytes, result.cmsis_static_buffer_bytes] == recorded["static_buffers"].tolist()


@pytest.mark.parametrize("name", ["lenet", "resnet", "square", "yes_or_no"])
def test_nnom_predict_gives_the_networks_class_and_its_probability(name):
    recorded = np.load(RECORDED / f"{name}.npz")
    (labels, steps), expected = recorded["predicted"].T, timlet.load(RECORDED / name).predict(recorded["x"])
    np.testing.assert_array_equal(labels, expected[:, 0] > 0.5 if name == "yes_or_no" else expected.argmax(1))
    np.testing.assert_allclose(steps, 127 * expected.max(1), atol=1)
    assert name != "yes_or_no" or set(labels) == {0, 1}


def test_what_overflows_the_counters_of_cmsis_nn_goes_another_way():
    exported([L.Conv2D(2, 3), L.ReLU()], (40_000, 1))
    text = Path("weights.h").read_text()
    assert "->run = timlet_conv2d_run" in text
    assert array_in(text, "relu1_table") == [0] * 128 + list(range(128))


def test_the_test_vector_is_seeded_and_has_the_networks_output(quantised, capsys):
    network = quantised("resnet")[0]
    assert main(["export", str(network.save("int8")), "--to", "nnom", "--out", "weights.h", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["details"]["flash_bytes"] > sum(
        a.size for a in network.parameters.values()
    )
    text = Path("weights.h").read_text()
    steps = np.reshape(array_in(text, "timlet_test_input"), (1, *network.input_shape))
    maps = network.feature_maps(steps * 2.0 ** -network.nodes[0].layer.dec * 2 + 0.5)
    assert len(np.unique(steps)) > 50
    assert array_in(text, "timlet_test_output") == maps["dense1"].ravel().tolist()


def test_dense_weights_are_interleaved():
    square = [0, 5, 2, 7, 10, 15, 12, 17, 1, 6, 3, 8, 11, 16, 13, 18]
    assert interleaved(np.arange(25).reshape(5, 5)).tolist() == [*square, 4, 9, 14, 19, *range(20, 25)]


def test_the_arena_is_the_sum_of_nnoms_blocks():
    def conv(filters):
        return L.Conv2D(filters, 3)

    layers = [conv(16), conv(32), L.MaxPool(2), conv(64), conv(64), L.MaxPool(2), L.Dense(64), L.Dense(10)]
    result = exported(layers, (28, 28, 1))
    assert (result.arena_bytes, result.ram_bytes) == (33_856, result.static_buffer_bytes + 784 + 10)


def test_names_stay_text():
    names = ['a"; exit(1); /*', "int", "Zoë */ ??/\n", "a___exit_1_"]
    exported([L.Dense(4, name=name) for name in names], (4,), classes=names)
    text = Path("weights.h").read_text()
    code = re.sub(r'"[^"\n]*"', "", text)
    assert text.isascii()
    assert "exit(" not in code
    assert "??" not in text
    assert len(set(re.findall(r"int8_t (layer\w+)_weights_data", code))) == len(names)


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (L.Branches([], [], join=L.Concat(name="odd")), (3, 4, 2, 2), "NNoM has no such layer"),
        (L.MaxPool(2, 1, 1, name="odd"), (3, 4, 2), "not to 4x5"),
        (L.Conv2D(1, 128, name="odd"), (200, 1), "of at most 127"),
        (L.Dense(1, name="odd"), (300, 300), "at most 65,535 values"),
    ],
)
def test_what_nnom_cannot_run_is_refused_by_name(layer, shape, message):
    with pytest.raises(timlet.TimletError, match=f"the layer odd .*{message}"):
        exported([layer], shape)
    assert not Path("weights.h").exists()


def test_other_networks_are_refused():
    with pytest.raises(timlet.TimletError, match=r"timlet\.quantize\(\) makes one"):
        export_nnom(small_network(), "out")
    with pytest.raises(timlet.TimletError, match=r"conv1 \(packed_conv2d\): NNoM has no binary layers"):
        export_nnom(deploy.pack(binary_network(np.random.default_rng(0))[0]), "out")
