"""What each operating system does in its own way. All of it must pass on Linux, macOS and Windows."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from llvmlite import ir

import timlet
from tests.support import ROOT, assert_same_end, small_network, small_trainer, start_python
from timlet import layers as L
from timlet.datasets import cache
from timlet.io import commit, run_folder
from timlet.io.layer_files import file_stems
from timlet.io.run_folder import RunFolder
from timlet.io.runs import checkpoints_of, read_metrics
from timlet.kernels.runtime.instructions import I64
from timlet.kernels.runtime.language import Words, kernel, primitive
from timlet.kernels.runtime.program import as_function
from timlet.kernels.schedule.timing import Timer
from timlet.support import files, system


def test_asking_after_a_process_does_it_no_harm():
    child = start_python("-c", "import time; print(flush=True); time.sleep(100)")
    child.stdout.readline()
    assert system.is_running(child.pid)
    time.sleep(0.1)
    assert child.poll() is None
    child.kill()
    child.communicate()
    assert not system.is_running(child.pid)


def test_a_read_at_an_offset_leaves_the_position_alone():
    content = bytes(range(256))  # with the bytes that text mode would change or stop at
    Path("file").write_bytes(content)
    with Path("file").open("rb", buffering=0) as file:
        file.seek(7)
        assert files.bytes_at(file.fileno(), 100, 5) == content[5:105]
        assert files.bytes_at(file.fileno(), 100, 200) == content[200:]
        assert file.tell() == 7


def test_syncing_a_file_keeps_a_last_byte_that_ends_text_on_windows():
    commit.replace_file(Path("file"), b"abc\x1a")
    assert Path("file").read_bytes() == b"abc\x1a"


def test_a_file_that_is_rewritten_with_its_old_size_and_date_counts_as_changed():
    (path := Path("file")).write_bytes(b"old")
    status, before = path.stat(), cache.state_of([path])
    time.sleep(0.05)
    assert cache.state_of([path]) == before
    path.write_bytes(b"new")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cache.state_of([path]) != before


def test_a_run_goes_on_while_a_spreadsheet_shows_its_metrics(digits, monkeypatch, capsys):
    """Excel lets others only read. The refusals are staged, so that they come on every system."""
    small_trainer("whole").fit(digits, epochs=4)
    small_trainer("run").fit(digits, epochs=1)
    rows_seen = []

    def unless_shown(call):
        def refuse(*arguments):
            if len(rows_seen) < 2 and any(str(each).endswith("metrics.csv") for each in arguments):
                raise PermissionError(13, "Permission denied")
            return call(*arguments)

        return refuse

    monkeypatch.setattr(files, "_PAUSES", ())
    monkeypatch.setattr(Path, "replace", unless_shown(Path.replace))
    monkeypatch.setattr(run_folder, "FileIO", unless_shown(run_folder.FileIO))
    add_metrics = RunFolder.add_metrics

    def add_and_look(run, epoch):
        add_metrics(run, epoch)
        rows_seen.append(len(read_metrics(run.path)))

    monkeypatch.setattr(RunFolder, "add_metrics", add_and_look)
    small_trainer("run").fit(digits, epochs=4)
    assert rows_seen == [1, 1, 4]
    assert_same_end("whole", "run")
    assert capsys.readouterr().err.count("metrics.csv is open in another program") == 1


def test_a_run_can_be_copied_and_moved_while_its_trainer_lives(digits):
    (trainer := small_trainer("run")).fit(digits, epochs=1)
    shutil.copytree("run", "copy")
    Path("run").rename("moved")
    assert not list(Path("moved").glob(".*"))
    assert timlet.io.read("copy").step == trainer.steps


def test_a_run_keeps_its_names_in_any_letter_case(digits):
    small_trainer("run").fit(digits, epochs=1)
    with pytest.raises(timlet.TimletError, match="keeps STEP-00000026 for itself"):
        small_network().save("run/STEP-00000026")


def test_a_run_resumes_after_git_has_changed_its_line_ends(digits):
    small_trainer("whole").fit(digits, epochs=2)
    small_trainer("run").fit(digits, epochs=1)
    for path in Path("run").rglob("*.*"):
        if path.suffix != ".bin":
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    small_trainer("run").fit(digits, epochs=2)
    assert_same_end("whole", "run")


def test_a_second_process_is_kept_out_of_a_run():
    script = "from tests.support import *; small_trainer('run').fit(timlet.datasets.load('digits'), epochs=1)"
    with RunFolder(Path("run")).held():
        errors = start_python("-c", script).communicate()[1]
    assert f"another process is training this run: pid {os.getpid()}" in errors
    assert not list(Path("run").glob(".*"))


@pytest.mark.parametrize("name", [name for name in ("SIGTERM", "SIGBREAK") if hasattr(signal, name)])
def test_a_signal_saves_the_run(digits, name):
    def interrupt(run):
        if run.epoch == 1:
            signal.raise_signal(signal.Signals[name])

    small_trainer("whole").fit(digits, epochs=3)
    with pytest.raises(SystemExit, match=str(128 + signal.Signals[name])):
        timlet.Trainer(small_network(), timlet.Adam(0.01), 100, "run", callbacks=[interrupt]).fit(digits, epochs=3)
    assert 13 <= max(checkpoints_of(Path("run"))) < 39
    small_trainer("run").fit(digits, epochs=3)
    assert_same_end("whole", "run")


def test_a_checkpoint_that_is_being_read_is_pruned_later(digits, monkeypatch, capsys):
    """Windows won't rename a folder that holds an open file. Wine would, so the refusal is staged."""
    rename, refusals = Path.rename, []

    def refuse_for_a_while(path, target):
        if path.name == "step-00000004" and len(refusals) < 3:
            refusals.append(target)
            raise PermissionError(13, "Access is denied")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", refuse_for_a_while)
    small_trainer("run").fit(digits, epochs=1, save_every=2, keep_last=1)
    assert len(refusals) == 3
    assert list(checkpoints_of(Path("run"))) == [13]
    assert capsys.readouterr().err.count("Could not prune") == 1


