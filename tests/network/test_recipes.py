from pathlib import Path

import pytest

import timlet
from tests.support import DIGITS_RECIPE, assert_same_end, small_trainer

CLEAN = DIGITS_RECIPE.read_text()


def load(text):
    Path("recipe.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return timlet.load("recipe.toml")


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\ufeff" + CLEAN, id="byte-order mark"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(CLEAN.replace("\n", "\r"), id="CR"),
        pytest.param(CLEAN.replace("[network]", "[Network]").replace("filters", "FILTERS"), id="case of keys"),
        pytest.param(CLEAN.replace("conv2d", "Conv2D").replace("max_pool", "MaxPool"), id="types as in Python"),
        pytest.param(CLEAN.replace("input_shape", "input-shape").replace("same", "SAME"), id="hyphen, case of a word"),
        pytest.param(CLEAN.replace("filters = 32", 'filters = "32"').replace("= 3\n", "= 3.0\n"), id="loose numbers"),
        pytest.param(CLEAN.replace('"conv2d"', '"conv2d"\ninputs = ["input"]\nstride = [1, 1]'), id="defaults given"),
    ],
)
def test_a_recipe_as_people_type_it(text):
    assert timlet.diff(load(text).snapshot(), timlet.load(DIGITS_RECIPE).snapshot()).equal


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("filters", "filtres"), r"layer 1 \(conv2d\): unknown key 'filtres'; did you mean 'filters'\?"),
        (CLEAN.replace("units = 10", ""), r"layer 4 \(dense\): the key 'units' is missing"),
        (CLEAN.replace('"relu"', '"rleu"'), r"layer 2 \(rleu\): unknown type 'rleu'; did you mean 'relu'"),
        (CLEAN.replace('type = "relu"', ""), "layer 2: the key 'type' is missing"),
        (CLEAN.replace("units = 10", "units = 10\nUnits = 9"), "'units' is given twice"),
        (CLEAN.replace("[[layer]]", "[[layers]]"), "unknown table 'layers'; did you mean 'layer'"),
        (CLEAN.replace("[8, 8, 1]", "[8, 0, 1]"), r"\[network\]: input_shape must be \[height, width, channels\]"),
        (CLEAN.replace('name = "digits"', "scaling = { men = 1 }"), r"\[network\]: scaling: unknown key 'men'"),
        (CLEAN.replace('name = "digits"', 'classes = ["a"]'), "classes has 1 names, but the network has 10 outputs"),
        (CLEAN.replace("size = 2", "size = 2 2"), r"not valid TOML: .* line 27"),
        (CLEAN.encode("utf-16"), "this is not UTF-8 text"),
        (CLEAN.replace("size = 2", "size =\xa02"), r"line 27, .*'size =\\xa02'"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("", r"\[network\] is missing"),
        ("[network]\ninput_shape = [1]", "there are no layers"),
    ],
    ids=lambda value: value[:40] if len(value) < 100 else "",
)
def test_a_bad_recipe_names_the_place_and_the_cause(text, message):
    with pytest.raises(timlet.TimletError, match=f"^recipe.toml: .*{message}"):
        load(text)


def test_a_checkpoints_level_1_is_a_recipe_for_the_same_run(digits):
    small_trainer("first", seed=7).fit(digits, epochs=2)
    text = Path("first/step-00000026/level1.toml").read_text()
    Path("copy.toml").write_text(text)
    timlet.train("copy.toml", out="second")
    assert_same_end("first", "second")
    assert load(text.replace("filters = 6", "filters = 9")).parameters["dense1/weights"].shape == (144, 10)


def test_only_training_does_without_an_input_shape():
    with pytest.raises(timlet.TimletError, match="input_shape, which only `train` can learn"):
        load('[[layer]]\ntype = "relu"\n')
