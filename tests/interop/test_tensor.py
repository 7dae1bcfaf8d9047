"""Views against NumPy's own reshapes and transposes."""

import numpy as np

import timlet
from timlet.interop.building.assembly import assemble
from timlet.interop.building.steps import Imported, ImportedHead, ImportedInput, Step
from timlet.interop.building.tensor import Tensor


def random_shape(random):
    factors = random.permutation([2, 2, 3, 3, 1, 5])
    cuts = np.sort(random.choice(np.arange(1, 6), random.integers(4), replace=False))
    return tuple(int(part.prod()) for part in np.split(factors, cuts))


def test_any_reshapes_and_transposes_give_numpys_order():
    random = np.random.default_rng(0)
    for _ in range(150):
        x = expected = np.arange(180.0).reshape(1, *random_shape(random))
        view = Tensor.of(start := Step(None, x.shape[1:]))
        for _ in range(random.integers(1, 5)):
            shape = (1, *random_shape(random))
            axes = (0, *(random.permutation(len(shape) - 1) + 1).tolist())
            view, expected = view.reshape(shape).transpose(axes), expected.reshape(shape).transpose(axes)
        inputs = {"x": ImportedInput(start, timlet.Input(start.shape))}
        network = assemble(Imported(inputs, {"y": ImportedHead(view.stored())}), "view")
        np.testing.assert_array_equal(network.predict(x), expected)


def test_a_transpose_that_is_undone_moves_nothing():
    start = Step(None, (4, 5, 6))
    there = Tensor.of(start).move_axis(-1, 1).reshape((1, 6, 20))
    assert there.reshape((1, 6, 4, 5)).move_axis(1, -1).stored() is start
    assert isinstance(there.stored().sources[0].layer, timlet.layers.Permute)
