"""The validation samples that a run keeps, against what `predict` gives for the whole split."""

from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import small_trainer
from timlet import layers as L
from timlet.dumps.graph import heads_of
from timlet.dumps.review import ranking_curves
from timlet.trainer import review


@pytest.mark.parametrize("bytes_held", [1, 1 << 21])
def test_the_worst_samples_are_those_of_the_whole_split(digits, monkeypatch, bytes_held):
    monkeypatch.setattr(review, "_MOST_BYTES_HELD", bytes_held)
    x, y = digits.train
    trainer = small_trainer("run")
    trainer.fit(x[:300], y[:300], validation=(x[300:], y[300:]), epochs=3)
    costs = -np.log(trainer.predict(x[300:])[np.arange(len(y) - 300), y[300:]])
    expected, worst = np.argsort(-costs)[:12], timlet.inspect("run").worst_validation_samples
    assert [sample.position for sample in worst] == expected.tolist()
    assert [sample.cost for sample in worst] == pytest.approx(costs[expected], rel=1e-4)
    assert np.array_equal(timlet.io.read("run").arrays["softmax_cost1/worst_sample:input"], x[300:][expected])


def test_wrong_labels_are_named_by_their_lines(command):
    random = np.random.default_rng(0)
    y = random.integers(2, size=500)
    x, is_wrong = 6 * y[:, None] + random.normal(size=(500, 2)), np.arange(500) % 25 == 7
    rows = [f"{a},{b},{('cat', 'dog')[label]}" for (a, b), label in zip(x, y ^ is_wrong, strict=True)]
    Path("pets.csv").write_text("\n".join(["a,b,pet", *rows]))
    trainer = timlet.Trainer(timlet.Network([L.Dense(2), L.SoftmaxCost()], (2,)), timlet.Adam(0.05), 32, "run")
    trainer.fit(timlet.datasets.load("pets.csv", label="pet", hold_out=0.5), epochs=6)
    doubted = timlet.inspect("run").doubted_labels
    assert len(doubted) > 2
    assert all(is_wrong[sample.position] and f"line {sample.position + 2}" in sample.place for sample in doubted)
    assert {(sample.label, sample.predicted) for sample in doubted} <= {("cat", "dog"), ("dog", "cat")}
    assert "labels that are probably wrong" in command("inspect run").out
    assert "pets.csv" not in next(Path("run").glob("step-*/level1.toml")).read_text()


def test_the_curves_are_scikit_learns(digits):
    metrics = pytest.importorskip("sklearn.metrics", reason="scikit-learn is not installed")
    trainer = small_trainer()
    trainer.fit(digits, epochs=1)
    stored, outputs = trainer.snapshot(), trainer.predict(digits.validation.x)
    curves = ranking_curves(stored, *heads_of(stored))
    assert len(curves) == 10
    for number, curve in enumerate(curves):
        truth = digits.validation.y == number
        assert curve.auc == pytest.approx(metrics.roc_auc_score(truth, outputs[:, number]))
        rates = np.transpose(metrics.roc_curve(truth, outputs[:, number], drop_intermediate=False)[:2])
        for point in zip(curve.false_positive_rate, curve.recall, strict=True):
            assert np.abs(rates - point).max(1).min() < 1e-6


@pytest.mark.parametrize(("shape", "drawing"), [((24, 1, 2), "svg"), ((6, 6, 1), "png")])
def test_the_report_draws_samples_and_masks(shape, drawing):
    pytest.importorskip("matplotlib", reason="the extra `report` is not installed")
    x = np.random.default_rng(0).normal(size=(40, *shape))
    y = (x[..., 0] > 0).astype(int)
    trainer = timlet.Trainer(timlet.Network([L.Conv2D(2, 1), L.SoftmaxCost()], shape), timlet.Adam(), run_dir="run")
    trainer.fit(x[:20], y[:20], validation=(x[20:], y[20:]), epochs=1)
    section = timlet.report("run").read_text().partition('id="worst"')[2].partition("</section>")[0]
    assert [section.count(f'alt="{word} ') for word in ("sample", "label", "predicted")] == [12, 12, 12]
    assert section.partition("data:image/")[2].startswith(drawing)


def test_soft_labels_go_by_their_likeliest_class():
    x = np.random.default_rng(0).normal(size=(90, 3))
    y = 0.1 + 0.7 * np.eye(3)[x.argmax(1)]
    network = timlet.Network([L.Dense(3), L.SoftmaxCost(soft_labels=True)], (3,))
    timlet.Trainer(network, timlet.Adam(), run_dir="run").fit(x[:60], y[:60], validation=(x[60:], y[60:]), epochs=1)
    worst = timlet.inspect("run").worst_validation_samples
    assert [sample.label for sample in worst] == [str(y[60 + sample.position].argmax()) for sample in worst]
    assert len(worst) == 12


@pytest.mark.parametrize(("samples", "width"), [(5, 3), (3000, 3), (700, 2000)])
def test_the_worst_samples_are_those_of_a_full_sort(samples, width):
    """The splits have fewer samples than are kept, many chunks, and more bytes than are held."""
    random = np.random.default_rng(samples)
    x, y = random.normal(size=(samples, width)).astype(np.float32), random.normal(size=(samples, 1))
    network = timlet.Network([L.Dense(1), L.MeanSquaredError(name="cost")], (width,))
    trainer = timlet.Trainer(network, timlet.SGD(1e-4))
    trainer.fit(x[:4] + 1, y[:4], validation=(x, y), epochs=1, progress=False)
    worst = np.argsort(-np.abs(network.predict(x) - y).ravel())[:12]
    records = trainer.snapshot().records
    assert records["cost/worst_position"].values.tolist() == worst.tolist()
    assert np.array_equal(records["cost/worst_sample:input"].values, x[worst])
