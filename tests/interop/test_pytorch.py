"""Models that the installed PyTorch exports or saves, against its own outputs."""

from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.interop.support import assert_close, imported_outputs, types_of
from timlet import TimletError

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters warn about themselves


def module(torch, forward, **layers):
    model = type("Model", (torch.nn.Module,), {"forward": forward})()
    for name, layer in layers.items():
        model.add_module(name, layer)
    for name, values in model.state_dict().items():
        if values.ndim == 1:
            values.uniform_(0.5, 1.5) if "var" in name else values.normal_(0, 0.5)
    return model.eval()


def classifier(torch, nn, f):
    def forward(m, x):
        x = f.relu(m.bn(m.conv1(f.pad(x, (0, 1, 1, 1)))))  # "same" at stride 2
        x = f.max_pool2d(f.relu6(m.conv2(x)), 3, 2, ceil_mode=True)
        x = m.norm(f.dropout(f.leaky_relu(m.fc1(x.view(x.size(0), -1)), 0.1), 0.5, False))
        return f.log_softmax(m.fc2(x), 1)

    layers = {
        "conv1": nn.Conv2d(3, 6, 3, 2),
        "bn": nn.BatchNorm2d(6),
        "conv2": nn.Conv2d(6, 12, 3, 1, "same", groups=6),
    }
    return module(torch, forward, **layers, fc1=nn.Linear(144, 9), norm=nn.BatchNorm1d(9), fc2=nn.Linear(9, 4)), (
        3,
        13,
        16,
    )


def mobile(torch, nn, f):
    def forward(m, x):
        x = f.hardswish(m.stem((x - torch.tensor([0.1, 0.2, 0.3]).view(1, 3, 1, 1)) / 0.25))
        y = f.silu(m.grouped(x))
        x = x + y * f.hardsigmoid(m.excite(f.adaptive_avg_pool2d(y, 1)))
        x = torch.cat([f.avg_pool2d(x, 3, 2, 1), f.max_pool2d(f.elu(x), 3, 2, 1)], 1)
        x = x + f.pad(y[:, :, ::2, ::2], (0, 0, 0, 0, 4, 4)) + torch.cat(x.chunk(2, 1)[::-1], 1)
        n, c, h, w = x.shape
        x = x.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, c, h, w)  # a channel shuffle
        return m.fc(m.prelu(m.mix(x)).mean((2, 3))).softmax(-1)

    layers = {"stem": nn.Conv2d(3, 8, 3, 2, 1), "grouped": nn.Conv2d(8, 8, 3, 1, 2, 2, 2), "excite": nn.Conv2d(8, 8, 1)}
    return module(torch, forward, **layers, mix=nn.Conv2d(16, 5, 1), prelu=nn.PReLU(5), fc=nn.Linear(5, 3)), (3, 12, 9)


def signal(torch, nn, f):
    def forward(m, x):
        x = f.max_pool1d(f.gelu(m.conv(x)), 2).transpose(1, 2)
        return m.fc2(m.norm(m.fc1(x)).flatten(1).clamp(-0.5, 1.0))

    layers = {
        "conv": nn.Conv1d(2, 5, 4, 2, 1),
        "fc1": nn.Linear(5, 6),
        "norm": nn.LayerNorm(6),
        "fc2": nn.Linear(30, 3),
    }
    return module(torch, forward, **layers), (2, 21)


def decoder(torch, nn, f):
    def forward(m, x):
        x = f.interpolate(m.up(torch.tanh(m.fc(x)).view(-1, 4, 2, 3)), scale_factor=2)
        return torch.sigmoid(f.pixel_shuffle(m.conv(x), 2))

    layers = {"fc": nn.Linear(5, 24), "up": nn.ConvTranspose2d(4, 3, 3, 2, 1, 1), "conv": nn.Conv2d(3, 8, 3)}
    return module(torch, forward, **layers), (5,)


EXPORTERS = {
    "torchscript": {"dynamo": False, "opset_version": 20},
    "torchscript-free-batch": {"dynamo": False, "opset_version": 20, "dynamic_axes": {"x": {0: "batch"}}},
    "torchscript-opset-9": {"dynamo": False, "opset_version": 9},
    "dynamo": {"dynamo": True},
    "dynamo-free-batch": {"dynamo": True, "dynamic_shapes": [{0: "batch"}]},
}
CASES = [(classifier, name) for name in EXPORTERS] + [
    (build, name) for build in (mobile, signal, decoder) for name in ("torchscript-free-batch", "dynamo")
]


