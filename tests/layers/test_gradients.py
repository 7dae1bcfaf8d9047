import numpy as np
import pytest

import timlet
from tests.gradient_checker import check_gradients
from tests.support import random_network
from timlet import layers as L

CASES = [
    (L.Dense(5), (7,)),
    (L.Dense(17), (3, 2, 3)),
    (L.Conv2D(3, 3), (5, 6, 2)),
    (L.Conv2D(17, (2, 3), stride=(2, 1), padding="same"), (5, 4, 3)),
    (L.Conv2D(2, (3, 2), stride=(2, 3), padding=(0, 2, 3, 1)), (6, 5, 1)),
    (L.Conv2D(4, 1, stride=2), (3, 3, 19)),
    (L.MaxPool(2), (4, 6, 3)),
    (L.MaxPool((3, 2), stride=(2, 1)), (6, 5, 3)),
    (L.MaxPool(2, stride=3), (5, 2, 17)),
    (L.AvgPool(2), (5, 7, 3)),
    (L.AvgPool((2, 3), stride=(1, 2)), (3, 5, 17)),
    (L.ReLU(), (3, 5, 3)),
    (L.Flatten(), (3, 2, 5)),
    (L.Reshape((5, -1)), (3, 2, 5)),
    (L.SoftmaxCost(), (7,)),
    (L.SoftmaxCost(), (2, 3, 3)),
]


@pytest.mark.parametrize(("layer", "shape"), CASES, ids=[f"{layer.type}{shape}" for layer, shape in CASES])
def test_backward_is_the_derivative_of_forward(layer, shape):
    check_gradients(layer, shape)


def test_the_checker_covers_every_built_in_layer():
    built_in = {name for name, kind in L.Layer._family.items() if kind.__module__.startswith("timlet.")}
    assert {layer.type for layer, _ in CASES} == built_in


def test_the_checker_catches_a_wrong_backward():
    class Triple(L.Layer, type="wrong_triple"):
        def declare(self, x):
            return L.Spec(output=x)

        def forward(self, f):
            f.y[...] = 3 * f.x

        def backward(self, f):
            f.dx[...] = 2.97 * f.dy

    with pytest.raises(AssertionError, match="input/gradient"):
        check_gradients(Triple(), (4,))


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


@pytest.mark.parametrize("seed", range(60))
def test_every_traced_array_agrees_with_pytorch(twin, seed):
    torch = twin.torch
    network, x, y = random_network(np.random.default_rng(seed))
    trainer = timlet.Trainer(network, timlet.SGD(0.0), len(x))
    cost = trainer.step(x, y)
    ours = trainer.snapshot().arrays

    model = twin.torch_twin(network)
    maps = {"input": torch.tensor(x, dtype=torch.float64).movedim(-1, 1).requires_grad_()}
    for node, module in zip(network.nodes[:-1], model, strict=False):
        maps[node.name] = module(maps[node.source])
        maps[node.name].retain_grad()
    last = network.nodes[-1]
    costs = torch.nn.functional.cross_entropy(maps[last.source], torch.tensor(y), reduction="none")
    costs.mean().backward()

    def assert_close(name, got, expected):
        expected = expected.detach().numpy()
        np.testing.assert_allclose(got, expected, atol=2e-5 * np.abs(expected).max() + 1e-9, err_msg=name)

    assert cost == pytest.approx(costs.mean().item(), rel=1e-5)
    assert_close("cost", ours[f"{last.name}/cost"], costs.reshape(len(x), -1).mean(1))
    assert_close("predict", network.predict(x), maps[last.source].softmax(1).movedim(1, -1))
    for name, values in maps.items():
        assert_close(name, ours[f"{name}/feature_map"], values.movedim(1, -1))
        assert_close(f"{name}/gradient", ours[f"{name}/gradient"], values.grad.movedim(1, -1))
    for name, parameter in zip(network.parameters, model.parameters(), strict=True):
        assert_close(name, twin.to_torch_layout(ours[f"{name}_gradient"]).reshape(parameter.shape), parameter.grad)
