"""The two files as firmware uses them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import timlet
from tests.deploy.c.firmware import M4, STRICT, assert_same_bytes, build_and_run, call, run
from tests.deploy.networks import float_network, in_int8, unsettle
from timlet import layers as L

CLASSES = ['a "b" */', "c\\", "??/", "größe", "%s"]
TWO_MODELS = r"""
#include <stdio.h>
#include "model.h"
#include "scale.h"

int main(void)
{
    for (int i = 0; i < MODEL_INPUT_SIZE; i++) model_input()[i] = (int8_t)(7 * i - 20);
    printf("%d\n", scale_self_test());
    const int8_t *y = model_invoke();
    for (int i = 0; i < MODEL_OUTPUT_SIZE; i++) {
        printf("%.9g %s\n", (y[i] - MODEL_OUTPUT_ZERO_POINT) * MODEL_OUTPUT_SCALE, model_classes[i]);
    }
    return 0;
}
"""


@pytest.fixture(scope="module")
def resnet():
    network, x = float_network("resnet", samples=8)
    return in_int8(network, x, scheme="tflite"), x[:2]


def test_two_models_with_any_class_names_link_into_one_program(resnet, command, tmp_path):
    layers, random = [L.Dense(5, name="*/ odd"), L.SoftmaxCost()], np.random.default_rng(0)
    small = in_int8(
        timlet.Network(layers, (6,), scaling="none", classes=CLASSES), random.normal(size=(9, 6)), scheme="tflite"
    )
    Path("main.c").write_text(TWO_MODELS)
    command(["export", small.save("small"), "--to", "c", "--out", "."])
    command(["export", resnet[0].save("resnet"), "--to", "C", "--out", ".", "--name", "scale"])
    passed, *lines = build_and_run(tmp_path, "host", "main.c", models=("model", "scale")).splitlines()
    outputs, names = zip(*(line.split(" ", 1) for line in lines), strict=True)
    x = small.nodes[0].layer.format.real(7 * np.arange(6) - 20)
    np.testing.assert_array_equal(np.array(outputs, np.float32), small.predict(x[None])[0])
    assert (passed, list(names)) == ("1", CLASSES)


def test_several_inputs_and_heads(tmp_path):
    layers = [L.Conv2D(4, 3, inputs=["imu"]), L.GlobalAvgPool(name="motion"), L.Concat(inputs=["motion", "profile"])]
    layers += [L.Dense(6), L.ReLU(name="trunk"), L.Dense(4), L.SoftmaxCost(name="activity")]
    layers += [L.Dense(2, inputs=["trunk"]), L.MeanSquaredError(name="speed")]
    random, shapes = np.random.default_rng(0), {"imu": (9, 3), "profile": (2,)}
    x = {name: random.normal(3, 2, (8, *shape)).astype(np.float32) for name, shape in shapes.items()}
    network = unsettle(timlet.Network(layers, inputs=shapes), random)
    labels = {"activity": np.arange(8) % 4, "speed": random.normal(50, 9, (8, 2))}
    timlet.Trainer(network, timlet.Adam()).fit(x, labels, epochs=1, progress=False)
    assert_same_bytes(in_int8(network, x, scheme="tflite"), x, tmp_path, ["host"])
    header = Path("model.h").read_text()
    assert all(f"model_{port}(void)" in header for port in ("input_imu", "input_profile", "output_speed"))


@pytest.mark.parametrize(
    "compiler",
    [["g++", "-std=c++11"], [*M4, "-xc++", "-O0"], ["arm-none-eabi-gcc", "-mcpu=cortex-m0", "-std=c99", "-Os"]],
    ids=["C++", "C++ on a Cortex-M4", "Cortex-M0"],
)
def test_other_compilers_give_no_warning(compiler, resnet, tmp_path):
    timlet.export(resnet[0], tmp_path, to="c")
    call([*compiler, *STRICT, "-c", "model.c"], tmp_path)


def test_a_damaged_weight_fails_the_self_test_and_compare_finds_its_layer(resnet, command, tmp_path):
    network, x = resnet
    np.save("x.npy", x)
    command(["dump", network.save("int8"), "--data", "x.npy", "--out", "dump"])
    command("export int8 --to c --out .")
    run(tmp_path, x, "host")
    assert "agrees exactly" in command("compare dump trace").out
    source = Path("model.c")
    source.write_text(
        re.sub(r"(conv3_weight_pairs\[\d+\] ALIGNED = \{\s*)-?\d+, -?\d+", r"\g<1>32639, -32639", source.read_text())
    )
    assert run(tmp_path, x, "host").figures["self_test"] == 0
    assert "first departs at conv3" in command("compare dump trace", status=1).out


def test_refusals_leave_the_folder_alone(resnet, command):
    resnet[0].save("int8")
    in_int8(*float_network("lenet", samples=4)).save("nnom")
    Path("src").mkdir()
    Path("src/model.c").write_text("mine")
    assert "is not C that timlet exported" in command("export int8 --to c --out src", status=2).err
    assert "use a letter" in command("export int8 --to c --out src --name ../x", status=2).err
    assert "--scheme tflite" in command("export nnom --to c --out src --name other", status=2).err
    assert "only for C" in command("export int8 --out src/a.tflite --name other", status=2).err
    assert {path.name: path.read_text() for path in Path("src").iterdir()} == {"model.c": "mine"}


def test_the_header_says_how_a_row_is_given_and_what_the_answers_are(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"hz": 2.4e9 + random.normal(0, 40, 99).round(1), "kind": ["fan */", "pump", "pump"] * 33})
    table.assign(label=np.where(table.hz > 2.4e9, "high", "low")).to_csv("rows.csv", index=False)
    network = timlet.Network([L.Dense(1), L.SigmoidCost()], (3,))
    timlet.Trainer(network, timlet.Adam(0.1)).fit(timlet.datasets.load("rows.csv"), epochs=20, progress=False)
    timlet.export(network, tmp_path, to="c")
    header = Path("model.h").read_text()
    offset, fill = re.search(r'\[0\] "hz" less (\d+),.*; (\S+) where it is missing', header).groups()
    assert '[2] 1 if "kind" is "pump", and else 0' in header
    Path("main.c").write_text(
        f"""#include <stdio.h>
        #include "model.h"
        int main(void) {{
            float rows[3][3] = {{{{2400000050. - {offset}, 0, 1}}, {{2399999950. - {offset}, 0, 1}}, {{{fill}, 0, 1}}}};
            float y;
            for (int i = 0; i < 3; i++) {{
                model_predict(rows[i], &y);
                printf("%.9g %s\\n", y, y > MODEL_THRESHOLD ? MODEL_YES : MODEL_NO);
            }}
        }}"""
    )
    outputs, answers = zip(*map(str.split, build_and_run(tmp_path, "host", "main.c").splitlines()), strict=True)
    Path("new.csv").write_text("hz,kind\n2400000050,pump\n2399999950,pump\n,pump\n")
    (expected,) = timlet.predict(network, "new.csv")
    np.testing.assert_allclose(np.array(outputs, np.float32), expected.outputs.ravel(), rtol=1e-5)
    assert answers[:2] == ("high", "low")


@pytest.mark.parametrize("form", ["c", "tflite"])
def test_nnoms_integers_and_simulated_ones_are_refused(form):
    network, x = timlet.Network([L.Dense(2)], (3,)), np.eye(3, dtype=np.float32)
    with pytest.raises(timlet.TimletError, match="this network is in NNoM's scheme"):
        timlet.export(timlet.deploy.freeze(timlet.deploy.simulate(network, x, scheme="nnom").network), "out", to=form)
    with pytest.raises(timlet.TimletError, match="this network only simulates int8"):
        timlet.export(timlet.deploy.simulate(network, x).network, "out", to=form)
