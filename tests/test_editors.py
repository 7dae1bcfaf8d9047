"""What help, a type checker and static completion make of timlet, and the messages for other libraries' keywords."""

import inspect
import pydoc
import re
from pathlib import Path

import jedi
import pytest

import timlet
from tests.support import ROOT, code_blocks, small_network, small_trainer, start_python
from timlet import layers as L
from timlet.settings import Settings

PUBLIC = [getattr(module, name) for module in (timlet, L) for name in module.__all__]


def test_help_is_short_and_says_what_each_setting_takes():
    for kind in PUBLIC:
        if isinstance(kind, type) and issubclass(kind, Settings):
            assert len(str(inspect.signature(kind))) < 300, kind
            assert "msgspec" not in inspect.getdoc(kind)
    opening = pydoc.render_doc(L.Conv2D, renderer=pydoc.plaintext)[:1200]
    assert "Conv2D(filters, kernel, stride=1, padding='valid', dilation=1, *, name=None" in opening
    assert "A convolution over" in opening
    assert "kernel: a whole number of 1 or more, or [rows, columns]" in opening


def test_mypy_accepts_every_python_block_in_the_docs():
    """A page's blocks make one script. The last file shows that timlet's types were seen."""
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        if blocks := code_blocks(page, "python"):
            Path(f"page_{page.parent.name.replace('-', '_')}_{page.stem}.py").write_text("\n".join(blocks))
    Path("wrong.py").write_text("import timlet\ntimlet.datasets.load('digits').test.z\ntimlet.layers.Dense('ten')\n")
    Path("mypy.ini").write_text(
        f"[mypy]\nmypy_path = {ROOT}\ncache_dir = {ROOT / '.mypy_cache' / 'docs'}\nfollow_imports = silent\n"
        "[mypy-sklearn.*,optuna.*,torch.*,keras.*,onnx.*,matplotlib.*,numba.*,IPython.*]\n"  # slow, or without types
        "follow_imports = skip\nfollow_imports_for_stubs = true\nignore_missing_imports = true\n"
    )
    assert len(list(Path().glob("page_*.py"))) >= 10
    out, err = start_python("-m", "mypy", *Path().glob("*.py")).communicate()
    assert re.findall(r"(\S+): error", out) == ["wrong.py:2", "wrong.py:3"], out + err


@pytest.mark.parametrize("module", [timlet, L])
def test_static_completion_offers_every_public_name(module):
    project = jedi.Project(ROOT, smart_sys_path=False, added_sys_path=[str(ROOT)])
    code = f"import {module.__name__}\n{module.__name__}."
    script = jedi.Script(code, project=project, environment=jedi.InterpreterEnvironment())
    assert set(module.__all__) - {found.name for found in script.complete()} == set()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: timlet.Adam(lr=0.1), "Adam takes no lr=; timlet calls it 'learning_rate'"),
        (lambda: timlet.Trainer(small_network(), timlet.SGD(), lr=0.1), "give it to the optimizer"),
        (lambda: L.Dense(3, activation="relu"), "Dense takes no activation=; an activation is a layer of its own"),
        (lambda: L.Dense(out_features=3), "timlet calls it 'units'"),
        (lambda: L.Conv2D(8, kernel_size=3), "timlet calls it 'kernel'"),
        (lambda: L.MaxPool(kernel_size=3), "timlet calls it 'size'"),
        (lambda: L.Dense(3, input_shape=(4,)), "give it to the Network"),
        (lambda: L.Dense(unit=3), "did you mean 'units'?"),
        (lambda: small_trainer().fit("digits", validation_data=1), "fit takes no validation_data=; .* 'validation'"),
        (lambda: small_trainer().fit("digits", batch_size=8), "give it to the Trainer"),
        (lambda: small_network(loss="mse"), "Network takes no loss=; the loss is the network's last layer"),
    ],
)
def test_a_foreign_keyword_gets_our_spelling(call, message):
    with pytest.raises(timlet.TimletError, match=message) as raised:
        call()
    assert isinstance(raised.value, TypeError)


def test_so_does_a_foreign_key_in_a_recipe():
    with pytest.raises(timlet.TimletError, match="unknown key 'lr'; timlet calls it 'learning_rate'"):
        timlet.Optimizer.from_table({"type": "adam", "lr": 0.1})


def test_other_type_errors_stay_as_they_are(digits):
    with pytest.raises(TypeError, match=r"missing 1 required .* 'units'"):
        L.Dense()
    with pytest.raises(TypeError, match="has no len"):
        small_trainer().fit(digits, epochs=1, callbacks=[lambda run: len(run.step)])
