import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.deploy.networks import SHAPES, binary_network, float_network
from tests.deploy.reference_device import device_maps, misplaced
from timlet import deploy
from timlet.cli import main
from timlet.datasets import Split
from timlet.deploy.comparison import mistakes
from timlet.layers.integer.int8 import Dequantize, Int8Input
from timlet.tools.tracing import dump

# Those of a device with zero points are in test_compare_tflite.py.
CAUSES = [cause for cause in mistakes.CAUSES if cause.__name__ not in ("rounding", "saturation", "zero_point")]
WEIGHTED = {"conv2d", "depthwise_conv2d", "dense"}
PLACES = {
    "missing_bias": WEIGHTED,
    "transposed_weights": WEIGHTED,
    "missing_activation": {"relu", "lookup", "tanh", "leaky_relu"},
    **dict.fromkeys(("wrap_around", "truncation", "wrong_scale"), WEIGHTED | {"add", "multiply"}),
}


def dumped(network, x, name="dump"):
    return timlet.io.read(dump(network, Split(x, None), name, pick=range(len(x))))


def compared(snapshot, maps, suffix=".bin"):
    shutil.rmtree("device", ignore_errors=True)
    Path("device").mkdir()
    for name, values in maps.items():
        np.save(f"device/{name}.npy", values) if suffix == ".npy" else values.tofile(f"device/{name}.bin")
    return deploy.compare(snapshot, "device")


def places_for(cause, network, maps):
    for node in network.nodes:
        needs_image = cause in ("channels_first", "spatial_shift")
        fits = node.layer.type.removeprefix("int8_") in PLACES.get(cause, [node.layer.type.removeprefix("int8_")])
        if node.name in maps and fits and not (needs_image and min(node.spec.output[:-1], default=1) == 1):
            yield node.name


def first_changed(maps, sound):
    return next((name for name in maps if not np.array_equal(maps[name], sound[name])), None)


def noisy(maps, random, size=1e-4):
    return {name: (v + random.normal(0, size * v.std(), v.shape)).astype(np.float32) for name, v in maps.items()}


@pytest.mark.parametrize("cause", [cause.__name__ for cause in CAUSES])
def test_a_mistake_planted_in_an_int8_device_is_named(cause, quantised):
    random, outcomes = np.random.default_rng(list(cause.encode())), []
    for name in SHAPES:
        network, x = quantised(name)
        snapshot, sound = dumped(network, x), device_maps(network, x)
        for trial, layer in enumerate(random.permutation(list(places_for(cause, network, sound)))[:5]):
            maps = device_maps(network, x, cause, layer)
            if trial % 2:  # some files are missing
                maps = {key: values for key, values in maps.items() if key == layer or random.random() < 0.4}
            if first_changed(maps, sound):
                result = compared(snapshot, maps, random.choice([".bin", ".npy"]))
                outcomes.append(((result.first_layer, result.faulty_layer, result.cause), (layer, layer, cause)))
    misses = [(found, planted) for found, planted in outcomes if found != planted]
    assert len(outcomes) >= 8
    assert len(misses) <= 0.05 * len(outcomes), misses


def float_mistake(network, x, cause, layer):
    """The maps up to the layer that has the mistake."""
    network = copy.deepcopy(network)
    if cause == "missing_bias":
        network.parameters[f"{layer}/bias"][...] = 0
    if cause == "transposed_weights":
        weights = network.parameters[f"{layer}/weights"]
        weights[...] = weights.T.reshape(weights.shape)
    maps = network.feature_maps(x)
    source = next(node.sources[0] for node in network.nodes if node.name == layer)
    changed = {"missing_activation": maps[source], "wrong_scale": maps[layer] * 1.3}
    maps[layer] = changed.get(cause, misplaced(maps[layer], cause))
    return dict(list(maps.items())[: list(maps).index(layer) + 1])


