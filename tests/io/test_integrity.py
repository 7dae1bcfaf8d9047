import tomllib
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import files_of, flip_bit, native, newest, small_network, small_trainer
from timlet import DamageError, TimletError
from timlet.io.level1 import TextWriter, digest


@pytest.fixture
def dump(digits):
    trainer = small_trainer(batch_size=4)
    trainer.step(digits.train.x[:4], digits.train.y[:4])
    return trainer.save("dump")


def test_no_changed_value_is_ever_loaded(dump):
    random, original, refused = np.random.default_rng(0), timlet.io.read(dump), 0
    for name, content in files_of(dump).items():
        for trial in range(334):
            position = random.integers(len(content))
            flipped = bytes([content[position] ^ 1 << random.integers(8)])
            (dump / name).write_bytes(content[:position] + (flipped + content[position + 1 :] if trial % 4 else b""))
            try:
                loaded = timlet.io.read(dump)
            except TimletError:
                refused += 1
            else:  # the bit was in a comment, or in a digit that the value doesn't need
                assert loaded.manifest == original.manifest
                assert timlet.diff(loaded, original).equal
        (dump / name).write_bytes(content)
    assert refused > 950


def test_damage_is_named_by_file_and_array(dump):
    flip_bit(dump / "level2.bin", 6 * 9 * 4)
    with pytest.raises(DamageError, match=r"level2\.bin: the array 'conv1/bias' fails its checksum"):
        timlet.load(dump)


def test_line_ends_may_change_but_values_may_not(dump):
    text = (dump / "level1.toml").read_text()
    (dump / "level1.toml").write_bytes(("\ufeff# a note\n" + text).replace("\n", "\r\n").encode())
    assert timlet.io.read(dump).level == 3
    (dump / "level1.toml").write_text(text.replace("learning_rate = 0.01", "learning_rate = 0.02"))
    with pytest.raises(DamageError, match="edited or damaged"):
        timlet.io.read(dump)


def test_the_weights_load_without_level_3(dump):
    (dump / "level3.bin").unlink()
    assert timlet.load(dump).scaling == "none"
    with pytest.raises(DamageError, match=r"level3\.bin: the file is missing"):
        timlet.Trainer.load(dump)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tables: tables["checkpoint"].update(format=3), "format 3 is newer than this timlet reads"),
        (lambda tables: tables["arrays"]["level2"][-1].update(shape=[1 << 40]), "should have 4,398,046,"),
        (lambda tables: tables["arrays"]["level2"][1].update(offset=0), "'conv1/bias' is not consistent"),
        (lambda tables: tables["arrays"]["level2"][0].update(dtype="object"), "dtype"),
        (lambda tables: tables["layer"][0].update(filters=7), "no array 'conv1/weights' of shape"),
        (lambda tables: tables["layer"][1].update(type="os.system"), "unknown type 'os.system'"),
        (lambda tables: tables["state"].pop("position"), r"\[state\]: .*position"),
        (lambda tables: tables["trace"].update(samples=-1), "samples"),
    ],
)
def test_a_forged_level_1_is_refused(dump, change, message):
    tables = tomllib.loads((dump / "level1.toml").read_text())
    change(tables)
    tables["checkpoint"]["digest"] = digest(tables)
    (dump / "level1.toml").write_text(TextWriter().document(tables))
    with pytest.raises(TimletError, match=message):
        timlet.Trainer.load(dump)


def test_a_run_means_its_newest_sound_checkpoint(digits, capsys):
    small_trainer("run").fit(digits, epochs=2, save_every=13)
    flip_bit(newest("run") / "level3.bin")
    assert timlet.io.read("run").manifest["state"]["step"] == 13
    assert native("Skipped a damaged checkpoint: run/step-00000026/level3.bin") in capsys.readouterr().err
    assert timlet.io.read("run", level=2).path == newest("run")  # its weights are sound
    flip_bit(newest("run") / "level2.bin")
    Path("run/step-00000013/level1.toml").write_text("")
    with pytest.raises(DamageError, match="none of the run's checkpoints is sound"):
        timlet.load("run")


def test_saving_leaves_the_current_folder_in_place():
    with pytest.raises(TimletError, match="won't replace the current folder"):
        small_network().save(".")


def test_saving_replaces_a_checkpoint_whole(dump):
    small_network(seed=1).save(dump, force=True)
    assert sorted(files_of(".")) == ["dump/level1.toml", "dump/level2.bin"]
    assert timlet.load(dump).settings.seed == 1


@pytest.mark.parametrize("file", ["place", "place/notes.txt", "place/level1.toml"])
def test_saving_replaces_nothing_else(file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("mine")
    with pytest.raises(TimletError, match=r"^place: "):
        small_network().save("place")
    assert files_of(".") == {file: b"mine"}
