"""Files from strangers. tests/fuzz_reader.py is the long form of the first test."""

import os

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import timlet
from tests.forging import ODD_VALUES, Forger, make_genuine
from tests.support import needs_posix, small_network, small_trainer
from timlet import DamageError, TimletError
from timlet import layers as L

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
values = st.sampled_from(ODD_VALUES) | st.integers(-9, 99) | st.floats() | st.text(max_size=5)
edits = st.tuples(st.sampled_from(range(1024)), st.sampled_from(["set", "set", "delete", "repeat"]), values)


@pytest.fixture(scope="module")
def forger(tmp_path_factory):
    return Forger(make_genuine(tmp_path_factory.mktemp("forged")))


@seeded
@given(st.lists(edits, min_size=1, max_size=3))
@example([])
def test_forged_values_give_only_timlets_own_error(forger, edits):
    forger.write(edits)
    assert forger.open_in_every_way() == 5 or edits


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a" + ".b" * 200_000 + " = 1", "nested too deeply"),
        ("[a" + ' . "b c"' * 200_000 + "]", "nested too deeply"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("a = " + "[" * 40 + "]" * 40, "nested too deeply"),
        ("a = 0x" + "f" * 9000, "more than 128 bits"),
        ("a = " + "9" * 9000, "not valid TOML"),
        ('["at line 99"]\n["at line 99"]', "not valid TOML"),
        ("#" * (33 << 20), "larger than the limit of 32 MiB"),
    ],
    ids=range(8),
)
def test_level_1_has_limits(text, message):
    (small_network().save("net") / "level1.toml").write_text(text)
    with pytest.raises(DamageError, match=message):
        timlet.io.read("net")


@needs_posix("pipes among files")
@pytest.mark.parametrize("name", ["level1.toml", "level2.bin"])
def test_a_pipe_is_not_waited_for(name):
    (small_network().save("net") / name).unlink()
    os.mkfifo(f"net/{name}")
    with pytest.raises(DamageError, match="the file is missing"):
        timlet.io.read("net")


@needs_posix("symbolic links")
@pytest.mark.parametrize("name", ["log.jsonl", "metrics.csv", ".writer"])
def test_a_link_in_a_run_is_not_written_through(digits, tmp_path, name):
    small_trainer("run").fit(digits, epochs=1)
    (outside := tmp_path / "outside").write_text("mine")
    (tmp_path / "run" / name).unlink(missing_ok=True)
    (tmp_path / "run" / name).symlink_to(outside)
    if name == "log.jsonl":
        with pytest.raises(TimletError, match="this is a link"):
            timlet.resume("run", epochs=2)
    else:
        timlet.resume("run", epochs=2)
    assert outside.read_text() == "mine"


def test_a_forged_batch_size_is_no_memory_error():
    network = timlet.Network([L.Upsample(2), L.GlobalAvgPool(), L.SoftmaxCost()], (1, 1, 2))
    snapshot = timlet.Trainer(network, timlet.SGD(), 1).snapshot()
    snapshot.manifest["training"]["batch_size"] = 1 << 20
    snapshot.manifest["layer"][0]["size"] = [8000, 8000]  # a batch is then more than any machine can address
    with pytest.raises(TimletError, match="doesn't fit in memory"):
        timlet.Trainer.load(snapshot)
