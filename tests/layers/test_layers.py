import numpy as np
import pytest

import timlet
from tests.support import assert_same_end
from timlet import Parameter, Spec, TimletError, check_gradients
from timlet import layers as L


class LearnedSlope(timlet.Layer, type="learned_slope"):
    start: float = 0.25

    def declare(self, x):
        return Spec(output=x, parameters={"slope": Parameter(x[-1:], init=self.start)})

    def forward(self, f):
        f.y[...] = np.where(f.x > 0, f.x, f.slope * f.x)

    def backward(self, f):
        f.dx[...] = np.where(f.x > 0, f.dy, f.slope * f.dy)
        f.dslope[...] = (f.dy * np.minimum(f.x, 0)).reshape(-1, f.slope.size).sum(0)


@pytest.mark.parametrize(
    ("extent", "kernel", "stride", "pads"),
    [
        (32, 3, 1, (1, 1)),
        (32, 3, 2, (0, 1)),
        (33, 3, 2, (1, 1)),
        (49, 10, 2, (4, 5)),
        (8, 1, 2, (0, 0)),
        (2, 4, 1, (1, 2)),
    ],
)
def test_same_pads_as_keras_does(extent, kernel, stride, pads):
    (node,) = timlet.Network([L.Conv2D(1, kernel, stride, "same")], (extent, extent, 1)).nodes
    assert node.layer.padding == pads + pads
    assert node.spec.output[0] == -(-extent // stride)


def test_the_first_of_equal_maxima_gets_the_gradient():
    trainer = timlet.Trainer(timlet.Network([L.MaxPool(2), L.Dense(2), L.SoftmaxCost()], (2, 2, 1)), timlet.SGD(0.0), 1)
    trainer.step([[[0, 5], [5, 5]]], [0])
    assert np.flatnonzero(trainer.snapshot().arrays["input/gradient"]).tolist() == [1]


@pytest.mark.parametrize("layer", [L.ReLU(), L.MaxPool(2), L.AvgPool(2), L.Conv2D(1, 2), L.SoftmaxCost()], ids=repr)
def test_nan_propagates_from_any_position(layer):
    x = np.ones((8, 8))
    np.fill_diagonal(x, np.nan)
    assert np.isnan(timlet.Network([layer], (2, 2, 2)).predict(x)).reshape(8, -1).any(1).all()


@pytest.mark.parametrize("classes", [31, 32, 47, 1001])
def test_a_softmax_over_many_classes_finds_the_largest_anywhere_and_keeps_a_nan(classes):
    network = timlet.Network([L.SoftmaxCost()], [classes], scaling=None)
    x = (np.random.default_rng(0).normal(-500, 3, (classes, classes)) + np.eye(classes) * 20).astype(np.float32)
    expected = np.exp(x.astype(float) + 500)
    np.testing.assert_allclose(network.predict(x), expected / expected.sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_array_equal(network.predict(x + np.eye(classes) * 200).diagonal(), 1)
    assert np.isnan(network.predict(np.where(np.eye(classes), np.nan, x))).all()


def test_softmax_survives_huge_inputs():
    network = timlet.Network([L.SoftmaxCost()], (3,))
    assert network.predict([[1e30, -1e30, 0]]).tolist() == [[1, 0, 0]]
    assert network.evaluate([[1000, 0, 0]], [1]).cost == 1000


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.Dense(0), "units must be a whole number from 1"),
        (lambda: L.Dense(2.5), "units must be a whole number"),
        (lambda: L.Dense(True), "units must be a whole number"),
        (lambda: L.Conv2D(4, (3, 3, 3)), r"kernel must be .* \[rows, columns\], not \(3, 3, 3\)"),
        (lambda: L.Conv2D(4, 3, padding="full"), 'padding must be "valid", "same", a number'),
        (lambda: L.MaxPool(2, stride=0), "stride must be"),
        (lambda: L.ReLU(name=""), "name must be text"),
        (lambda: LearnedSlope("steep"), "start can't be 'steep'"),
    ],
)
def test_bad_settings_are_refused_at_once(make, message):
    with pytest.raises(TimletError, match=message):
        make()


def test_settings_take_numpy_values_and_lists():
    assert L.Conv2D(np.int64(4), [3, np.int32(2)], padding=np.arange(4)) == L.Conv2D(4, (3, 2), padding=(0, 1, 2, 3))


def test_a_numpy_layer_has_sound_gradients():
    check_gradients(LearnedSlope(), (3, 2, 5))


