"""The mistakes that people make in a layer of their own, and the way from its file to a command."""

import re
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import DIGITS_RECIPE, code_blocks, python, start_python
from timlet import Kept, Parameter, Spec, TimletError

DOUBLE = """
import timlet

class Double(timlet.Layer, type="double"):
    def declare(self, x):
        return timlet.Spec(x)

    def forward(self, f):
        f.y[...] = 2 * f.x

    def backward(self, f):
        f.dx[...] = 2 * f.dy
"""


def test_a_built_in_type_cant_be_taken_over():
    with pytest.raises(TimletError, match="timlet has a type 'gelu' of its own, so give Mine another"):

        class Mine(timlet.Layer, type="gelu"):
            pass

    assert type(timlet.Layer.from_table("gelu")) is timlet.layers.GELU


def test_a_class_may_be_defined_anew():
    for _ in range(2):

        class Again(timlet.Layer, type="again"):
            pass

    assert type(timlet.Layer.from_table("again")) is Again


def test_state_on_self_is_refused_with_the_way_to_keep_it():
    class Cached(timlet.Layer):
        def __init__(self):
            self.cache = None

    with pytest.raises(AttributeError, match=r"can't set Cached\.cache: .* declare the arrays that it keeps"):
        Cached()


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Parameter((4,), [1, 2]), r"init must be .* fits the shape \(4,\), not \[1, 2\]"),
        (lambda: Parameter((4,), "he_normal"), "init must be a number, Uniform"),
        (lambda: Spec((4,), {"gain": np.ones(4, np.float32)}), "parameters must have the form"),
        (lambda: Spec((4,), [Parameter((4,))]), "parameters must have the form"),
        (lambda: Spec((4,), statistics={"mean": Kept((4,))}), "statistics must have the form"),
    ],
)
def test_a_wrong_declaration_says_what_is_wanted(declare, message):
    with pytest.raises(TimletError, match=message):
        declare()


def trainer_with(layer):
    layers = [timlet.layers.Dense(2), layer, timlet.layers.SoftmaxCost()]
    return timlet.Trainer(timlet.Network(layers, [2]), timlet.SGD(0.0))


class Gain(timlet.Layer, type="gain"):
    def declare(self, x):
        return Spec(x, statistics={"gain": Parameter(x, 3)})

    def forward(self, f):
        f.y += f.gain * f.x

    def backward(self, f):
        f.dx += f.gain * f.dy


def test_a_statistic_that_is_not_written_stays_and_forward_may_add_to_its_output():
    trainer = trainer_with(Gain())
    assert len({trainer.step([[1, 2]], [0]) for _ in range(3)}) == 1
    assert trainer.network.parameters["gain1/gain"].tolist() == [3, 3]


@pytest.mark.parametrize("name", ["x", "y", "dy", "gain"])
def test_a_pass_cant_change_what_others_read(name):
    class InPlace(Gain, type="in_place"):
        def backward(self, f):
            getattr(f, name)[...] *= 2

    with pytest.raises(ValueError, match="read-only"):
        trainer_with(InPlace()).step([[1, 2]], [0])


def test_the_commands_need_the_class_only_to_run_it():
    def refusal(*words):
        process = start_python("-m", "timlet", *words)
        _, err = process.communicate()
        assert process.returncode == 2
        return err

    Path("code").mkdir()
    for name in ("mine", "types"):
        Path(f"code/{name}.py").write_text(DOUBLE)
    Path("recipe.toml").write_text(DIGITS_RECIPE.read_text().replace('type = "relu"', 'type = "double"'))
    python("-m", "timlet", "train", "recipe.toml", "--epochs", 1, "--out", "run", "--import", "code/mine.py")
    assert "double1" in python("-m", "timlet", "inspect", "run")[0]
    assert re.search("unknown type 'double'; .{,150}--import MODULE", refusal("eval", "run", "--data", "digits"))
    assert "rename the file" in refusal("eval", "run", "--data", "digits", "--import", "code/types.py")


def test_the_block_in_the_docs(capsys):
    (script,) = code_blocks("docs/reference/layers.md", "python")
    exec(script, {})
    assert re.search(r"concat1 +concat +28x28x16 .*add2 +add +14x14x32 ", capsys.readouterr().out, re.DOTALL)
