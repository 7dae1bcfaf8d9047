"""The one rule for what an output may replace, held against every command and function that writes."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy

import timlet
from tests.support import files_of, needs_posix, newest
from timlet import TimletError
from timlet import layers as L

X, Y = np.random.default_rng(0).normal(size=(40, 4)), np.arange(40) % 3

# A line that ends before the output's name, and the suffix that the name needs.
WRITERS = {
    "onnx": ("export run --to onnx --out", ""),
    "nnom": ("export run/int8 --to nnom --out", ".h"),
    "safetensors": ("export run --to safetensors --out", ""),
    "npz": ("export run --to npz --out", ""),
    "hdf5": ("export run --to hdf5 --out", ""),
    "checkpoint": ("export run --to checkpoint --out", ""),
    "import": ("import run/net.safetensors --out", ""),
    "quantize": ("quantize run --data data/train.npz --out", ""),
    "dump": ("dump run --data data/train.npz --out", ""),
    "layer files": ("dump run --data data/train.npz --out dump --files-out", ""),
    "report": ("report run --out", ".html"),
    "array": ("inspect run dense1/bias --out", ".npy"),
    "predict": ("predict run data/train.npz --out", ""),
    "frames": ("frames run --input data/frames --output", ""),
}
UNTOLD = ("array", "frames")
every_writer = pytest.mark.parametrize("writer", WRITERS)


def network():
    return timlet.Network([L.Dense(3), L.SoftmaxCost()], (4,))


@pytest.fixture(autouse=True)
def trainer():
    Path("data").mkdir()
    np.savez("data/train.npz", x=X, y=Y)
    np.savez("data/other.npz", x=X + 1, y=Y)
    Path("data/frames").write_bytes(bytes(range(8)))
    trainer = timlet.Trainer(network(), timlet.Adam(), 8, "run")
    trainer.fit("data/train.npz", validation="data/other.npz", epochs=1, progress=False)
    timlet.export("run", "run/net.safetensors")
    timlet.quantize("run", "data/train.npz", "run/int8", scheme="nnom")
    return trainer


def refused(command, line):
    before = files_of(".")
    message = command(line, status=2).err
    assert files_of(".") == before
    return message


@every_writer
def test_an_earlier_output_is_replaced_where_its_kind_can_be_told(command, writer):
    start, suffix = WRITERS[writer]
    command(line := f"{start} new/out{suffix}")
    if writer in UNTOLD:
        assert "can't tell" in refused(command, line)
    else:
        first = Path(f"new/out{suffix}").stat().st_ino
        command(line)
        assert Path(f"new/out{suffix}").stat().st_ino != first


@every_writer
def test_only_force_replaces_a_strangers_file(command, writer):
    start, suffix = WRITERS[writer]
    (mine := Path(f"mine{suffix}")).write_text("mine")
    assert "--force" in refused(command, f"{start} {mine}")
    command(f"{start} {mine} --force")
    assert mine.is_dir() or mine.read_bytes() != b"mine"


@every_writer
@pytest.mark.parametrize("link", [pytest.param(os.symlink, marks=needs_posix("symbolic links")), os.link])
def test_not_even_force_replaces_a_source(command, writer, link):
    start, suffix = WRITERS[writer]
    sources = ["run/log.jsonl", "run/metrics.csv", "data/train.npz", "data/other.npz"]
    for number, source in enumerate([*sources, newest("run") / "level2.bin"] if link is os.symlink else sources):
        link(source, name := f"link{number}{suffix}")
        assert "--force" not in refused(command, f"{start} {name} --force")
    for name in () if suffix else (*sources, "run", "data", ".", newest("run"), "run/step-99", "run/level1.toml"):
        assert "--force" not in refused(command, f"{start} {name} --force")


@pytest.mark.parametrize(
    "line",
    [
        "export lone --to checkpoint --out lone",
        "export lone --out lone/net.npz",
        "export lone.h5 --out lone.h5",
        "import lone.h5 --out lone.h5",
        "import run/net.safetensors --classes names.txt --out names.txt",
        "quantize lone --data x.npy --out x.npy",
        "dump lone --data x.npy --label y.npy --out y.npy",
        "predict lone data/train.npz x.npy --out x.npy",
        "predict lone data --out data/train.npz",
        pytest.param("predict lone linked --out x.npy", marks=needs_posix("symbolic links")),
        "frames lone --input data/frames --reference x.npy --output x.npy",
    ],
)
def test_what_a_command_reads_is_a_source(command, trainer, line):
    timlet.export(trainer.save("lone"), "lone.h5")
    np.save("x.npy", X)
    np.save("y.npy", Y)
    Path("names.txt").write_text("a\nb\nc\n")
    if "linked" in line:
        Path("linked").mkdir()
        Path("linked/x.npy").symlink_to("../x.npy")
    assert "won't write over" in refused(command, f"{line} --force")


def test_another_tools_file_in_the_same_format_is_not_an_earlier_output(command):
    onnx = pytest.importorskip("onnx")
    onnx.save(onnx.helper.make_model(onnx.GraphProto(), producer_name="pytorch"), "theirs.onnx")
    np.savez("theirs.npz", **{"dense1/weights": X})
    safetensors.numpy.save_file({"dense1/weights": X}, "theirs.safetensors", {"format": "pt"})
    with h5py.File("theirs.h5", "w") as file:
        file["weights"] = X
    for name in Path().glob("theirs.*"):
        assert "it exists, and is not" in refused(command, f"export run --out {name}")


@pytest.mark.parametrize("to", ["checkpoint", "hdf5"])
def test_only_force_replaces_a_checkpoint_with_a_lower_level(command, to):
    line = f"export run --to {to} --out kept --level"
    for level in (1, 2, 3):
        command(f"{line} {level}")
    assert "level 3 with one of level 2" in refused(command, f"{line} 2")
    command(f"{line} 2 --force")
    assert timlet.io.read("kept").level == 2


def test_saving_from_python_follows_the_rule(trainer):
    trainer.save("kept")
    trainer.save("kept")
    before = files_of(".")
    for save in (trainer.network.save, lambda path, **options: trainer.save(path, 2, **options)):
        with pytest.raises(TimletError, match="level 3 with one of level 2"):
            save("kept")
        with pytest.raises(TimletError, match="keeps step-00000005 for itself"):
            save(newest("run"), force=True)
    with pytest.raises(TimletError, match="which is data of the run"):
        trainer.save("data", force=True)
    assert files_of(".") == before
    assert timlet.io.read(trainer.network.save("kept", force=True)).level == 2


def test_a_trainer_with_no_run_knows_its_data_too():
    shutil.rmtree("run")
    trainer = timlet.Trainer(network(), timlet.Adam())
    trainer.fit("data/train.npz", epochs=1, progress=False)
    with pytest.raises(TimletError, match="which is being read"):
        trainer.save("data", force=True)


def test_quantize_refuses_a_float_checkpoint_before_it_fine_tunes(command, trainer):
    trainer.network.save("net")
    assert "not a quantised checkpoint" in refused(command, "quantize run --data data/train.npz --epochs 1 --out net")
    assert "in the way" in refused(command, "quantize run --data data/train.npz --epochs 1 --run r --out data/frames/q")


@needs_posix("pipes among files")
def test_force_deletes_no_tree_and_no_device(command):
    Path("tree/inner").mkdir(parents=True)
    os.mkfifo("pipe")
    assert "holds the folder 'inner'" in refused(command, "export run --to checkpoint --out tree --force")
    assert "no plain file" in refused(command, "export run --to npz --out pipe --force")


@needs_posix("symbolic links")
def test_a_link_is_followed_to_an_earlier_output_but_not_to_a_new_file(command):
    Path("run/report.html").symlink_to("../planted")
    command("report run")
    assert not Path("planted").exists()
    Path("latest.npz").symlink_to(timlet.export("run", "a.npz").path)
    command("export run --out latest.npz --level 3")
    assert Path("latest.npz").is_symlink()
    with np.load("a.npz") as arrays:
        assert "input/raw" in arrays
