import numpy as np
import pytest

import timlet
from tests.support import small_network, small_trainer
from timlet import TimletError
from timlet.io.copies import export_hdf5


def test_diff_finds_the_first_changed_bit():
    a, b = small_network(), small_network()
    a.parameters["conv1/bias"][0] = b.parameters["conv1/bias"][0] = np.nan
    assert timlet.diff(a.snapshot(), b.snapshot()).equal
    b.parameters["dense1/bias"][3] = -0.0
    b.parameters["dense1/weights"][[5, 9], 2] += 0.5
    result = timlet.diff(a.save("a"), b.save("b"))
    assert not result.equal
    found = [(d.name, d.index, d.count) for d in result.arrays]
    assert found == [("dense1/weights", (5, 2), 2), ("dense1/bias", (3,), 1)]
    assert result.arrays[0].largest == pytest.approx(0.5)


def test_one_changed_weight_comes_first_and_its_effects_follow_in_the_order_of_execution(digits, command):
    trainer = small_trainer()
    trainer.step(digits.train.x[:9], digits.train.y[:9])
    trainer.save("a")
    trainer.network.parameters["dense1/weights"][17, 4] += 1
    export_hdf5(trainer.snapshot(), "b.h5", 3)
    names = [array.name for array in timlet.diff("a", "b.h5").arrays]
    assert names[:3] == ["dense1/weights", "dense1/feature_map", "softmax_cost1/feature_map"]
    assert names[-4:] == ["conv1/gradient", "conv1/weights_gradient", "conv1/bias_gradient", "input/gradient"]
    assert "at [17, 4]; 1 of 960 values" in command("diff a b.h5", status=1).out


@pytest.mark.parametrize(
    ("values", "sizes", "enough", "too_little"),
    [
        ((1, 1 + 3 * 2.0**-23), (3 * 2.0**-23, 3 * 2.0**-23, 3), {"ulp": 3}, {"ulp": 2}),
        ((-(2.0**-149), 2.0**-148), (3 * 2.0**-149, 1.5, 3), {"ulp": 3}, {"ulp": 2}),
        ((3, 4), (1, 0.25, 1 << 22), {"rtol": 0.25}, {"rtol": 0.24}),
        ((3, 4), (1, 0.25, 1 << 22), {"atol": 0.6, "rtol": 0.1}, {"atol": 0.9}),
        ((0.0, -0.0), (0, 0, 0), {"atol": 0}, {}),
        ((1, np.inf), (np.inf, np.inf, None), None, {"rtol": 9, "ulp": 1 << 40}),
        ((np.nan, 1), (np.inf, np.inf, None), None, {"atol": 9, "ulp": 1 << 40}),
    ],
)
def test_sizes_and_tolerances(values, sizes, enough, too_little):
    a, b = small_network().snapshot(), small_network().snapshot()
    a.arrays["conv1/bias"][2], b.arrays["conv1/bias"][2] = values
    (found,) = timlet.diff(a, b, **too_little).arrays
    assert (found.largest, found.largest_relative, found.largest_ulp) == (
        *(pytest.approx(size, 1e-6, 0) for size in sizes[:2]),
        sizes[2],
    )
    assert enough is None or timlet.diff(a, b, **enough).equal
    with pytest.raises(TimletError, match="atol must be a finite number"):
        timlet.diff(a, b, atol=np.nan)


def test_diff_lists_settings_and_compares_the_levels_that_both_have(digits):
    trainer = small_trainer()
    trainer.fit(digits, epochs=1)
    across = timlet.diff(trainer.save("three"), trainer.network.save("two"))
    assert (across.equal, across.level, across.compared) == (True, 2, 4)
    result = timlet.diff(small_trainer().save("a", 1), small_trainer(batch_size=5, name="b").save("b", 1))
    assert result.settings == ["network.name: 'network' against 'b'", "training.batch_size: 100 against 5"]


def test_two_runs_part_at_the_epoch_where_one_changed(digits, command):
    small_trainer("a").fit(digits, epochs=2)
    command("resume a --out b --epochs 4 --set learning_rate=0.01000001")
    command("resume a --epochs 4")
    assert "The metrics part at epoch 3" in command("diff a b", status=1).out
    loose = timlet.diff("a", "b", rtol=0.01)
    assert loose.parting is None
    assert loose.settings[0] == "training.optimizer.learning_rate: 0.01 against 0.01000001"
    assert "state.best.score" in str(timlet.diff("a", "b").settings)
    assert "state.best.score" not in str(loose.settings)
    assert timlet.diff("a/step-00000052", "b/step-00000052").parting.epoch == 3