@pytest.mark.parametrize("cause", [cause.__name__ for cause in CAUSES[2:] if cause.__name__ != "signedness"])
def test_a_mistake_planted_in_a_noisy_float_device_is_named(cause):
    random = np.random.default_rng(list(cause.encode()))
    for name in SHAPES:
        network, x = float_network(name, samples=3)
        snapshot = dumped(network, x)
        for layer in random.permutation(list(places_for(cause, network, network.feature_maps(x))))[:2]:
            result = compared(snapshot, noisy(float_mistake(network, x, cause, layer), random))
            assert (result.first_layer, result.cause) == (layer, cause), name


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("size", [0, 1e-7, 1e-4, 2e-3])
def test_float_noise_raises_no_alarm(name, size):
    network, x = float_network(name, samples=2)
    maps = noisy(network.feature_maps(x), np.random.default_rng(0), size)
    result = compared(dumped(network, x), maps)
    assert (result.first_layer, result.cause, len(result.layers)) == (None, None, len(maps))


def test_a_devices_own_integers_given_as_floats_are_noise_to_a_float_dump():
    network, x = float_network("lenet", samples=2)
    maps = {name: np.rint(values * 8) / 8 for name, values in network.feature_maps(x, ["conv1", "conv2"]).items()}
    result = compared(dumped(network, x), maps)
    assert result.first_layer is None
    assert min(match.error for match in result.layers) > 0.02


def test_single_steps_are_noise_and_other_damage_has_no_known_cause(quantised):
    (network, x), random = quantised("resnet"), np.random.default_rng(0)
    snapshot, maps = dumped(network, x), device_maps(network, x)
    assert {match.verdict for match in compared(snapshot, maps).layers} == {"same"}
    maps["conv2"] = (maps["conv2"] + random.choice([-1, 0, 0, 0, 1], maps["conv2"].shape)).clip(-128, 127).astype("i1")
    result = compared(snapshot, maps)
    assert (result.first_layer, [m.layer for m in result.layers if m.verdict != "same"]) == (None, ["conv2"])
    maps["conv3"].flat[7] ^= 64
    result = compared(snapshot, maps)
    assert (result.first_layer, result.cause, result.explanation) == ("conv3", "unknown", None)


@pytest.mark.parametrize(("cause", "layer"), [("transposed_weights", "conv1"), ("missing_bias", "conv2")])
def test_a_mistake_is_found_in_a_layer_that_has_no_file(cause, layer, quantised):
    network, x = quantised("resnet")
    maps = device_maps(network, x, cause, layer)
    result = compared(dumped(network, x), {name: maps[name] for name in ("relu3", "dense1")})
    assert (result.first_layer, result.faulty_layer, result.cause) == ("relu3", layer, cause)
    assert result.layers[1].verdict != "fault"


def test_nnoms_own_same_padding_is_recognised(quantised):
    network, x = quantised("resnet")
    snapshot = network.snapshot()
    next(table for table in snapshot.manifest["layer"] if table["name"] == "conv4")["padding"] = [1, 0, 1, 0]
    result = compared(dumped(network, x), device_maps(timlet.load(snapshot), x))
    assert (result.first_layer, result.cause) == ("conv4", "spatial_shift")
    assert "pads [1, 0, 1, 0]" in result.explanation


@pytest.mark.parametrize(
    ("cause", "fed"),
    [
        ("signedness", lambda x: x.astype(np.int8)),
        ("rgb_bgr", lambda x: x[..., ::-1]),
        ("wrong_scale", lambda x: x / 255),
        ("wrong_scale", lambda x: x * 0.8 + 11),
        ("channels_first", lambda x: np.moveaxis(x, -1, 1).reshape(x.shape)),
    ],
)
def test_mistakes_in_feeding_pixels(cause, fed):
    network = float_network("resnet")[0]
    x = np.random.default_rng(0).integers(256, size=(2, *network.input_shape), dtype=np.uint8)
    result = compared(dumped(network, x), network.feature_maps(fed(x)))
    assert (result.first_layer, result.cause) == ("input", cause)


def write_tidl(buffer, values, data_q=None):
    signed = values.min() < 0
    factor = (127 if signed else 255) / abs(values).max()
    height, width = values.shape[:2] if values.ndim == 3 else (1, len(values))
    stem = f"trace_dump_{buffer}_{width}x{height}"
    np.rint(np.moveaxis(values, -1, 0) * factor).astype(np.int8 if signed else np.uint8).tofile(f"tidl/{stem}.bin")
    if data_q:
        info = {"dataQ": factor * data_q, "minValue": values.min() * factor, "maxValue": values.max() * factor}
        Path(f"tidl/{stem}.info").write_text("".join(f"{key}: {round(value)}\r\n" for key, value in info.items()))