def test_a_save_waits_for_a_virus_scanner(monkeypatch):
    rename, refusals = Path.rename, []

    def refuse_twice(path, target):
        if len(refusals) < 2:
            refusals.append(target)
            raise PermissionError(13, "Access is denied")
        return rename(path, target)

    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    monkeypatch.setattr(Path, "rename", refuse_twice)
    small_network(seed=4).save("net")
    assert len(refusals) == 2
    assert timlet.load("net").settings.seed == 4


def test_a_checkpoint_can_be_saved_over_the_one_that_it_came_from():
    small_network(seed=4).save("net")
    timlet.load("net").save("net")
    assert timlet.load("net").settings.seed == 4
    assert os.listdir() == ["net"]  # noqa: PTH208


def test_a_save_needs_no_more_room_in_the_path_than_its_files_do():
    folder = Path.cwd() / ("d" * (240 - len(str(Path.cwd()))))
    small_network(seed=4).save(folder / "net")
    assert timlet.load(folder / "net").settings.seed == 4


def test_no_layer_file_has_the_name_of_a_device():
    stems = file_stems(["aux", "CON", "nul.1", "com1", "auxiliary", "Aux"])
    assert list(stems.values()) == ["%61ux", "%43ON", "%6Eul.1", "%63om1", "auxiliary", "%41ux"]


def test_an_output_has_the_name_of_a_device_only_where_that_is_a_file():
    is_refused = pytest.raises(timlet.TimletError, match="Windows keeps this name for a device")
    with is_refused if sys.platform == "win32" else contextlib.nullcontext():
        assert timlet.export(small_network().save("net"), "aux.npz").path.is_file()


def test_names_in_any_script_survive_a_pipe():
    x = np.float32([[0], [1]] * 10)
    network = timlet.Network([L.Dense(2), L.SoftmaxCost()], [1])
    timlet.Trainer(network, timlet.Adam(0.1), 4, "run").fit(x, ["\N{GREEK SMALL LETTER ALPHA}", "猫"] * 10, epochs=20)
    np.save("x.npy", x)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "LC_ALL": "C.UTF-8"}
    printed = subprocess.check_output([sys.executable, "-m", "timlet", "predict", "run", "x.npy"], env=environment)
    assert printed.decode().count("猫") >= 10
    assert b"\r\r" not in printed


def test_kernels_read_the_clock_in_seconds():
    timer = Timer()
    calls = timer._ends(("a", "b"))
    start, stop = map(as_function, calls)
    before = time.perf_counter()
    start()
    time.sleep(0.05)
    stop()
    assert 0.03 < timer.take_seconds()["a", "b"] <= time.perf_counter() - before


@primitive
def _through_a_large_frame(builder: ir.IRBuilder, index: int, other: int, value: int) -> int:
    frame = builder.alloca(ir.ArrayType(I64, 20_000))
    builder.store(value, builder.gep(frame, [I64(0), index]))
    return builder.load(builder.gep(frame, [I64(0), other]))


@kernel
def _use_the_stack(words: Words) -> None:
    words[3] = _through_a_large_frame(words[0], words[1], words[2])


def test_a_kernel_may_have_a_large_frame_on_the_stack():
    """Windows grows a thread's stack one page at a time, so such a frame needs a probe, which the loader must find."""
    words = np.array([0, 0, 42, 0], np.int64)
    thread = threading.Thread(target=as_function(_use_the_stack(words)))
    thread.start()
    thread.join()
    assert words[3] == 42
