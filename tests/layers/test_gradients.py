import numpy as np
import pytest

import timlet
from tests.random_networks import random_network
from timlet import TimletError, check_gradients
from timlet import layers as L
from timlet.layers.integer.affine.sequences import MatrixProduct


class HardClip(L.Layer, type="hard_clip"):
    """What `Binarize((0.5, -1, 0), (True, False, True))` passes its gradient as."""

    def declare(self, x):
        return L.Spec(output=x)

    def forward(self, f):
        f.y[...] = np.clip(f.x - [0.5, -1, 0], -1, 1) * [1, -1, 1]


CASES = [
    (L.Dense(5), (7,)),
    (L.Dense(17, bias=False), (3, 2, 3)),
    (L.Conv2D(3, 3), (5, 6, 2)),
    (L.Conv2D(17, (2, 3), stride=(2, 1), padding="same"), (5, 4, 3)),
    (L.Conv2D(2, (3, 2), stride=(2, 3), padding=(0, 2, 3, 1), pad_value=1), (6, 5, 1)),
    (L.Conv2D(4, 1, stride=2), (3, 3, 19)),
    (L.Conv2D(3, 3, stride=(1, 2), padding="same", dilation=2, bias=False), (6, 7, 2)),
    (L.Conv2D(4, 5, stride=2, padding=(3, 1)), (11, 3)),
    (L.Conv1D(4, 3, padding=(4, 0), dilation=2), (11, 3)),
    (L.DepthwiseConv2D(3, padding="same"), (5, 4, 19)),
    (L.DepthwiseConv2D((3, 2), stride=2, dilation=(2, 1), multiplier=3), (8, 5, 2)),
    (L.DepthwiseConv2D(2, stride=3, bias=False), (9, 35)),
    (L.LSTM(5), (4, 3)),
    (L.LSTM(17, True, True, bias=False), (3, 2)),
    (L.GRU(5, True, reverse=True), (4, 3)),
    (L.GRU(3, bidirectional=True, reset_after=False), (4, 3)),
    (L.RNN(4, True), (3, 2)),
    (L.Masking(), (4, 3)),
    (L.Unmask(), (4, 3)),
    (L.Embedding(5, 19), (6,)),
    (L.MaxPool(2), (4, 6, 3)),
    (L.MaxPool((3, 2), stride=(2, 1), padding="same"), (6, 5, 3)),
    (L.MaxPool(2, stride=3), (5, 2, 17)),
    (L.MaxPool(3, 2, ceil_mode=True), (6, 3)),
    (L.AvgPool(2), (5, 7, 3)),
    (L.AvgPool((2, 3), stride=(1, 2), padding=1), (3, 5, 17)),
    (L.AvgPool(3, 2, 1, ceil_mode=True, count_padding=True), (6, 4, 2)),
    (L.GlobalAvgPool(), (3, 5, 17)),
    (L.GlobalMaxPool(), (7, 3)),
    (L.BatchNorm(), (3, 2, 5)),
    (L.BatchNorm(gamma=False), (9, 7, 3)),
    (L.BatchNorm(beta=False, epsilon=0.1), (19,)),
    (L.LayerNorm(), (2, 3, 19)),
    (L.LayerNorm(gamma=False, beta=False), (5,)),
    (L.GroupNorm(3), (2, 3, 18)),
    (L.InstanceNorm(gamma=False), (7, 3)),
    (L.L2Norm(), (2, 19)),
    (L.Attention(2), (5, 6)),
    (L.Attention(3, causal=True, head_size=2, bias=False), (4, 5)),
    (L.PositionEmbedding(), (5, 3)),
    (L.LRN(3, alpha=0.9, k=2), (2, 2, 19)),
    (L.Spectrum(7, 3), (20,)),
    (L.Spectrum(8, log=True, floor=1), (17, 3)),
    (L.LogMel(24, 5, 4, floor=0.5), (70, 2)),
    (L.MFCC(16, 16, 4, 3, floor=0.5), (50, 1)),
    (L.SpecAugment(2, 3, count=2), (7, 9, 2)),
    (L.Dropout(0.3), (5, 7)),
    (L.ReLU(), (3, 5, 3)),
    (L.ReLU(ceiling=0.7), (45,)),
    (L.LeakyReLU(-0.2), (45,)),
    (L.Sigmoid(), (45,)),
    (L.Tanh(), (45,)),
    (L.HardSwish(), (45,)),
    (L.ELU(0.5), (45,)),
    (L.Softplus(), (45,)),
    (L.Mish(), (45,)),
    (L.GELU(), (45,)),
    (L.GELU(approximate=True), (45,)),
    (L.Softmax(), (2, 19)),
    (L.LogSoftmax(), (2, 19)),
    (L.Rescale((1, -2, 3), 4), (5, 3)),
    (L.Binarize((0.5, -1, 0), (True, False, True)), (9, 3)),
    (L.ZeroPad((1, 0, 2, 3)), (2, 3, 2)),
    (L.Upsample((2, 3)), (2, 3, 5)),
    (L.Upsample(3), (4, 1)),
    (L.Resize((5, 2)), (3, 4, 19)),
    (L.Resize(7, align_corners=True), (4, 2)),
    (L.Permute((1, 0, 2)), (2, 3, 5)),
    (L.Permute((2, 0, 1)), (2, 3, 5)),
    (L.Slice(1, -1), (2, 19)),
    (L.Slice(1, step=2, axis=1), (2, 6, 3)),
    (L.Flatten(), (3, 2, 5)),
    (L.Reshape((5, -1)), (3, 2, 5)),
    (L.Add(), (2, 3), (2, 3), (2, 3)),
    (L.Multiply(), (2, 3), (2, 3)),
    (L.Multiply(), (2, 3, 19), (19,)),
    (L.Concat(), (2, 3), (2, 17), (2, 1)),
    (L.Concat(0), (2, 3), (1, 3)),
    (L.SoftmaxCost(), (7,)),
    (L.SoftmaxCost(), (2, 3, 3)),
    (L.SoftmaxCost((1, 0.2, 3), label_smoothing=0.2, ignore_label=1), (5, 3)),
    (L.SigmoidCost(), (2, 3)),
    (L.MeanSquaredError(), (2, 3)),
    (L.MeanAbsoluteError(), (2, 3)),
    (L.Huber(), (2, 3)),
]