def test_a_numpy_layer_trains_and_resumes_exactly(digits):
    def trainer(run):
        layers = [L.Conv2D(4, 3), LearnedSlope(0.5), L.Dense(10), L.SoftmaxCost()]
        return timlet.Trainer(timlet.Network(layers, (8, 8, 1)), timlet.Adam(0.01), 100, run)

    assert trainer("whole").fit(digits, epochs=4).test.accuracy > 0.9
    trainer("broken").fit(digits, epochs=1)
    timlet.Trainer.load("broken").fit(epochs=4)
    assert_same_end("whole", "broken")
    assert (timlet.load("whole").parameters["learned_slope1/slope"] != 0.5).all()


def test_a_numpy_pass_in_a_subclass_of_a_built_in_layer_runs_every_time():
    class Doubled(L.ReLU, type="doubled"):
        def forward(self, f):
            f.y[...] = 2 * f.x

    network = timlet.Network([Doubled()], (1,))
    assert [network.predict([[x]]).item() for x in (1, 2)] == [2, 4]


def test_assigning_to_a_frame_is_refused_rather_than_lost():
    class Forgetful(L.ReLU, type="forgetful"):
        def forward(self, f):
            f.y = f.x

    with pytest.raises(TimletError, match=r"write f\.y\[\.\.\.\] ="):
        timlet.Network([Forgetful()], (1,)).predict([[1]])


def test_returning_a_result_is_refused_rather_than_lost():
    class Returning(L.ReLU, type="returning"):
        def forward(self, f):
            return np.tanh(f.x)

    with pytest.raises(TimletError, match="forward returned a value"):
        timlet.Network([Returning()], (1,)).predict([[1]])


def test_a_backward_pass_may_add_to_its_gradients():
    class Adding(LearnedSlope, type="adding"):
        def backward(self, f):
            f.dx += np.where(f.x > 0, f.dy, f.slope * f.dy)
            f.dslope += (f.dy * np.minimum(f.x, 0)).sum(0)

    check_gradients(Adding(), (5,))


class Centre(timlet.Layer, type="centre"):
    def declare(self, x):
        return Spec(output=(np.prod(x),), statistics={"mean": Parameter(x, init=1)})

    def forward(self, f):
        f.y[...] = f.x - f.mean
        if f.training:
            f.next_mean[...] = (f.mean + f.x.mean(0)) / 2

    def backward(self, f):
        f.dx[...] = f.dy


def test_running_statistics_change_only_with_a_sound_step():
    network = timlet.Network([Centre(), L.Dense(2), L.SoftmaxCost()], (1,))
    trainer = timlet.Trainer(network, timlet.Adam())
    trainer.step([[4], [6]], [0, 1])
    network.predict([[100]])
    with pytest.raises(timlet.DivergedError):
        trainer.step([[np.nan]], [0])
    trainer.save("dump")
    assert network.parameters["centre1/mean"] == timlet.load("dump").parameters["centre1/mean"] == 3
    assert list(timlet.io.read("dump", level=2).arrays) == ["centre1/mean", "dense1/weights", "dense1/bias"]
    loaded = timlet.Trainer.load("dump")
    loaded.step([[9]], [0])
    assert loaded.network.parameters["centre1/mean"] == 6


@pytest.mark.parametrize(
    ("declare", "top", "message"),
    [
        (lambda x: Spec(x, {"w": Parameter(x), "w_gradient": Parameter(x)}), 1, "called 'w_gradient'"),
        (lambda x: Spec(x, {"x": Parameter(x)}), 1, "called 'x'"),
        (lambda x: Spec(x, kept={"z": timlet.Kept(x, np.complex64)}), 1, "can't hold an array of complex64"),
        (lambda x: Spec((x[0] / 2,)), 1, "the declared output must be a tuple of whole numbers"),
        (Spec, None, "can record top = None only if that is its default"),
    ],
)
def test_what_a_checkpoint_cant_hold_is_refused_before_training(declare, top, message):
    class Odd(timlet.Layer, type="odd"):
        top: float | None = 1.0

        def declare(self, x):
            return declare(x)

    with pytest.raises(TimletError, match=rf"layer 1 \(odd1\): .*{message}"):
        timlet.Network([Odd(top)], (3,))


@pytest.mark.parametrize(("padding", "pads"), [(1, (1, 1, 1, 1)), ([2, 0], (2, 2, 0, 0))])
def test_padding_may_be_given_for_both_sides_at_once(padding, pads):
    assert timlet.Network([L.Conv2D(1, 3, padding=padding)], (4, 4, 1)).nodes[0].layer.padding == pads
