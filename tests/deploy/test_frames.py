import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import files_of, flip_bit, python
from timlet import layers as L
from timlet.deploy.frames import frames

PLANES = np.random.default_rng(0).integers(0, 256, (5, 3, 4, 6), np.uint8)  # five frames of 4 x 6, with three planes


@pytest.fixture
def network():
    PLANES.tofile("in.y")
    network = timlet.Network([L.Conv2D(2, 3), L.Dense(7), L.SoftmaxCost()], (4, 6, 3), scaling=timlet.Scaling(0, 99))
    network.save("net")
    return network


@pytest.mark.parametrize(
    ("options", "planes"),
    [
        ("", PLANES),
        ("--signed", PLANES.view(np.int8)),
        ("--bgr", PLANES[:, [2, 1, 0]]),
        ("--count 12", PLANES[np.arange(12) % 5]),
        ("--count 2", PLANES[:2]),
    ],
)
def test_outputs_are_those_of_predict(network, command, options, planes):
    found = json.loads(command(f"frames net --input in.y --output out.bin {options} --json").out)
    assert Path("out.bin").read_bytes() == network.predict(planes.transpose(0, 2, 3, 1)).tobytes()
    assert [frame["index"] for frame in found["frames"]] == list(range(found["count"])) == list(range(len(planes)))
    for frame in found["frames"]:
        assert frame["overhead"] == pytest.approx(100 * (1 - frame["compute_ms"] / frame["host_ms"]))
    times = [frame["host_ms"] for frame in found["frames"]]
    expected = np.quantile(times, [0.5, 0.99], method="inverted_cdf")
    assert list(found["host_ms"].values()) == pytest.approx(expected, rel=0.005)


def test_a_reference_names_the_first_frame_and_byte(network, command):
    command("frames net --input in.y --output ref.bin")
    line = "frames net --input in.y --reference ref.bin"
    for count in ("", "--count 3", "--count 11"):
        assert "the reference, byte for byte" in command(f"{line} {count}").out
    good = Path("ref.bin").read_bytes()
    flip_bit("ref.bin", 3 * 28 + 9)
    flip_bit("ref.bin", 4 * 28)
    assert "frame 3 differs at byte 9 (byte 93 of the reference): output 2 is" in command(line, status=1).out
    for content, words in ((good[:-3], "frame 4 differs at byte 25"), (good + b"x", "goes on after the last frame")):
        Path("ref.bin").write_bytes(content)
        assert words in command(line, status=1).out
    Path("ref.bin").write_bytes(bytes(7))  # as from this network in int8
    printed = " ".join(command(line, status=1).out.split())
    assert "with outputs in float32" in printed
    assert "Its 7 bytes are no whole number of outputs, each 7 float32" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--input short.y --output out.bin", "partial frame of 71 bytes; a frame of 4x6x3 has 72 bytes"),
        ("--input empty.y", "the file is empty"),
        ("--input net", "plain file"),
        ("--input in.y --output ./in.y", "in.y, which is being read"),
        ("--input in.y --reference nothing --output out.bin", "nothing: No such file"),
        ("--input in.y --count 0", "count"),
    ],
)
def test_bad_input_changes_nothing(network, command, words, message):
    Path("short.y").write_bytes(PLANES.tobytes()[:-1])
    Path("empty.y").touch()
    before = files_of(".")
    printed = command(f"frames net {words} --json", status=2)
    assert message in printed.err
    assert (printed.out, files_of(".")) == ("", before)


def test_memory_does_not_grow_with_the_file(network):
    Path("long.y").write_bytes(PLANES.tobytes() * 2000)
    frames(network, "in.y")
    tracemalloc.start()
    try:
        assert frames(network, "long.y", "out.bin").count == 10_000
        assert tracemalloc.get_traced_memory()[1] < 250_000  # the input is 720 kB, and the outputs 280 kB
    finally:
        tracemalloc.stop()


def test_a_network_trained_on_mnist_reads_tidls_digits(real_files, command):
    data = timlet.datasets.load(real_files / "data" / "t10k-images-idx3-ubyte.gz").reported()[1]
    layers = [L.Conv2D(16, 5), L.MaxPool(2), L.ReLU(), L.Conv2D(32, 5), L.MaxPool(2), L.ReLU(), L.Dense(10)]
    trainer = timlet.Trainer(timlet.Network([*layers, L.SoftmaxCost()], (28, 28, 1)), timlet.Adam(2e-3), run_dir="run")
    trainer.fit(*data, epochs=2)
    images = real_files / "frames" / "digits10_images_28x28.y"
    command(["frames", "run", "--input", images, "--output", "out.bin"])
    outputs = np.fromfile("out.bin", "<f4").reshape(10, 10)
    assert outputs.tobytes() == trainer.predict(np.fromfile(images, np.uint8).reshape(10, 28, 28, 1)).tobytes()
    labels = np.fromfile(real_files / "frames" / "digits10_labels_10x1.y", np.uint8)
    assert np.sum(outputs.argmax(1) == labels) >= 7


def test_a_full_disk_gives_a_message_and_leaves_nothing(network):
    frames(network, "in.y")  # so that its kernels are in the cache
    before = files_of(".")
    script = """
import resource, timlet.cli
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for count in ("5", "5000"):
    timlet.cli.main(["frames", "net", "--input", "in.y", "--output", "out.bin", "--quiet", "--count", count])
"""
    assert python("-B", "-c", script) == ("", "timlet: out.bin: File too large\n" * 2)
    assert files_of(".") == before


@pytest.mark.parametrize("output", ["net/level2.bin", "net.h5"])
def test_the_outputs_never_replace_a_network(command, output):
    timlet.Network([L.Dense(2)], [4]).save("net")
    command("export net --to hdf5 --out net.h5")
    Path("in.y").write_bytes(bytes(8))
    assert "another name" in command(f"frames net.h5 --input in.y --output {output}", status=2).err
    command("diff net net.h5")
