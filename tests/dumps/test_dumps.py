import numpy as np
import pytest

import timlet
from tests.support import flip_bit, small_network, small_trainer


def test_inspect_summarises_the_real_samples_of_a_short_batch(digits):
    trainer, x = small_trainer(), digits.train.x[:7]
    trainer.step(x, digits.train.y[:7])
    found = timlet.inspect(trainer.save("dump"))
    assert (found.level, found.state["step"], found.traced_samples, found.parameters) == (3, 1, 7, 60 + 970)
    (raw,) = (array for array in found.arrays if array.name == "input/raw")
    assert (raw.shape, raw.min, raw.max) == ((100, 8, 8, 1), 0, 16)
    assert (raw.mean, raw.std, raw.zeros) == pytest.approx((x.mean(), x.std(), np.mean(x == 0)))


def test_inspect_counts_values_that_are_not_finite():
    network = small_network()
    network.parameters["conv1/bias"][:] = np.nan, np.inf, 1, 2, 3, 4
    summary, _ = timlet.dumps.inspect_array(network.save("net"), "conv1/bias")
    assert (summary.non_finite, summary.max, summary.mean) == (2, 4, 2.5)


def test_verify_checks_every_checkpoint_of_a_run(digits):
    small_trainer("run").fit(digits, epochs=3)
    flip_bit("run/step-00000013/level3.bin", -1)
    verdicts = timlet.verify("run")
    assert [verdict.sound for verdict in verdicts] == [False, True, True]
    assert "level3.bin: the array 'trainer/history'" in verdicts[0].damage


def test_diff_finds_the_first_changed_bit():
    a, b = small_network(), small_network()
    a.parameters["conv1/bias"][0] = b.parameters["conv1/bias"][0] = np.nan
    assert timlet.diff(a.snapshot(), b.snapshot()).equal
    b.parameters["dense1/bias"][3] = -0.0
    b.parameters["dense1/weights"][[5, 9], 2] += 0.5
    result = timlet.diff(a.save("a"), b.save("b"))
    assert not result.equal
    assert [(d.name, d.index, d.count) for d in result.arrays] == [
        ("dense1/weights", (5, 2), 2),
        ("dense1/bias", (3,), 1),
    ]
    assert result.arrays[0].largest == pytest.approx(0.5)


def test_diff_lists_settings_and_compares_the_levels_that_both_have(digits):
    trainer = small_trainer()
    trainer.fit(digits, epochs=1)
    across = timlet.diff(trainer.save("three"), trainer.network.save("two"))
    assert (across.equal, across.level, across.compared) == (True, 2, 4)
    result = timlet.diff(small_trainer().save("a", 1), small_trainer(batch_size=5).save("b", 1))
    assert (result.equal, result.settings) == (False, ["training.batch_size: 100 against 5"])
