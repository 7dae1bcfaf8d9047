"""Metrics against scikit-learn's, and their way through a run."""

import numpy as np
import pytest

import timlet
from tests.support import python
from timlet import TimletError
from timlet import layers as L
from timlet.dumps.history import epochs_of
from timlet.io.runs import read_metrics
from timlet.support.curves import Ranking

sk = pytest.importorskip("sklearn.metrics")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 4)).astype(np.float32)
RARE = (X[:, 0] + RANDOM.normal(size=600) > 1.6).astype(int)
COUNTED = {"f1": sk.f1_score, "dice": sk.f1_score, "iou": sk.jaccard_score}
COUNTED |= {"precision": sk.precision_score, "recall": sk.recall_score}


def yes_or_no(**keys):
    return timlet.Network([L.Dense(1), L.SigmoidCost(**keys)], (4,))


def recall_at_half(outputs, labels):
    return (outputs[labels == 1] > 0.5).mean()


def minus_one(outputs, labels):
    return -1


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("pixels", [(), (3, 2)])
def test_metrics_of_classes(classes, pixels):
    random = np.random.default_rng(classes)
    x = random.normal(size=(300, *pixels, classes)).round(1)  # with ties
    y = np.where(random.random(x.shape[:-1]) < 0.1, -1, (x + random.normal(size=x.shape)).argmax(-1))
    net = timlet.Network([L.SoftmaxCost(ignore_label=-1)], x.shape[1:])
    found = net.evaluate(x, y, ["auc", "average_precision", "balanced_accuracy", *COUNTED]).metrics
    p, y = net.predict(x)[y >= 0], y[y >= 0]
    average, scores = ("binary", p[:, 1]) if classes == 2 else ("macro", p)
    wanted = {name: score(y, p.argmax(1), average=average, zero_division=0) for name, score in COUNTED.items()}
    wanted["auc"] = sk.roc_auc_score(y, scores, multi_class="ovr")
    wanted["average_precision"] = sk.average_precision_score(y, scores)
    wanted["balanced_accuracy"] = sk.balanced_accuracy_score(y, p.argmax(1))
    assert found == pytest.approx(wanted, abs=1e-12)


def test_top_k():
    net, y = timlet.Network([L.SoftmaxCost()], (4,)), np.arange(600) % 4
    scores = net.evaluate(X, y, ["top1", "top_3_accuracy"])
    assert scores.metrics["top_1_accuracy"] == scores.accuracy
    assert scores.metrics["top_3_accuracy"] == sk.top_k_accuracy_score(y, net.predict(X), k=3)


@pytest.mark.parametrize("outputs", [1, 3])
def test_metrics_of_yes_or_no_outputs(outputs):
    net, x = timlet.Network([L.SigmoidCost()], (outputs,)), X[:, :outputs].round(1)
    y, p = (x + X[:, 3:] > 1).astype(int), net.predict(x)
    average = "binary" if outputs == 1 else "macro"
    wanted = {name: score(y, p > 0.5, average=average) for name, score in COUNTED.items()}
    wanted |= {"auc": sk.roc_auc_score(y, p), "average_precision": sk.average_precision_score(y, p)}
    wanted["balanced_accuracy"] = np.mean(list(map(sk.balanced_accuracy_score, y.T, p.T > 0.5)))
    assert net.evaluate(x, y, list(wanted)).metrics == pytest.approx(wanted, abs=1e-12)
    assert net.evaluate(x, y, "f1").metrics == pytest.approx({"f1": wanted["f1"]})  # from the counts alone
    assert net.evaluate(x, 0 * y, "auc").metrics == {"auc": None}


def test_metrics_of_numbers():
    net, y = timlet.Network([L.MeanSquaredError()], (4,)), X[::-1] + X
    y[:, 3] = 2
    wanted = {"r2": sk.r2_score(y, X), "mean_absolute_error": sk.mean_absolute_error(y, X)}
    assert net.evaluate(X, y, ["R2", "mae"]).metrics == pytest.approx(wanted, rel=1e-5)


def test_curves():
    curve = Ranking(X[:, 0].round(1), RARE).curve()
    wanted = sk.roc_curve(RARE, X[:, 0].round(1), drop_intermediate=False)
    np.testing.assert_allclose([curve.false_positive_rate, curve.recall, curve.thresholds], np.array(wanted)[:, 1:])


def test_a_metric_steers_a_run_and_shows_everywhere(tmp_path):
    keys = {"metrics": ["accuracy", "auc", recall_at_half], "monitor": "validation_auc"}
    trainer = timlet.Trainer(yes_or_no(), timlet.Adam(0.1), run_dir=tmp_path / "run", **keys)
    result = trainer.fit(X, RARE, epochs=4)
    assert result.best.score == max(epoch.validation_auc for epoch in result.history) > result.history[0].validation_auc
    last = read_metrics(tmp_path / "run")[-1]
    scores = timlet.evaluate(tmp_path / "run", (X, RARE))[1].metrics
    assert scores == {"auc": last["validation_auc"], "recall_at_half": last["validation_recall_at_half"]}
    pytest.importorskip("matplotlib")
    timlet.report(tmp_path / "run", tmp_path / "page.html")
    assert '<section id="recall_at_half">' in (tmp_path / "page.html").read_text()


