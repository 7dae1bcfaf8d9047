"""Further costs, weights and mixup against PyTorch, and costs of one's own."""

import numpy as np
import pytest

import timlet
from tests.support import assert_same_end, code_blocks, files_of
from tests.trainer.test_own_optimizers import Sign
from timlet import TimletError
from timlet import layers as L
from timlet.layers.base import CostLayer

torch = pytest.importorskip("torch")
F = torch.nn.functional
RANDOM = np.random.default_rng(1)
X = RANDOM.normal(0, 3, (12, 5, 3)).astype(np.float32)
NUMBERS, CLASSES = RANDOM.normal(size=X.shape).astype(np.float32), RANDOM.integers(0, 3, (12, 5))
SOFT, FLAGS = RANDOM.dirichlet([1] * 3, (12, 5)).astype(np.float32), (NUMBERS > 0.5).astype(np.float32)
W = torch.tensor([0.5, 1.0, 3.0], dtype=torch.float64)
TABLE = RANDOM.normal(size=(90, 4)).astype(np.float32)
KINDS = np.array(["common", "rare"])[(TABLE[:, 0] > 1).astype(int)]


class Quartic(timlet.Cost, type="quartic"):
    def cost(self, x, target):
        return ((x - target) ** 4).mean(axis=1)

    def gradient(self, x, target):
        return 4 * (x - target) ** 3 / x.shape[1]


class Hinge(timlet.ClassCost, type="squared_hinge"):
    def cost(self, x, target):
        return (np.maximum(0, 1 - (2 * target - 1) * x) ** 2).sum(axis=1)

    def gradient(self, x, target):
        return -2 * (2 * target - 1) * np.maximum(0, 1 - (2 * target - 1) * x)


def entropy(x, y, **keys):
    return F.cross_entropy(x.transpose(1, 2), y.transpose(1, 2) if y.ndim == 3 else y, **keys)


def binary(x, y, **keys):
    return F.binary_cross_entropy_with_logits(x, y, **keys)


def dice(p, y):
    return 1 - ((2 * (p * y).sum(1) + 1) / ((p + y).sum(1) + 1)).mean(1)


def dice_with_ignored(x, y):
    counts = (y != 1).double()
    each = dice(x.softmax(-1) * counts[..., None], F.one_hot(y) * counts[..., None])
    return (each * counts.sum(1)).sum() / counts.sum()


def focal(x, y):
    each = entropy(x, y, reduction="none")
    return (W[y] * (1 - (-each).exp()) ** 2 * each).sum() / W[y].sum()


def binary_focal(x, y):
    each = binary(x, y, reduction="none")
    return ((1 - (-each).exp()) ** 1.5 * each).mean()


CASES = {
    "huber": (L.Huber(delta=2), NUMBERS, lambda x, y: F.huber_loss(x, y, delta=2)),
    "absolute": (L.MeanAbsoluteError(), NUMBERS, F.l1_loss),
    "soft": (
        L.SoftmaxCost(W.tolist(), 0.1, soft_labels=True),
        SOFT,
        lambda x, y: entropy(x, y, weight=W, label_smoothing=0.1),
    ),
    "hard as soft": (L.SoftmaxCost(soft_labels=True), CLASSES, entropy),
    "temperature": (
        L.SoftmaxCost(soft_labels=True, temperature=3),
        SOFT,
        lambda x, y: 9 * entropy(x / 3, (y.log() / 3).softmax(-1)),
    ),
    "focal": (L.SoftmaxCost({0: 0.5, 2: 3}, focal=2), CLASSES, focal),
    "binary focal": (L.SigmoidCost(focal=1.5), FLAGS, binary_focal),
    "weighted yes": (L.SigmoidCost(W.tolist()), FLAGS, lambda x, y: binary(x, y, pos_weight=W)),
    "dice": (L.SoftmaxCost(dice=1, ignore_label=1), CLASSES, dice_with_ignored),
    "binary dice": (
        L.SigmoidCost(dice=0.3),
        FLAGS,
        lambda x, y: 0.7 * binary(x, y) + 0.3 * dice(x.sigmoid(), y).mean(),
    ),
}


def bare(cost, shape=X.shape[1:]):
    return timlet.Network([L.Dense(shape[-1]) if len(shape) == 1 else L.Conv1D(3, 1), cost], shape, scaling=None)


def as_torch(values):
    return torch.tensor(values.astype(np.float64) if values.dtype.kind == "f" else values)


