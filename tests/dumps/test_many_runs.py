"""`runs`, the report of a folder, changes to a recipe, and fresh runs."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import timlet
from tests.support import DIGITS_RECIPE, assert_same_end, flip_bit, newest, small_network, small_trainer
from timlet import layers as L

RECIPE = """
[network]
input_shape = [64]
[training]
epochs = 2
[data]
source = "digits"
[[layer]]
type = "dense"
units = 8
[[layer]]
type = "dense"
units = 10
[[layer]]
type = "softmax_cost"
"""


def settings_in(frame):
    return [name for name in frame if not name.startswith(("status", "epochs", "best", "validation", "test", "train"))]


def test_the_table_has_the_best_scores_and_only_what_differs(digits, command):
    results = {}
    for name, rate, seed in (("try-9", 0.01, 0), ("try-10", 0.6, 0), ("more/a", 0.01, 1)):
        results[name] = small_trainer(f"runs/{name}", timlet.Adam(rate), seed=seed).fit(digits, epochs=4)
    Path("runs/notes.txt").write_text("no run")
    small_network().save("runs/a-checkpoint")
    frame = timlet.runs("runs")
    assert list(frame.index) == ["more/a", "try-9", "try-10"]
    assert frame[settings_in(frame)].to_dict("list") == {"learning_rate": [0.01, 0.01, 0.6], "seed": [1, 0, 0]}
    for name, result in results.items():
        written = pd.read_csv(f"runs/{name}/metrics.csv", index_col="epoch", dtype=str).map(float).rename(int)
        best = written.validation_cost.idxmin()
        row = frame.loc[name]
        assert (row.status, row.epochs, row.best_epoch) == ("finished", 4, best)
        assert (row.validation_accuracy, row.test_accuracy) == (written.validation_accuracy[best], result.test.accuracy)
    assert json.loads(command("runs --json").out)["runs"] == frame.reset_index().to_dict("records")
    printed = command("runs runs").out
    assert max(map(len, printed.splitlines())) <= 80
    header, _, first, *_ = printed.split("\n\n")[-1].splitlines()
    assert (header.split(), first.split()) == (["#", "learning_rate", "seed"], ["1", "0.01", "1"])
    assert printed.splitlines()[2].split()[:2] == ["1", "more/a"]


def test_the_weights_that_a_run_started_from_are_a_setting(digits):
    small_network(seed=1).save("first")
    small_trainer("runs/anew").fit(digits, epochs=2)
    timlet.Trainer(small_network(), small_trainer(None).optimizer, 100, "runs/tuned", start_from="first").fit(
        digits, epochs=1
    )
    timlet.Trainer.load("runs/tuned").fit(digits, epochs=2)
    assert [Path(each).name for each in timlet.runs().fillna("").start_from] == ["", "first"]


def test_another_optimizer_or_layer_is_one_column(digits):
    small_trainer("runs/a").fit(digits, epochs=1)
    layers = [node.layer for node in small_network().nodes[:2]]
    layers += [L.Dropout(), L.MaxPool(2), L.Flatten(), L.Dense(10), L.SoftmaxCost()]
    timlet.Trainer(timlet.Network(layers, (8, 8, 1)), timlet.SGD(0.01), 100, "runs/b").fit(digits, epochs=1)
    frame = timlet.runs().fillna("")
    assert frame[settings_in(frame)].to_dict("list") == {"optimizer": ["adam", "sgd"], "extra_layers": ["", "dropout1"]}


def test_runs_that_went_wrong_have_rows_too(digits, command):
    small_trainer("runs/damaged").fit(digits, epochs=1)
    flip_bit(newest("runs/damaged") / "level1.toml", 300)
    with pytest.raises(timlet.DivergedError):
        small_trainer("runs/diverged", timlet.SGD(1e30)).fit(digits, epochs=1)
    small_trainer("runs/no-validation").fit(*digits.train, epochs=1)
    small_trainer("runs/paused").fit(digits, epochs=5, callbacks=[lambda run: run.stop()])
    rule = timlet.EarlyStopping(1, min_delta=9)
    timlet.Trainer(small_network(), timlet.Adam(), 100, "runs/tired", early_stopping=rule).fit(digits, epochs=9)
    small_trainer("runs/young").fit(digits, epochs=1)
    shutil.rmtree(newest("runs/young"))
    frame = timlet.runs("runs")
    assert list(frame.status) == ["damaged", "diverged", "finished", "unfinished", "stopped early", "not saved"]
    assert frame.train_cost.notna().tolist() == [False, False, True, False, False, False]
    assert "batch_size" not in frame
    assert "stopped early" in command("runs").out
    assert "stopped early" in timlet.report("runs").read_text()


def test_a_folder_without_runs(command):
    assert "runs: no such folder" in command("runs", 2).err
    assert "there is no run in this folder" in command("runs .", 2).err


def test_the_report_of_ten_runs_in_a_browser(digits, command):
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Debian's chromium is not installed")
    for number in range(10):
        run = timlet.new_run("sweep")
        small_trainer(run, timlet.Adam(0.002 * (number + 1)), name=f"<script>{number}").fit(digits, epochs=2)
    assert command("report sweep").out == f"Wrote {Path('sweep/report.html')}\n"
    with api.sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page(offline=True)
        page.goto(timlet.report("sweep").absolute().as_uri())
        assert page.locator("#runs tbody th").all_inner_texts() == [f"run-{n:03d}" for n in range(1, 11)]
        assert "<script>9" in page.inner_text("#runs")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        for width in (1400, 340):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.set_content(timlet.report("sweep")._repr_html_())
        assert page.frame_locator("iframe").locator("h1").inner_text() == "sweep"


def test_set_is_the_same_as_editing_the_recipe(command):
    Path("plain.toml").write_text(RECIPE)
    edited = RECIPE.replace("units = 8", "units = 12\nbias = false").replace("[64]", "[64]\nseed = 3")
    training = 'batch_size = 50\noptimizer = { type = "sgd", learning_rate = 0.1, momentum = 0.9 }'
    Path("edited.toml").write_text(edited.replace("epochs = 2", f"epochs = 2\n{training}"))
    changes = "dense1.units=12 dense1.bias=false seed=3 batch_size=50 optimizer=sgd learning_rate=0.1 momentum=0.9"
    command(f"train plain.toml --out set --set {changes.replace(' ', ' --set ')}")
    command("train edited.toml --out edited")
    assert_same_end("set", "edited")
    assert Path("plain.toml").read_text() == RECIPE


def test_each_change_gets_a_run_of_its_own(command):
    Path("plain.toml").write_text(RECIPE)
    command("train plain.toml")
    for change in ("learning_rate=0.01", "early_stopping.patience=3", "schedule={type='cosine'}"):
        command(f"train plain.toml --set {change}")
    assert "Nothing is left to train" in command("train plain.toml --set learning_rate=0.01").err
    frame = timlet.runs()
    assert list(frame.index)[:3] == ["plain", "plain-early_stopping.patience=3", "plain-learning_rate=0.01"]
    assert frame.index[3].startswith("plain-schedule=_type_cosine_-")
    assert settings_in(frame) == ["learning_rate", "early_stopping", "schedule"]


def test_a_path_in_a_change_starts_from_the_current_folder(digits):
    pd.DataFrame(digits.test.x.reshape(-1, 64)).add_prefix("p").assign(label=digits.test.y).to_csv("a.csv", index=False)
    Path("recipes").mkdir()
    Path("recipes/plain.toml").write_text(RECIPE.replace("input_shape = [64]", ""))
    result = timlet.train("recipes/plain.toml", changes={"data.source": "a.csv", "data.hold_out": 0})
    assert result.step == 2 * -(-len(digits.test) // 64)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("lr=0.1", "--set lr: there is no such key; timlet calls it 'learning_rate'"),
        ("dense1.unit=3", "unknown key 'unit'; did you mean 'units'?"),
        ("learning_rate=fast", "learning_rate must be a number"),
        ("bias=false", "that could be layer.conv1.bias or layer.dense1.bias"),
    ],
)
def test_a_bad_change_starts_no_run(change, message, command):
    assert message in command(["train", DIGITS_RECIPE, "--set", change], 2).err
    assert not Path("runs").exists()


def test_new_runs_are_numbered_and_never_shared(digits):
    with ThreadPoolExecutor(4) as pool:
        made = sorted(pool.map(timlet.new_run, ["runs"] * 20))
    assert made == [Path(f"runs/run-{number:03d}") for number in range(1, 21)]
    made[3].rmdir()
    small_trainer(run := timlet.new_run()).fit(digits, epochs=1)
    assert run == Path("runs/run-021")
    with pytest.raises(timlet.TimletError, match="this is a run itself"):
        timlet.new_run(run)


def test_a_key_of_the_data_needs_no_table(command):
    Path("plain.toml").write_text(RECIPE)
    command("train plain.toml --set split_seed=3 --out run")
    assert timlet.io.read("run").manifest["data"]["split_seed"] == 3
