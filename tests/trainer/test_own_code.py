"""A resume notices changes to a user's own code, and code that would never run is refused."""

import functools
import json
import sys
import types

import pytest

import timlet
from timlet import layers as L
from timlet.support.own_code import code_digest, find_function
from timlet.trainer.resume_rules import code_differences

LAYER = """
import numpy as np
import timlet

SLOPE = 0.1

def leak(x):
    return np.where(x > 0, 1, SLOPE)

class Leaky(timlet.Layer, type="leaky_of_a_test"):
    floor = 0

    def declare(self, x):
        return timlet.Spec(output=x)

    def forward(self, f):
        f.y[...] = f.x * leak(f.x) + self.floor

    def backward(self, f):
        f.dx[...] = f.dy * leak(f.x)
"""


def defined(source, name="Leaky"):
    exec(source, names := {"__name__": "script"})
    return names[name]


@pytest.mark.parametrize(
    ("old", "new"), [("0.1", "0.2"), ("x > 0", "x >= 0"), ("f.dy *", "f.dy /"), ("floor = 0", "floor = 1")]
)
def test_a_change_to_a_method_or_to_what_it_names_changes_the_digest(old, new):
    assert code_digest(defined(LAYER.replace(old, new))) != code_digest(defined(LAYER))


def test_comments_docstrings_layout_and_where_imports_stand_do_not():
    edited = LAYER.replace("def leak(x):", '\n\ndef leak(x):\n    """Slopes."""\n    # of each value')
    edited = edited.replace("f.dy * leak(f.x)", "(\n  f.dy\n  * leak(f.x)\n)")
    edited = edited.replace("import numpy as np", "np = __import__('numpy')")
    assert code_digest(defined(edited)) == code_digest(defined(LAYER))


def test_a_function_counts_with_its_constants_but_not_with_what_it_changes():
    def make(factor):
        calls, seen = 0, []

        def schedule(epoch, power=1):
            nonlocal calls
            calls += 1
            seen.append(epoch)
            return factor**power

        return schedule

    used = make(0.5)
    used(1)
    assert code_digest(used) == code_digest(make(0.5)) != code_digest(make(0.9))
    assert code_digest(functools.partial(used, power=2)) != code_digest(functools.partial(used, power=3))


def test_a_resume_says_that_the_code_has_changed_once_and_records_it(tmp_path, caplog):
    def fit(source, epochs):
        caplog.clear()
        network = timlet.Network([L.Dense(8), defined(source)(), L.Dense(10), L.SoftmaxCost()], (64,))
        timlet.Trainer(network, timlet.Adam(), 500, tmp_path).fit("digits", epochs=epochs, progress=False)
        return caplog.text

    edited = LAYER.replace("0.1", "0.3")
    fit(LAYER, 1)
    assert "The resume is exact" in fit(LAYER, 2)
    assert "Since then, the code of the layer leaky_of_a_test has changed" in fit(edited, 2)
    said = fit(edited, 3)
    assert "the code of the layer leaky_of_a_test has changed" in said
    assert "exact" not in said
    assert "The resume is exact" in fit(edited, 4)
    assert len(timlet.io.read(tmp_path).manifest["state"]["changes"]) == 1


def test_digests_of_another_python_prove_nothing():
    assert "may have changed" in code_differences({"layer a": "3.0:ab"}, {"layer a": "3.1:cd"})[0]


def test_only_a_users_own_functions_are_found_by_name(monkeypatch, tmp_path):
    module = types.ModuleType("mine")
    vars(module).update(__file__=str(tmp_path / "mine.py"), dumps=json.dumps)
    exec("def halving_of_a_test(epoch): return 0.5", vars(module))
    monkeypatch.setitem(sys.modules, "mine", module)
    assert find_function("halving_of_a_test") is module.halving_of_a_test
    with pytest.raises(timlet.TimletError, match="dumps is not known"):
        find_function("dumps")


def test_a_method_that_would_never_be_called_is_refused_unless_the_class_calls_it():
    with pytest.raises(timlet.TimletError, match=r"Logger\.on_epoch_end would never be called"):

        class Logger(timlet.Callback):
            def after_step(self, run): ...
            def on_epoch_end(self, epoch, logs): ...

    class Helped(timlet.Callback):
        def after_epoch(self, run):
            self.on_best(run)

        def on_best(self, run): ...

    assert Helped().overrides("after_epoch")
