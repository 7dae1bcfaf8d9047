"""A run keeps the feature maps of only the first samples of a large batch, and every reader knows it."""

import numpy as np
import pytest

import timlet
from tests.support import assert_same_end, newest, small_network
from timlet import dumps
from timlet.cli import main
from timlet.deploy.comparison.comparing import compare
from timlet.trainer import batches

BATCH, SHOWN = 40, 7
X, Y = np.random.default_rng(0).normal(size=(80, 8, 8, 1)), np.arange(80) % 10


@pytest.fixture(autouse=True)
def small_budget(monkeypatch, tmp_path):
    values = 2 * (64 + 384 + 384 + 96 + 96 + 10) + 96  # the maps, their gradients, and the pool's winners
    monkeypatch.setattr(batches, "TRACE_BYTES", SHOWN * 4 * values)
    monkeypatch.chdir(tmp_path)


def trained(run, epochs=2, x=X, **settings):
    trainer = timlet.Trainer(small_network(), timlet.Adam(0.01), BATCH, run, **settings)
    trainer.fit(x, Y[: len(x)], epochs=epochs, progress=False)
    return trainer


def rows(source, name="conv1/feature_map"):
    return len(timlet.io.read(source).arrays[name])


def printed(capsys, *words):
    assert main(words) == 0
    return " ".join(capsys.readouterr().out.split())


def test_only_a_runs_default_save_is_partial():
    trainer = trained("run")
    last = trainer.network.nodes[-1].name
    assert rows("run") == rows("run", "input/gradient") == SHOWN
    for name in ("input/raw", *(f"{last}/{slot}" for slot in ("feature_map", "max", "sum", "cost", "label"))):
        assert rows("run", name) == BATCH
    assert timlet.io.read("run").manifest["trace"] == {"samples": BATCH}
    trained("all", trace="all")
    assert rows("all") == rows(trainer.save("saved")) == BATCH


def test_a_failed_step_is_whole():
    with pytest.raises(timlet.DivergedError):
        timlet.Trainer(small_network(), timlet.SGD(1e20), BATCH, "run").fit(X, Y, epochs=9, progress=False)
    assert rows("run/failed-step") == BATCH


@pytest.mark.parametrize(("first", "then"), [(None, "all"), ("all", None)])
def test_the_setting_never_affects_a_resume(first, then, capsys):
    trained("unbroken", 3, trace=then)
    trained("script", trace=first)
    trained("script", 3, trace=then)
    trained("command", trace=first)
    timlet.Trainer.load("command", changes={"trace": then}).fit(X, Y, epochs=3, progress=False)
    assert capsys.readouterr().err.count("The resume is exact") == 2
    assert_same_end("script", "unbroken")
    assert_same_end("command", "unbroken")


def test_another_setting_is_refused():
    with pytest.raises(timlet.TimletError, match='trace must be "all"'):
        trained("run", trace="some")


def test_the_commands_say_how_many_samples_they_show(capsys):
    trained("run")
    trained("all", trace="all")
    assert main(["export", "run", "--to", "hdf5", "--level", "3", "--out", "run.h5"]) == 0
    for source in ("run", "run.h5"):
        assert "the first 7 of 40 samples" in printed(capsys, "inspect", source)
        assert "the first 7 samples" in printed(capsys, "replay", source)
        assert "the first 7 samples" in printed(capsys, "diff", source, "all")
    assert "the first" not in printed(capsys, "inspect", "all") + printed(capsys, "replay", "all")
    assert "the first 7 of the batch's 40 samples" in dumps.report("run").read_text()


def test_a_batch_that_is_shorter_than_the_kept_rows_is_whole():
    trained("run", x=X[:5])
    found = dumps.inspect("run")
    assert (rows("run"), found.traced_samples, found.shown_samples) == (SHOWN, 5, 5)


@pytest.mark.parametrize(("name", "row", "is_seen"), [("conv1/gradient", 6, True), ("conv1/gradient", 7, False)])
def test_diff_compares_the_samples_that_both_show(name, row, is_seen):
    whole = trained("run").snapshot()
    whole.arrays[name][row] += 1
    assert dumps.diff(newest("run"), whole).equal != is_seen
    whole.arrays["input/raw"][-1] += 1
    assert "input/raw" in [array.name for array in dumps.diff(whole, newest("run")).arrays]


def test_layer_files_all_have_the_samples_that_are_shown():
    trained("run")
    folder = dumps.write_layer_files("run", "layers")
    assert {len(np.load(file)) for file in folder.glob("*.npy")} == {SHOWN}
    result = compare("run", folder)
    assert (result.samples, result.first_layer) == (SHOWN, None)


def test_findings_count_the_samples_that_are_shown():
    trainer = timlet.Trainer(small_network(), timlet.SGD(0.0), BATCH, "run")
    trainer.network.parameters["conv1/bias"][...] = -100
    trainer.fit(X, Y, epochs=1, progress=False)
    assert "for all 7 traced samples" in next(f.message for f in dumps.inspect("run").findings if f.kind == "dead")


def test_a_fault_in_a_sample_that_is_not_shown_blames_no_layer():
    trainer = trained("run")
    snapshot = timlet.io.read("run")
    snapshot.arrays[f"{trainer.network.nodes[-1].name}/feature_map"][20] = np.nan
    (finding,) = dumps.inspect(snapshot).findings
    assert "first to go wrong" not in finding.message
    assert "only 7 of the batch's 40 samples" in finding.message