def test_a_figure_of_minus_one_is_no_empty_cell_and_metrics_can_change(tmp_path):
    trainer = timlet.Trainer(yes_or_no(), timlet.Adam(), run_dir=tmp_path / "run", metrics=[minus_one])
    trainer.fit(X, RARE, epochs=1)
    history = timlet.Trainer.load(tmp_path / "run", changes={"metrics": ["f1"]}).fit(X, RARE, epochs=2).history
    assert [(e.validation_minus_one, e.validation_f1 is None) for e in history] == [(-1, True), (None, False)]
    again = timlet.Trainer.load(tmp_path / "run")
    assert again.history == history
    assert [epoch.get("validation_minus_one") for epoch in epochs_of(again.snapshot())] == [-1, None]


def test_heads_with_like_names_have_their_own_columns():
    layers = [L.Dense(1), L.SigmoidCost(name="a-b"), L.Dense(1, inputs=["input"]), L.MeanSquaredError(name="a_b")]
    net, y = timlet.Network(layers, (4,)), {"a-b": RARE, "a_b": X[:, 1]}
    (epoch,) = timlet.Trainer(net, timlet.Adam(), metrics=["auc", "r2"]).fit(X, y, validation=(X, y), epochs=1).history
    heads = net.evaluate(X, y, ["auc", "r2"]).heads
    assert (epoch.validation_a_b_2_cost, epoch.validation_a_b_cost) == (heads["a-b"].cost, heads["a_b"].cost)
    assert {"auc": epoch.validation_a_b_2_auc} == heads["a-b"].metrics
    assert {"r2": epoch.validation_a_b_r2} == heads["a_b"].metrics


@pytest.mark.parametrize("rule", ["f1", "balanced_accuracy", "accuracy"])
def test_the_threshold_is_the_best_one_and_stays_with_its_weights(rule, tmp_path):
    net, score = yes_or_no(threshold=rule), getattr(sk, f"{rule}_score")
    trainer = timlet.Trainer(net, timlet.Adam(0.5), run_dir=tmp_path / "run", metrics=[rule], shards=2)
    result = trainer.fit(X[100:], RARE[100:], validation=(X[:100], RARE[:100]), epochs=6)
    p, last = net.predict(X[:100])[:, 0], result.history[-1]
    best = max(score(RARE[:100], p > each) for each in [0, *p])
    assert getattr(last, f"validation_{rule}") == pytest.approx(best)
    said = timlet.predict(net, X[:100])[0].classes.astype(int)
    assert said.tolist() == (p > last.validation_threshold).tolist()
    for which, epoch in (("last", last), ("best", result.history[result.best.epoch - 1])):
        assert timlet.load(timlet.io.read(tmp_path / "run", which=which)).evaluate(X, RARE).threshold == (
            epoch.validation_threshold
        )


@pytest.mark.parametrize(("rule", "found"), [("50% recall", 10), ("90% recall", 18), ("99.5% recall", 19)])
def test_a_threshold_for_a_recall_is_the_highest_that_new_samples_should_reach_it_at(rule, found, tmp_path):
    rows = np.concatenate([np.flatnonzero(RARE)[:19], np.flatnonzero(RARE == 0)[:60]])
    x, y, net = X[rows], RARE[rows], yes_or_no(threshold=rule)
    timlet.Trainer(net, timlet.Adam(0.01), run_dir=tmp_path / "run").fit(X, RARE, validation=(x, y), epochs=1)
    p, threshold = net.predict(x)[:, 0], timlet.load(tmp_path / "run").evaluate(x, y).threshold
    assert np.count_nonzero(p[:19] > threshold) == found
    assert y[p == p[p > threshold].min()].all()


@pytest.mark.parametrize("rule", ["recall", "95%", "0% recall", "101% recall"])
def test_a_threshold_rule_that_is_unknown_shows_how_to_ask_for_a_recall(rule):
    with pytest.raises(timlet.TimletError, match='such as "95% recall"'):
        yes_or_no(threshold=rule)


def test_the_threshold_passes_through_quantize_and_export(tmp_path):
    pytest.importorskip("onnx")
    net = yes_or_no(threshold="f1")
    chosen = timlet.Trainer(net, timlet.Adam(0.1)).fit(X, RARE, epochs=2).history[-1].validation_threshold
    timlet.export(net, tmp_path / "m.onnx")
    for other in (timlet.quantize(net, (X, RARE)).network, timlet.import_model(tmp_path / "m.onnx")):
        assert other.evaluate(X, RARE).threshold == chosen != 0.5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metrics": ["aux"]}, "no metric 'aux'.*auc"),
        ({"metrics": ["r2"]}, "regression cost"),
        ({"metrics": [lambda outputs, labels: 0]}, "names its column"),
        ({"metrics": [sk.f1_score]}, "labels first"),
        ({"monitor": "validation_auc"}, "`metrics` adds"),
        ({"metrics": [minus_one], "monitor": "validation_minus_one"}, "higher_is_better"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(TimletError, match=message):
        timlet.Trainer(yes_or_no(), timlet.Adam(), **keys)


def test_a_function_is_recorded_by_name_and_a_resume_asks_for_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def largest_score(outputs, labels):\n    return outputs.max()\n")
    exec((tmp_path / "mine.py").read_text(), names := {})
    net = timlet.Network([L.Dense(10), L.SoftmaxCost()], (64,))
    timlet.Trainer(net, timlet.SGD(0.1), run_dir="run", metrics=[names["largest_score"]]).fit("digits", epochs=1)
    with pytest.raises(AssertionError, match=r"the function largest_score is not known.*--import"):
        python("-m", "timlet", "resume", "run", "--epochs", 2)
    said = python("-m", "timlet", "resume", "run", "--epochs", 2, "--import", "mine.py")[1]
    assert "The resume is exact" in said
    assert "largest_score" in said
