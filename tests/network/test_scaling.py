import numpy as np
import pytest

import timlet
from tests.support import small_network, small_trainer
from timlet import layers as L


def fitted(x, **options):
    network = timlet.Network([L.Dense(2), L.SoftmaxCost()], x.shape[1:], **options)
    trainer = timlet.Trainer(network, timlet.SGD(), len(x))
    trainer.fit(x, np.arange(len(x)) % 2, epochs=1)
    return trainer


def test_the_first_fit_standardises_each_channel_and_only_centres_a_constant_one():
    x = np.random.default_rng(0).normal([3, -1e6, 0.1], [0.01, 50, 0], (9000, 2, 2, 3)).astype(np.float32)
    trainer = fitted(x)
    scaling, exact = trainer.network.scaling, x.astype(np.float64)
    np.testing.assert_allclose(scaling.mean, exact.mean((0, 1, 2)), rtol=2e-7)
    np.testing.assert_allclose(scaling.std, [*exact.std((0, 1, 2))[:2], 1], rtol=2e-7)
    seen = trainer.snapshot().arrays["input/feature_map"].astype(np.float64)
    np.testing.assert_allclose(seen.mean((0, 1, 2)), 0, atol=1e-3)
    np.testing.assert_allclose(seen.std((0, 1, 2)), [1, 1, 0], atol=1e-3)


def test_the_dtype_decides_nothing(digits):
    x = digits.train.x.reshape(-1, 64)
    first, *others = (fitted(x.astype(dtype)).network for dtype in (np.uint8, np.int64, np.float32, np.float64))
    for other in others:
        assert timlet.diff(first.snapshot(), other.snapshot()).equal
    assert np.array_equal(first.predict(x), first.predict(x.astype(np.float64)))


@pytest.mark.parametrize(("scaling", "seen"), [(None, 8), ("none", 8), (timlet.Scaling(mean=2, std=4), 1.5)])
def test_a_named_scaling_is_kept(scaling, seen):
    trainer = fitted(np.full((4, 3), 8), scaling=scaling)
    assert (trainer.snapshot().arrays["input/feature_map"] == seen).all()


def test_step_sets_no_scaling_and_a_later_fit_leaves_it_so(digits):
    trainer = small_trainer()
    trainer.step(digits.train.x[:9], digits.train.y[:9])
    trainer.fit(digits, epochs=1)
    assert trainer.network.scaling == "none"


def test_scaling_travels_with_the_checkpoint_and_is_never_learned_again(digits):
    trainer = small_trainer()
    trainer.fit(digits, epochs=1)
    loaded = timlet.load(trainer.network.save("net"))
    assert loaded.predict(digits.test.x).tobytes() == trainer.predict(digits.test.x).tobytes()
    timlet.Trainer(loaded, timlet.SGD()).fit(digits.test.x * 2.0, digits.test.y, epochs=1)
    assert loaded.scaling == trainer.network.scaling
    assert loaded.scaling.mean == pytest.approx([digits.train.x.mean()])


def test_a_scaling_must_fit_the_channels():
    with pytest.raises(timlet.TimletError, match="mean has 3 values, but the input's last axis has 1"):
        small_network(scaling=timlet.Scaling(mean=[1, 2, 3]))
    with pytest.raises(timlet.TimletError, match="std must be a number above 0"):
        timlet.Scaling(std=0)


def test_rounding_noise_in_a_constant_feature_is_not_blown_up():
    x = np.full((500, 1), 0.1, np.float32)
    x[7] = np.nextafter(x[7], 1)
    assert fitted(x).network.scaling.std == (1,)