@pytest.mark.parametrize(("build", "exporter"), CASES)
def test_it_agrees_with_pytorch(torch, build, exporter):
    pytest.importorskip("onnxscript", reason="onnxscript is not installed; `make peers` installs it")
    torch.manual_seed(0)
    model, shape = build(torch, torch.nn, torch.nn.functional)
    x = torch.randn(3, *shape)
    example = x[: 2 if "free" in exporter else 1]
    torch.onnx.export(model, (example,), "model.onnx", input_names=["x"], verbose=False, **EXPORTERS[exporter])
    network, y = imported_outputs("model.onnx", x.numpy())
    assert_close(y, model(x).detach().numpy())
    assert network.input_shape == (*shape[1:], shape[0])
    if build is classifier:
        assert "permute" not in types_of(network)
        assert {"conv2/weights", "fc1/weights"} <= set(network.parameters)


RECIPE = """
layer = [
    { name = "first", type = "conv2d", filters = 4, kernel = [3, 2], stride = 2, padding = 1 },
    { name = "bn", type = "batch_norm" },
    { type = "depthwise_conv2d", kernel = 3, multiplier = 2, bias = false },
    { type = "avg_pool", size = 2, padding = 1 },
    { type = "flatten" },
    { type = "batch_norm" },
    { type = "relu" },
    { name = "fc1", type = "dense", units = 5 },
    { name = "fc3", type = "dense", units = 5 },
    { name = "fc2", type = "dense", units = 5 },
]
network = { input_shape = [9, 12, 3] }
"""


def save_weights(torch, dtype=None):
    from safetensors.torch import save_file

    nn = torch.nn
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(4, 8, 3, groups=4, bias=False), nn.AvgPool2d(2, padding=1), nn.Flatten())
    layers = {"conv": nn.Conv2d(3, 4, (3, 2), 2, 1), "bn": nn.BatchNorm2d(4), "body": body, "flat": nn.BatchNorm1d(48)}
    layers |= {"fc1": nn.Linear(48, 5), "fc2": nn.Linear(5, 5), "fc3": nn.Linear(5, 5)}
    model = module(torch, lambda m, x: m.fc2(m.fc3(m.fc1(m.flat(m.body(m.bn(m.conv(x)))).relu()))), **layers)
    save_file(model.to(dtype).state_dict(), "weights.safetensors")
    return model.float()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_state_dict_goes_into_a_recipe(torch, dtype):
    model, x = save_weights(torch, getattr(torch, dtype)), torch.randn(4, 3, 9, 12)
    Path("recipe.toml").write_text(RECIPE)
    network = timlet.import_model("weights.safetensors", recipe="recipe.toml")
    assert network.scaling == "none"
    assert_close(network.predict(x.permute(0, 2, 3, 1).numpy()), model(x).detach().numpy())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('name = "fc3", ', "", r"layers: dense2 \(weight 5x5, bias 5\); and of the file's: fc3 \(bias 5, weight 5x5\)"),
        ("bias = false", "bias = true", r"the file's: body.0 \(weight 8x1x3x3\)"),
        ("[3, 2], stride = 2, padding = 1", '3, stride = 2, padding = "same"', "PyTorch pads both sides alike"),
    ],
)
def test_a_recipe_that_does_not_fit_is_refused(torch, old, new, message):
    save_weights(torch)
    Path("recipe.toml").write_text(RECIPE.replace(old, new))
    with pytest.raises(TimletError, match=message):
        timlet.import_model("weights.safetensors", recipe="recipe.toml")


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    ("extent", "size", "stride", "is_clear"),
    [(8, 3, 1, True), (7, 3, 2, True), (8, 2, 2, True), (8, 3, 2, False), (9, 3, 3, False), (7, 2, 2, False)],
)
def test_a_pool_with_same_padding_is_pytorchs_or_refused(torch, kind, extent, size, stride, is_clear):
    from safetensors.torch import save_file

    conv, x = torch.nn.Conv2d(3, 4, 1), torch.randn(2, 3, extent, extent)
    save_file(torch.nn.ModuleDict({"conv": conv}).state_dict(), "weights.safetensors")
    Path("recipe.toml").write_text(f"""
        network = {{ input_shape = [{extent}, {extent}, 3] }}
        layer = [
            {{ type = "conv2d", filters = 4, kernel = 1 }},
            {{ type = "{kind}_pool", size = {size}, stride = {stride}, padding = "same" }},
        ]
    """)
    if is_clear:
        pooled = getattr(torch.nn.functional, f"{kind}_pool2d")(conv(x), size, stride, (size - 1) // 2)
        network = timlet.import_model("weights.safetensors", recipe="recipe.toml")
        assert_close(network.predict(x.permute(0, 2, 3, 1).numpy()), pooled.detach().permute(0, 2, 3, 1).numpy())
    else:
        with pytest.raises(TimletError, match='"same" pads'):
            timlet.import_model("weights.safetensors", recipe="recipe.toml")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_is_not_opened(torch, zipped):
    torch.save({"weights": np.zeros(3)}, "model.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(TimletError, match=r"pickle.*torch\.onnx\.export.*save_file"):
        timlet.import_model("model.pt")