def check_trace(arrays, loss):
    source = next(name for name in arrays if name.endswith("/weights")).removesuffix("/weights")
    x = as_torch(arrays[f"{source}/feature_map"]).requires_grad_()
    (wanted := loss(x)).backward()
    np.testing.assert_allclose(arrays[f"{source}/gradient"], x.grad, rtol=1e-4, atol=2e-7)
    return wanted.item()


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("name", CASES)
def test_cost_and_gradient(name, shards):
    cost, y, loss = CASES[name]
    trainer = timlet.Trainer(bare(cost), timlet.SGD(0), 12, shards=shards)
    found = trainer.step(X, y)
    wanted = check_trace(trainer.snapshot().arrays, lambda x: loss(x, as_torch(y)))
    assert found == pytest.approx(wanted, rel=1e-5)
    assert trainer.network.evaluate(X, y).cost == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_large_logits_stay_finite(name):
    cost, y, _ = CASES[name]
    assert np.isfinite(timlet.Trainer(bare(cost), timlet.SGD(0)).step(X * 1e4, y))


def test_sample_weights_in_a_step():
    trainer, w = timlet.Trainer(bare(L.SoftmaxCost()), timlet.SGD(0), 12, shards=2), np.arange(12.0)
    plain, found = trainer.step(X, CLASSES), trainer.step(X, CLASSES, w)
    each = lambda x: entropy(x, as_torch(CLASSES), reduction="none").mean(1)  # noqa: E731
    wanted = check_trace(trainer.snapshot().arrays, lambda x: (each(x) * as_torch(w)).mean())
    assert found == pytest.approx(wanted, rel=1e-5)
    assert trainer.step(X, CLASSES) == plain


def test_sample_weights_follow_their_samples_past_the_hold_out():
    x, w = np.zeros((200, 1)), RANDOM.choice([1e4, 9e4], 200)
    net = timlet.Network([L.Dense(1), L.SigmoidCost()], (1,))
    timlet.Trainer(net, timlet.SGD(2), 200, metrics=["f1"]).fit(x, w > 1e4, sample_weight=w, epochs=60, progress=False)
    assert net.predict(x[:1]).item() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("shards", [1, 2])
def test_mixup_scores_a_blend_on_both_labels(shards):
    net = timlet.Network([L.Dense(3), L.SoftmaxCost(W.tolist())], (400,), scaling=None)
    y = np.arange(400) % 3
    trainer = timlet.Trainer(net, timlet.SGD(0), 400, shards=shards, augment=timlet.Augment(mixup=0.4))
    trainer.fit(np.eye(400), y, epochs=1)
    arrays, (head,) = trainer.snapshot().arrays, net.heads
    raw, share, rest = arrays["input/raw"], arrays[f"{head}/sample_weight"], arrays[f"{head}/mixed_weight"]
    a, b = (as_torch(arrays[f"{head}/{slot}"]).long() for slot in ("label", "mixed_label"))
    soft = F.one_hot(a) * as_torch(share)[:, None] + F.one_hot(b) * as_torch(rest)[:, None]
    np.testing.assert_allclose(raw @ np.eye(3)[y], soft, atol=1e-6)
    check_trace(arrays, lambda x: F.cross_entropy(x, soft, weight=W, reduction="sum") / W[a].sum())
    drawn = RANDOM.beta(0.4, 0.4, 100_000)
    assert np.quantile(share, [0.25, 0.5, 0.75]) == pytest.approx(
        np.quantile(np.maximum(drawn, 1 - drawn), [0.25, 0.5, 0.75]), abs=0.04
    )


@pytest.mark.parametrize(("outputs", "kind"), [(1, L.SigmoidCost), (2, L.SoftmaxCost)])
def test_class_weights_by_name_or_balanced(outputs, kind, tmp_path):
    wanted = pytest.importorskip("sklearn.utils").compute_class_weight("balanced", classes=np.unique(KINDS), y=KINDS)
    costs = []
    for weights in ("balanced", {"rare": wanted[1], "common": wanted[0]}, wanted, None):
        net = timlet.Network([L.Dense(outputs), kind(class_weights=weights)], (4,))
        timlet.Trainer(net, timlet.SGD(0.1)).fit(TABLE, KINDS, epochs=2)
        costs.append(timlet.load(net.save(tmp_path / "net")).evaluate(TABLE, KINDS).cost)
    assert costs[0] == costs[1] == costs[2] != costs[3]


RUNS = {
    "own": (Quartic(), TABLE[:, :2], {}),
    "own classes": (Hinge(), KINDS, {"augment": timlet.Augment(mixup=0.2, noise=0.1)}),
    "huber": (L.Huber(), TABLE[:, :2], {"augment": timlet.Augment(mixup=1)}),
    "balanced": (L.SoftmaxCost("balanced", focal=2), KINDS, {"metrics": ["auc"]}),
}