@pytest.mark.parametrize("data_q", [None, 256])
def test_tidl_traces_with_merged_layers_and_their_own_scales(data_q):
    network, x = float_network("resnet", samples=2)
    snapshot, maps, kept = dumped(network, x), network.feature_maps(x), ["input", "relu1", "relu3", "relu4", "dense1"]
    Path("tidl").mkdir()
    for buffer, name in enumerate(kept):
        write_tidl(buffer, maps[name][0], data_q)
    result = deploy.compare(snapshot, "tidl")
    assert ([match.layer for match in result.layers], result.samples, result.cause) == (kept, 1, None)
    write_tidl(0, maps["input"][0, ..., ::-1], data_q)
    result = deploy.compare(snapshot, "tidl")
    assert (result.first_layer, result.cause) == ("input", "rgb_bgr")


@pytest.mark.parametrize(("cause", "factor"), [("wrong_scale", 4), ("missing_activation", 1)])
def test_a_fault_does_not_change_how_data_q_is_read(cause, factor):
    network, x = float_network("lenet", samples=1)
    network.parameters["dense1/bias"][...] -= 1
    maps = network.feature_maps(x)
    Path("tidl").mkdir()
    wrong = maps["relu1" if cause == "wrong_scale" else "dense1"][0] * factor
    write_tidl(list(maps).index("relu1"), wrong, 256)
    result = deploy.compare(dumped(network, x), "tidl")
    assert (result.first_layer, result.cause) == ("relu1", cause)
    error = np.linalg.norm(wrong - maps["relu1"]) / np.linalg.norm(maps["relu1"])
    assert result.layers[0].error == pytest.approx(error, 0.02)


