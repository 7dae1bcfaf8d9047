import html
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import python, small_network, small_trainer
from timlet import layers as L
from timlet.dumps.graph import heads_of
from timlet.dumps.heads import confusion_of
from timlet.io.sources import open_snapshot

pytest.importorskip("matplotlib", reason="the extra `report` is not installed")

MARKUP = (
    '</title></text><script>document.title="run"</script><img src=x onerror="document.title=`run`">{{ 7 * 7 }}$\\x$'
)


def test_the_page_in_a_browser(digits):
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Debian's chromium is not installed")
    block = L.Residual([L.Conv2D(6, 3, padding="same"), L.ReLU()])
    layers = [L.Conv2D(6, 3, name=MARKUP), L.ReLU(), block, L.Dense(10), L.SoftmaxCost()]
    network = timlet.Network(layers, (8, 8, 1), name=MARKUP, classes=[f"{n}{MARKUP}" for n in range(10)])
    for epochs in (1, 3):
        timlet.Trainer(network, timlet.Adam(0.01), 100, "run").fit(digits, epochs=epochs)
    url = timlet.dumps.report("run").absolute().as_uri()
    with api.sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page(offline=True)
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(url)
        assert (page.title(), page.inner_text("h1")) == (f"{MARKUP}: timlet report", MARKUP)
        assert page.locator("script").count() == 0
        assert "Resumed at step 13" in page.inner_text("#cost")
        accuracy = network.evaluate(*digits.test).accuracy
        assert f"test accuracy\n{accuracy:#.4g}\n" in page.inner_text("#scores")
        assert page.locator("#filters img").count() == 6
        assert page.locator("#diagram rect").count() == len(network.nodes) + 1
        assert page.locator("#diagram svg > path").count() == len(network.nodes) + 1
        assert sum(int(cell or 0) for cell in page.locator("#confusion td").all_inner_texts()) == len(digits.test)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        for width in (1400, 340):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert ([found for found in requests if not found.startswith("data:")], complaints) == ([url], [])


def test_the_confusion_matrix_is_the_recorded_one(digits):
    trainer = small_trainer("run")
    trainer.fit(digits, epochs=1)
    for source, split in (("run", digits.test), ("run/step-00000013", digits.validation)):
        expected = np.zeros((10, 10), int)
        np.add.at(expected, (split.y, trainer.predict(split.x).argmax(1)), 1)
        stored = open_snapshot(source)
        assert confusion_of(stored, *heads_of(stored)).counts.tolist() == expected.tolist()


def test_any_level_and_a_broken_network_have_a_page(digits, command):
    small_network().save("one", 1)
    timlet.Network([L.Dense(40), L.SoftmaxCost()], [3]).save("two")
    trainer = small_trainer()
    trainer.step(digits.train.x[:1], digits.train.y[:1])
    trainer.network.parameters["conv1/weights"][..., 0] = np.nan
    trainer.save("three")
    for name, words in (("one", "level 1"), ("two", "160 parameters"), ("three", "conv1/weights holds 9 values")):
        assert command(f"report {name}").out == f"Wrote {name}-report.html\n"
        assert words in html.unescape(Path(f"{name}-report.html").read_text())
    assert not re.search("https?:", Path("three-report.html").read_text())
    assert "end the name in .html" in command("report two --out two/level2.bin", status=2).err


@pytest.mark.parametrize(("missing", "status"), [("numba", 0), ("matplotlib", 2)])
def test_it_needs_its_extra_but_no_compiler(missing, status):
    small_network().save("net")
    script = f"import sys; sys.modules[{missing!r}] = None; from timlet.cli import main; print(main(['report', 'net']))"
    out, err = python("-c", script)
    assert (int(out.split()[-1]), "pip install 'timlet[report]'" in err) == (status, bool(status))


def test_a_run_that_stopped_early_shows_the_scores_of_its_best_weights():
    random = np.random.default_rng(0)
    network = timlet.Network([L.Dense(2), L.SoftmaxCost()], [8])
    trainer = timlet.Trainer(network, timlet.Adam(0.3), 8, "run", early_stopping=timlet.EarlyStopping(2))
    result = trainer.fit(random.normal(size=(40, 8)), random.integers(2, size=40), epochs=50)
    page = timlet.dumps.report("run").read_text()
    assert result.stopped_early
    assert f"best weights, from epoch {result.best.epoch};" in page
    assert f"validation cost</dt><dd>{result.best.score:#.4g}<" in page