@pytest.mark.parametrize("name", RUNS)
def test_it_resumes_replays_quantizes_and_exports(name, tmp_path):
    cost, y, keys = RUNS[name]

    def train(run, epochs):
        net = timlet.Network([L.Dense(8), L.ReLU(), L.Dense(2), cost], (4,))
        trainer = timlet.Trainer(net, timlet.Adam(0.02), 16, tmp_path / run, shards=2, **keys)
        return net, trainer.fit(TABLE, y, epochs=epochs, sample_weight=np.arange(90)).history

    net, history = train("whole", 4)
    train("broken", 2)
    train("broken", 4)
    assert history[-1].train_cost < history[0].train_cost
    last = f"step-{history[-1].step:08d}"
    assert files_of(tmp_path / "whole" / last) == files_of(tmp_path / "broken" / last)
    assert timlet.replay(tmp_path / "whole").difference is None
    with pytest.raises(TimletError, match="not the same"):
        timlet.Trainer.load(tmp_path / "whole").fit(TABLE, y, epochs=5)
    np.testing.assert_allclose(timlet.quantize(net, (TABLE, y)).network.predict(TABLE), net.predict(TABLE), atol=0.2)
    pytest.importorskip("onnx")
    timlet.export(net, tmp_path / "m.onnx")
    np.testing.assert_allclose(timlet.import_model(tmp_path / "m.onnx").predict(TABLE), net.predict(TABLE), atol=1e-5)


def test_a_cost_and_an_optimizer_of_ones_own_resume_together_in_two_shards(tmp_path):
    for run, epochs in (("whole", 4), ("broken", 2), ("broken", 4)):
        trainer = timlet.Trainer(bare(Quartic(), (4,)), Sign(learning_rate=1e-3), 16, tmp_path / run, shards=2)
        history = trainer.fit(TABLE, TABLE, epochs=epochs).history
    assert history[-1].train_cost < history[0].train_cost
    assert_same_end(tmp_path / "whole", tmp_path / "broken")


def test_a_cost_of_ones_own_is_logged_and_checked():
    net = bare(Quartic(), (4,))
    wanted = ((net.predict(TABLE) - TABLE) ** 4).mean()
    assert timlet.Trainer(net, timlet.SGD(0)).step(TABLE, TABLE) == pytest.approx(wanted, rel=1e-5)
    timlet.check_gradients(Quartic(), (4,))
    timlet.check_gradients(Hinge(), (4,))

    class Halved(Quartic, type="halved"):
        def gradient(self, x, target):
            return super().gradient(x, target) / 2

    class Summed(Quartic, type="summed"):
        def cost(self, x, target):
            return super().cost(x, target).sum()

    with pytest.raises(TimletError, match="slope"):
        timlet.check_gradients(bare(Halved(), (4,)))
    with pytest.raises(TimletError, match=r"Summed.cost must return the shape \(90,\)"):
        bare(Summed(), (4,)).evaluate(TABLE, TABLE)


@pytest.mark.parametrize(("base", "method"), [(CostLayer, "score"), (timlet.Cost, "forward"), (L.Huber, "cost")])
def test_a_subclass_that_would_not_be_called_is_refused(base, method):
    with pytest.raises(TimletError, match=r"timlet\.Cost|never be called"):
        type("Trap", (base,), {method: lambda self, f: None})


@pytest.mark.parametrize(
    ("cost", "y", "weights", "message"),
    [
        (L.SoftmaxCost(), SOFT, None, "soft_labels"),
        (L.SoftmaxCost(soft_labels=True), NUMBERS, None, "add up to 1"),
        (L.SoftmaxCost({"7": 2}), CLASSES, None, "no class '7'"),
        (L.SoftmaxCost("balanced"), CLASSES, None, "learned by fit"),
        (L.SoftmaxCost(), CLASSES, [1, 2], "each of 12 samples"),
        (L.SoftmaxCost(), CLASSES, [1] * 11 + [np.nan], "sample 11 has the weight nan"),
    ],
)
def test_refusals(cost, y, weights, message):
    with pytest.raises(TimletError, match=message):
        timlet.Trainer(bare(cost), timlet.SGD(0)).step(X, y, weights)


def test_the_manuals_student_learns_from_its_teacher(capsys):
    (example,) = (block for block in code_blocks("docs/reference/training.md", "python") if "teacher" in block)
    assert len(example.splitlines()) <= 15
    exec(example, {})
    assert float(capsys.readouterr().out) > 0.88
