"""Every block of the tutorial and the guides runs, and the site builds."""

import re
import shutil
from pathlib import Path

import pytest

import timlet
from tests.pages import agrees, follow
from tests.support import ROOT, python

DOCS = ROOT / "docs"
PAGES = [DOCS / "tutorial.md", DOCS / "keras_and_pytorch.md", *sorted(DOCS.glob("guides/*.md"))]


@pytest.fixture(autouse=True)
def _a_clone_and_a_terminal(monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setenv("COLUMNS", "100")


@pytest.mark.filterwarnings("ignore:::keras", "ignore:::torch")  # they warn about themselves
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_reader_can_follow(page, request):
    text = page.read_text()
    if "import keras" in text:
        request.getfixturevalue("keras")
    if "import optuna" in text:
        pytest.importorskip("optuna", reason="optuna is not installed; `make peers` installs it")
    if "$ cc " in text and not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    follow(text)


def test_the_readme():
    """Its `sh` blocks install timlet and run these tests."""
    follow(re.sub("```sh\n.*?```", "", (ROOT / "README.md").read_text(), flags=re.DOTALL))


def test_a_page_that_has_gone_stale_fails():
    assert agrees("...\naccuracy 0.9775 (0.10 s)\n", "Using a\naccuracy  0.9776 (3.00 s)\n")
    for printed in ("accuracy 0.5", "cost 0.9775", "accuracy 0.9775, and more"):
        assert not agrees("accuracy 0.9775", printed)
    for block in ("console\n$ timlet verify nothing\n", "python\nprint(1)\n```\n```text\n2\n", "sh\ntimlet\n"):
        with pytest.raises(AssertionError):
            follow(f"```{block}```")


def test_the_site_builds_without_a_warning_and_has_every_public_name():
    pytest.importorskip("sphinx", reason="sphinx is not installed; the extra `docs` installs it")
    python("-m", "sphinx", "--quiet", "--fail-on-warning", DOCS, "site")
    reference = "".join(page.read_text() for page in Path("site/api").glob("*.html"))
    described = set(re.findall(r'id="timlet\.(?:\w+\.)?(\w+)"', reference))
    modules = timlet, timlet.layers, timlet.datasets
    public = {name for module in modules for name in module.__all__ if callable(getattr(module, name))}
    assert public - described <= {"Data"}  # which is only a name for a union of types
    for page in Path("site").rglob("*.html"):
        assert not re.search(r'<(script|link|img)[^>]*(src|href)="(https?:)?//', page.read_text()), page