@pytest.mark.parametrize("form", ["npy", "raw", "tidl"])
@pytest.mark.parametrize("kind", ["float", "int8", "packed"])
def test_a_dumps_own_files_agree_exactly(kind, form, quantised, capsys):
    binary, x = binary_network(np.random.default_rng(0))
    network, x = {"float": float_network("signal"), "int8": quantised("lenet"), "packed": (deploy.pack(binary), x)}[
        kind
    ]
    np.save("x.npy", x[:4])
    assert main(["dump", str(network.save("net")), "--data", "x.npy", "--out", "dump", "--files", form]) == 0
    capsys.readouterr()
    assert main(["compare", "dump", "dump-layers", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["first_layer"], result["cause"], result["samples"]) == (None, None, 4)
    assert [match["verdict"] for match in result["layers"]] == ["same"] * (len(network.nodes) + 1)


def test_files_as_people_save_them(quantised):
    network, x = quantised("lenet")
    snapshot, maps = dumped(network, x), device_maps(network, x)
    Path("device").mkdir()
    maps["int8_input"][:1].tofile("device/input.bin")
    maps["conv1"][:1].tofile("device/CONV1.BIN")
    np.save("device/conv2.npy", np.asfortranarray(maps["conv2"][0].astype(">i4")))
    np.save("device/dense1.npy", maps["dense1"].astype(float))
    network.feature_maps(x)["dequantize"][:1].tofile("device/dense2.bin")
    Path("device/notes.txt").touch()
    Path("device/conv9.bin").touch()
    result = deploy.compare(snapshot, "device")
    assert ([match.verdict for match in result.layers], result.ignored_files) == (["same"] * 5, ["conv9.bin"])


@pytest.mark.parametrize("runs", [2, 3, 4, 5])
def test_files_that_several_runs_appended_to_are_refused(runs, quantised):
    network, x = quantised("lenet")
    with pytest.raises(timlet.TimletError, match="for each of the dump's 4 samples"):
        compared(dumped(network, x), {name: np.stack([v] * runs) for name, v in device_maps(network, x).items()})


def write_edgeai_traces(pattern, maps, kinds, most=127):
    for buffer, values in enumerate(maps):
        planes = np.moveaxis(values, -1, 0) if values.ndim == 3 else values.reshape(1, 1, -1)
        stem = pattern.format(buffer, planes.shape[0]) + f"_{planes.shape[2]:05}x{planes.shape[1]:05}"
        scale = most / abs(values).max()
        steps = np.rint(planes * scale)
        files = {".y": steps.astype("i1" if most == 127 else "<i2"), "_float.bin": (steps / scale).astype("<f4")}
        for kind in kinds:
            files[kind].tofile(f"tidl/{stem}{kind}")


@pytest.mark.parametrize(
    ("pattern", "kinds", "most"),
    [
        ("tidl_trace{:04}_00001_{:05}", [".y"], 127),
        ("tidl_trace{:04}_00001_{:05}", [".y"], 32767),
        ("tidl_trace_subgraph_0_{:04}_0001_0001_00001_{:05}", [".y", "_float.bin"], 127),
        ("infer_resnet18v1.txt_{:04}_{:05}", ["_float.bin"], 127),
    ],
)
def test_the_traces_of_edgeai_tidl_tools(pattern, kinds, most):
    network, x = float_network("resnet", samples=2)
    snapshot, kept = dumped(network, x), ["input", "relu1", "relu3", "relu4", "dense1"]
    maps = [network.feature_maps(x)[name][0] for name in ["input", *kept]]  # the input, before and after converting
    Path("tidl").mkdir()
    write_edgeai_traces(pattern, maps, kinds, most)
    result = deploy.compare(snapshot, "tidl")
    assert ([match.layer for match in result.layers], result.cause, len(result.ignored_files)) == (kept, None, 1)
    write_edgeai_traces(pattern, [values[..., ::-1] for values in maps[:2]], kinds, most)
    assert deploy.compare(snapshot, "tidl").cause == "rgb_bgr"


def test_tidls_bytes_belong_to_an_int8_layer(quantised):
    network, x = quantised("lenet")
    Path("tidl").mkdir()
    (device_maps(network, x)["dense2"][0] // 2).tofile("tidl/trace_dump_1_10x1.bin")
    result = deploy.compare(dumped(network, x), "tidl")
    assert (result.first_layer, result.cause) == ("dense2", "wrong_scale")


def test_nan_from_the_device_is_a_fault():
    network, x = float_network("lenet", samples=1)
    maps = network.feature_maps(x)
    maps["conv2"].flat[3] = np.nan
    result = compared(dumped(network, x), maps)
    assert (result.first_layer, result.cause) == ("conv2", "unknown")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("conv1.bin", b"123", "conv1.bin: it has 3 bytes, but the layer gives 14x12x6 = 1,008 values"),
        ("conv1.bin", b"", "it has 0 bytes"),
        ("conv1.npy", b"text", "conv1.npy: this is no sound .npy file"),
        ("other.bin", b"", "no file here is named after a layer"),
    ],
)
def test_bad_files_get_one_message(name, content, message, quantised, capsys):
    dumped(*quantised("lenet"))
    Path("device").mkdir()
    Path("device", name).write_bytes(content)
    assert main(["compare", "dump", "device"]) == 2
    assert message in capsys.readouterr().err


def test_a_checkpoint_without_samples_is_refused(quantised):
    with pytest.raises(timlet.TimletError, match=r"timlet\.dump\(\) makes"):
        deploy.compare(quantised("lenet")[0].save("int8"), ".")


def test_a_dump_of_a_fine_tuning_run_is_compared_as_its_int8_network():
    network, x = float_network("resnet")
    simulated = deploy.simulate(network, x, scheme="nnom").network
    snapshot, frozen = dumped(simulated, x[:4]), deploy.freeze(simulated)
    assert {match.verdict for match in compared(snapshot, device_maps(frozen, x[:4])).layers} == {"same"}
    result = compared(snapshot, device_maps(frozen, x[:4], "truncation", "conv2"))
    assert (result.first_layer, result.cause) == ("conv2", "truncation")


def test_the_bytes_of_four_samples_are_not_taken_for_one_of_floats():
    network = timlet.Network([Int8Input(dec=4, name="q"), Dequantize(4)], (8,), scaling=None)
    steps = np.random.default_rng(0).integers(50, 75, (4, 8)).astype(np.int8)  # as floats, these are near 1
    snapshot = dumped(network, steps / 16)
    assert (compared(snapshot, {"q": steps}).first_layer, deploy.compare(snapshot, "device").samples) == (None, 4)
    assert compared(snapshot, {"q": steps[:, ::-1]}).cause == "rgb_bgr"
    assert compared(snapshot, {"q": steps[:1] / np.float32(16)}).first_layer is None
