"""The example notebook in a real kernel, and the reprs and sources that people use there."""

import html
import re
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

import timlet
from tests.support import ROOT, small_network, small_trainer
from timlet import layers as L

MARKUP = "<script>x</script>"


def test_the_example_notebook(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", 4)
    mistake = "def look(x):\n    return net.predict(x)\n\nlook([[1, 2]])"
    notebook.cells.append(nbformat.v4.new_code_cell(mistake, metadata={"tags": ["raises-exception"]}))
    updates = []

    class Client(NotebookClient):
        def process_message(self, message, *rest):
            if message["msg_type"] in ("display_data", "update_display_data"):
                updates.append(message["content"]["data"].get("text/html", ""))
            return super().process_message(message, *rest)

    Client(notebook, timeout=400).execute()
    last = [cell.outputs[-1] for cell in notebook.cells if cell.cell_type == "code"]
    data, summary, result, history, plot, scores, report, runs, overlay = (output.data for output in last[:-1])
    assert data["text/plain"].startswith("<Dataset 'digits': 1,261 train")
    assert "multiply-adds</th>" in summary["text/html"]
    assert result["text/plain"].startswith("<FitResult of runs/notebook/run-001: 8 epochs and 160 steps")
    assert any('<progress value="0" max="160">' in update for update in updates)
    assert updates[-1] == ""  # the bar is gone
    assert history["text/html"].count("<tr>") == 9
    assert "image/png" in plot
    assert "recall</th>" in scores["text/html"]
    assert html.escape("<h2>Confusion matrix</h2>") in report["text/html"]
    assert re.findall(r"run-\d+", runs["text/plain"])[:3] == ["run-001", "run-003", "run-002"]
    assert html.escape("<h2>Validation cost</h2>") in overlay["text/html"]
    traceback = "\n".join(last[-1].traceback)
    assert re.findall(r", in (\S+)", traceback) == ["<module>", "look"]
    assert traceback.endswith(f"TimletError: {last[-1].evalue}")


def test_reprs_are_short_and_keep_names_as_text(digits):
    trainer = small_trainer("run", classes=[f"{n}{MARKUP}" for n in range(10)])
    result = trainer.fit(digits, epochs=30, progress=False)
    table = timlet.datasets.load(pd.DataFrame({"a": np.arange(500) % 7, "b": ["x", "y"] * 250}), label="b")
    several = timlet.datasets.Split({"imu": np.zeros((900, 9)), "age": np.zeros(900)}, {"speed": np.zeros(900)})
    results = [result, result.history, result.test, timlet.evaluate("run", digits), timlet.inspect("run")]
    results += [timlet.predict("run", digits.test.x), timlet.diff("run", small_network()), timlet.replay("run")]
    for thing in (digits, digits.train, table, table.train.x, several, trainer, timlet.io.read("run"), *results):
        assert len(repr(thing)) < 500, type(thing)
        assert " at 0x" not in repr(thing)
    assert html.escape(MARKUP) in result.test._repr_html_()
    assert "&lt;b&gt;" in timlet.Network([L.Dense(2, name="<b>")], (2,)).summary()._repr_html_()
    assert result.history._repr_html_().count("<tr>") == 22


def test_the_history_as_a_frame_and_a_plot(digits):
    history = small_trainer("run").fit(digits, epochs=3, progress=False).history
    written = pd.read_csv("run/metrics.csv", index_col="epoch", dtype=str).map(float).rename(int)
    pd.testing.assert_frame_equal(history.to_frame(), written, check_dtype=False, check_exact=True)
    cost, accuracy = history.plot().axes
    assert (cost.get_title(), accuracy.get_title()) == ("cost", "accuracy")
    assert {line.get_label(): list(line.get_ydata()) for line in cost.lines} == {
        split: list(written[f"{split}_cost"]) for split in ("train", "validation")
    }
    assert list(history.plot("learning_rate").axes[0].lines[0].get_ydata()) == [0.01] * 3
    with pytest.raises(timlet.TimletError, match="no 'acuracy'; did you mean 'accuracy'"):
        history.plot("acuracy")
    assert small_trainer().history.to_frame().empty


def test_load_gives_the_best_or_the_last_weights(digits):
    trainer = timlet.Trainer(small_network(), timlet.Adam(0.01), 100, "run", schedule=lambda done: 1 + 60 * (done > 2))
    result = trainer.fit(digits, epochs=4, progress=False)
    assert result.best.epoch < 4
    for source in ("run", trainer):
        best, last = (timlet.load(source, which=which).evaluate(*digits.validation).cost for which in ("best", "last"))
        assert (best, last) == (result.best.score, result.history[-1].validation_cost)


def test_what_takes_a_checkpoint_takes_a_network_or_a_trainer(digits):
    trainer = small_trainer()
    trainer.fit(digits, epochs=1, progress=False)
    net, x = trainer.network, digits.test.x[:4]
    net.save("saved")
    for number, live in enumerate((net, trainer)):
        copy = timlet.load(live)
        assert copy is not net
        assert timlet.diff(copy, "saved").equal
        assert timlet.diff(live, "saved").equal
        assert timlet.inspect(live).parameters == timlet.inspect("saved").parameters
        assert timlet.io.read(live, level=1).manifest["layer"] == net.snapshot().manifest["layer"]
        assert (timlet.dumps.inspect_array(live, "conv1/bias")[1] == net.parameters["conv1/bias"]).all()
        assert timlet.evaluate(live, digits) == timlet.evaluate("saved", digits)
        assert (timlet.predict(live, x)[0].outputs == net.predict(x)).all()
        assert timlet.diff(timlet.export(live, f"{number}.h5").path, "saved").equal
        assert timlet.load_parameters(small_network(), live).loaded
    assert timlet.report(net) == Path("report.html")
    assert timlet.replay(trainer).difference is None
    assert timlet.resume(trainer, "run", digits, epochs=2, progress=False).step == 26
    for needs_more in (timlet.replay, timlet.resume, timlet.Trainer.load):
        with pytest.raises(timlet.TimletError, match="needs a level-3 checkpoint"):
            needs_more(net)
    with pytest.raises(timlet.TimletError, match="expected the path of a checkpoint or a run, not a Network"):
        timlet.verify(net)