@pytest.mark.parametrize("case", CASES, ids=[f"{layer.type}{shape}" for layer, shape, *_ in CASES])
def test_backward_is_the_derivative_of_forward(case):
    check_gradients(*case, stands_for=HardClip() if isinstance(case[0], L.Binarize) else None)


@pytest.mark.parametrize("shapes", [((2, 3, 5), (2, 5, 4)), ((1, 2, 17), (1, 17, 19))])
def test_the_product_of_two_feature_maps(shapes):
    check_gradients(MatrixProduct(), *shapes)


def test_the_checker_covers_every_built_in_layer():
    modules = {name: kind.__module__ for name, kind in L.Layer._family.items()}
    built_in = {name for name, module in modules.items() if module.startswith("timlet.") and ".integer" not in module}
    assert {layer.type for layer, *_ in CASES} == built_in


def test_the_checker_catches_a_wrong_backward():
    class Triple(L.Layer, type="wrong_triple"):
        def declare(self, x):
            return L.Spec(output=x)

        def forward(self, f):
            f.y[...] = 3 * f.x

        def backward(self, f):
            f.dx[...] = 2.97 * f.dy

    with pytest.raises(TimletError, match=r"wrong_triple: backward gives .* for dx at \[\d, \d\], but the slope"):
        check_gradients(Triple(), (4,))
    with pytest.raises(TimletError, match="wrong_triple1: backward gives"):
        check_gradients(timlet.Network([L.Dense(3), L.Binarize(), Triple()], (4,)))


