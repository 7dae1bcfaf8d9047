"""What the README, the docs and examples/ tell people to run."""

import subprocess
import sys
from pathlib import Path

import pytest

import timlet
from tests.support import DIGITS_RECIPE, ROOT, code_blocks, files_of, python


def test_the_demo():
    out, err = python(ROOT / "examples" / "demo.py")
    assert "Resuming from" in err
    assert "Equal up to level 3" in out
    assert "conv1/feature_map" in out


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/reference/python.md"])
def test_python_blocks_run_twice_with_the_same_result(page):
    script = "\n".join(code_blocks(page, "python"))
    first, (second, notes) = python("-c", script)[0], python("-c", script)
    assert first
    assert first == second
    assert "Nothing is left to train" in notes


@pytest.mark.parametrize("page", ["reference/inputs_and_heads", "reference/sequences", "architecture"])
def test_a_pages_python_blocks_run(page):
    assert python("-c", "\n".join(code_blocks(f"docs/{page}.md", "python")))[0]


def test_the_recipe_in_the_docs_trains():
    Path("recipe.toml").write_text(code_blocks("docs/reference/recipes.md", "toml")[0])
    assert timlet.train("recipe.toml").test.accuracy > 0.9


def test_lenet_reaches_90_percent(fashion_mnist):
    timlet.train(ROOT / "examples" / "lenet.toml", fashion_mnist, "run")
    split, scores = timlet.evaluate("run", fashion_mnist)
    assert (split, scores.samples, scores.classes[9].name) == ("test", 10000, "Ankle boot")
    assert scores.accuracy >= 0.90


def test_the_train_script_run_twice(fashion_mnist):
    script = ROOT / "examples" / "train_lenet.py"
    first, shared = python(script)[0], files_of("runs/lenet-to-share")
    assert (python(script)[0], files_of("runs/lenet-to-share")) == (first, shared)
    assert first.startswith("Ankle boot")


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_it_trains_when_installed_outside_the_checkout(route, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    if route == "wheel":
        subprocess.run([*pip, "wheel", *offline, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+file://{ROOT}"
    else:
        pytest.skip("this is not a git checkout")
    subprocess.run([*pip, "install", *offline, "--target", "site", package], check=True)
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    assert python("-c", "import timlet; print(timlet.__file__)", **installed)[0].startswith(str(tmp_path))
    assert "test accuracy 0.9" in python("site/bin/timlet", "train", DIGITS_RECIPE, **installed)[0]
    assert Path("site/timlet/py.typed").exists()
    assert Path("site/timlet/datasets/digits_data/CREDIT.md").exists()
