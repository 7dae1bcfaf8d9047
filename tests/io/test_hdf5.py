import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

import timlet
from tests.support import assert_same_files, files_of, needs_posix, python, small_network, small_trainer
from timlet import DamageError, TimletError
from timlet import layers as L
from timlet.io.copies import copy_checkpoint, export_hdf5


@pytest.fixture
def dump(digits):
    trainer = small_trainer(batch_size=4)
    trainer.step(digits.train.x[:3], digits.train.y[:3])
    return trainer.save("dump", float_format="%.12f", int_format="%4d")


def test_import_gives_back_the_same_bytes(dump, command):
    command("export dump --to hdf5 --level 3 --out a.h5")
    command("import a.h5 --out back")
    assert_same_files(dump, "back")
    assert export_hdf5("back", "b.h5", 3).read_bytes() == Path("a.h5").read_bytes()


@pytest.mark.parametrize("level", [1, 2])
def test_a_lower_level_holds_no_more_than_a_save_at_that_level(dump, level):
    copy_checkpoint(export_hdf5(dump, "a.h5", level), "back", None)
    assert_same_files(timlet.Trainer.load(dump).save("saved", level), "back")
    assert b"input" not in [name.encode() for name in h5py.File("a.h5")]
    with pytest.raises(TimletError, match="needs a level-3 checkpoint"):
        export_hdf5("back", "b.h5", 3)


def test_other_readers_see_the_arrays(dump):
    export_hdf5(dump, "a.h5", 3)
    with h5py.File("a.h5") as file:
        for name, values in timlet.io.read(dump).arrays.items():
            np.testing.assert_array_equal(file[name][()], values, strict=True)
        assert file["conv1/weights"].attrs["axes"] == b"rows, columns, channels, filters"
    if not shutil.which("h5dump"):
        pytest.skip("h5dump is not installed; Debian has it in hdf5-tools")
    subprocess.run(["h5dump", "-d", "/dense1/weights", "-b", "LE", "-o", "w.bin", "a.h5"], check=True)
    assert Path("w.bin").read_bytes() == timlet.load(dump).parameters["dense1/weights"].tobytes()


@needs_posix("flock")
def test_every_command_takes_it_even_where_it_cant_be_locked(dump, digits, command):
    import fcntl

    with export_hdf5(dump, "a.h5", 3).open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        for line in ("inspect", "verify", "diff dump", "report", "eval --data digits", "dump --data digits --out d",
                     "resume --data digits --epochs 1 --out run"):  # fmt: skip
            command(f"{line} a.h5")
        assert (
            timlet.load("a.h5").predict(digits.test.x).tobytes() == timlet.load(dump).predict(digits.test.x).tobytes()
        )


def test_names_that_clash_as_paths_stay_apart():
    names = ["a", "a/weights", "A", ".", "..", "/", "@level1", "é" * 100]
    network = timlet.Network([L.Dense(2, name=name) for name in names], [2])
    assert timlet.diff(export_hdf5(network.snapshot(), "a.h5"), network.snapshot()).equal


def _replace_bias(file, **options):
    del file["conv1/bias"]
    file.create_dataset("conv1/bias", dtype="f4", **options)


def _virtual(file):
    layout = h5py.VirtualLayout((6,), "f4")
    layout[:] = h5py.VirtualSource("other.h5", "conv1/bias", (6,))
    file.create_virtual_dataset("more", layout)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file.update(more=h5py.ExternalLink("other.h5", "/")), "'more' is an external or symbolic link"),
        (lambda file: file.update(more=h5py.SoftLink("/more")), "'more' is an external or symbolic link"),
        (lambda file: _replace_bias(file, shape=6, external=[("other.bin", 0, 24)]), "external storage"),
        (_virtual, "external storage"),
        (lambda file: _replace_bias(file, shape=1 << 40), "claims 4,398,046,511,104 bytes"),
        (lambda file: _replace_bias(file, shape=1 << 40, compression="gzip"), "chunked or compressed"),
        (lambda file: _replace_bias(file, shape=6), "are not in the file"),
        (lambda file: _replace_bias(file, data=np.ones(7)), "is not as the index describes it"),
        (lambda file: _replace_bias(file, data=np.ones(6)), "'conv1/bias' fails its checksum"),
        (lambda file: file.move("@level1", "other"), r"timlet\.import_model\(\) reads other tools' models"),
    ],
)
def test_files_that_reach_outside_or_claim_too_much_are_refused(edit, message):
    with h5py.File(export_hdf5(small_network().snapshot(), "a.h5"), "r+") as file:
        edit(file)
    with pytest.raises(TimletError, match=message):
        timlet.load("a.h5")


def test_no_changed_value_is_ever_loaded():
    original, random, refused = small_network().snapshot(), np.random.default_rng(0), 0
    content = export_hdf5(original, "a.h5").read_bytes()
    for trial, position in enumerate(random.integers(8, len(content), 300)):
        flipped = bytes([content[position] ^ 1 << random.integers(8)])
        Path("a.h5").write_bytes(content[:position] + (flipped + content[position + 1 :] if trial % 4 else b""))
        try:
            assert timlet.diff(timlet.io.read("a.h5"), original).equal  # the bit was in a gap, or in a comment
        except DamageError:
            refused += 1
    assert refused > 200


@needs_posix("a limit on the size of files")
def test_a_full_disk_gives_a_message_and_keeps_the_old_file(dump):
    export_hdf5(dump, "a.h5", 1)
    before = files_of(".")
    script = """
import os, resource, timlet
from timlet.io.copies import export_hdf5
size = export_hdf5("dump", "whole.h5", 3).stat().st_size
os.remove("whole.h5")
for limit in (0, 100, size // 4, size // 2, size - 1):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        export_hdf5("dump", "a.h5", 3)
    except timlet.TimletError as error:
        print(error)
"""
    assert python("-B", "-c", script) == ("a.h5: File too large\n" * 5, "")
    assert files_of(".") == before


def test_a_copy_replaces_neither_its_source_nor_another_tools_file(dump):
    with h5py.File("keras.h5", "w") as file:
        file["weights"] = [1.0]
    before = files_of(".")
    with pytest.raises(TimletError, match="not one of timlet's HDF5 files"):
        export_hdf5(dump, "keras.h5")
    with pytest.raises(TimletError, match="dump, which is being read"):
        copy_checkpoint(dump, "./dump")
    assert files_of(".") == before