@pytest.mark.parametrize(("y", "dx", "message"), [(0, np.inf, "dx that are not finite"), (np.nan, 0, "forward is not")])
def test_the_checker_refuses_what_is_not_finite(y, dx, message):
    class Wild(L.Layer, type="wild"):
        def declare(self, x):
            return L.Spec(output=x)

        def forward(self, f):
            f.y[...] = f.x + y

        def backward(self, f):
            f.dx[...] = f.dy
            f.dx[0, 0] += dx

    with pytest.raises(TimletError, match=message):
        check_gradients(Wild(), (4,))


def test_the_checker_passes_a_sound_network_with_a_label_for_each_pixel():
    check_gradients(timlet.Network([L.Conv2D(21, 1), L.SoftmaxCost()], (32, 32, 1)))


def test_the_checker_says_what_a_shape_is():
    with pytest.raises(TimletError, match="shape must be a tuple of whole numbers, not 3"):
        check_gradients(L.ReLU(), 3)


def test_dense_gives_the_cldnn_test_vector_in_the_inputs_shape():
    class GivenGradient(L.Layer, type="given_gradient"):
        def declare(self, x):
            return L.Spec(output=x)

        def forward(self, f):
            f.y[...] = f.x

        def backward(self, f):
            f.dx[...] = 1.5, 0.75, -2.25, 3

    network = timlet.Network([L.Dense(4), GivenGradient(), L.SoftmaxCost()], (1, 3, 1))
    by_output = [(1.5, 1, 0.5), (-1, 0, 0.5), (0.5, -0.5, -2), (-0.5, 1, 1.5)]
    network.parameters["dense1/weights"][...] = np.transpose(by_output).reshape(1, 3, 1, 4)
    trainer = timlet.Trainer(network, timlet.SGD(0.0), batch_size=1)
    trainer.step(np.ones((1, 1, 3, 1)), [0])
    assert trainer.snapshot().arrays["input/gradient"].tolist() == [[[[-1.125], [5.625], [10.125]]]]


@pytest.mark.parametrize("seed", range(120))
def test_every_traced_array_agrees_with_pytorch(twin, seed):
    torch = twin.torch
    network, x, y = random_network(np.random.default_rng(seed), dropout=False)
    model = twin.Twin(network)
    predicted = network.predict(x)
    trainer = timlet.Trainer(network, timlet.SGD(0.0), len(x))
    cost = trainer.step(x, y)
    ours = trainer.snapshot().arrays

    def assert_close(name, got, expected, scale=0.0):
        expected = expected.detach().numpy()
        np.testing.assert_allclose(got, expected, atol=1e-4 * max(np.abs(expected).max(), scale), err_msg=name)

    inputs = twin.to_torch(x, torch.float64).requires_grad_()
    assert_close("predict", predicted, model.eval().predict(inputs).movedim(1, -1))
    maps = model.train().feature_maps(inputs)
    for values in maps.values():
        values.retain_grad()
    expected = model.cost(maps[network.nodes[-1].sources[0]], twin.to_torch_labels(network, x, y, torch.float64))
    expected.backward()

    assert cost == pytest.approx(expected.item(), rel=1e-4)
    floor = 1e-3 * max(values.grad.abs().max().item() for values in maps.values())  # a true gradient may be zero
    for name, values in maps.items():
        assert_close(name, ours[f"{name}/feature_map"], values.movedim(1, -1), 0.01)
        assert_close(f"{name}/gradient", ours[f"{name}/gradient"], values.grad.movedim(1, -1), floor)
    for name, array in model.arrays.items():
        if array.requires_grad:  # before a batch norm, a bias has a gradient of zero, which is a sum of larger terms
            terms = np.abs(ours[f"{name.rpartition('/')[0]}/gradient"]).sum() / 100 if array.ndim == 1 else floor
            assert_close(name, twin.to_torch_layout(network, name, ours[f"{name}_gradient"]), array.grad, terms)
        else:
            assert_close(name, network.parameters[name], array)
