"""A crash or an error at every file-system call of a save and of a prune.

Python's profiling hook finds the calls, so none can be left off a list.
"""

import contextlib
import errno
import io
import os
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest

import timlet
from tests.support import assert_same_end, native_pattern, python
from timlet import TimletError
from timlet import layers as L
from timlet.io import commit
from timlet.io.runs import LOCK, checkpoints_of
from timlet.trainer.run_writer import RunWriter

HARMLESS = {"fspath", "getpid", "getcwd", "urandom", "fileno", "kill", "__enter__"}


def touches_files(function):
    owner = getattr(function, "__self__", None)
    is_ours = function.__module__ in (os.name, "io", "_io") or isinstance(owner, io.RawIOBase | io.BufferedIOBase)
    return is_ours and function.__name__ not in HARMLESS


@contextlib.contextmanager
def at_each_call(action):
    """`action` gets each call's name before it is made, or after it for one that closes a file."""

    def hook(_, event, function):
        if event.startswith("c_") and touches_files(function):
            closes = function.__name__ in ("close", "__exit__")
            if event == ("c_return" if closes else "c_call"):
                action(function.__name__)

    sys.setprofile(hook)
    try:
        yield
    finally:
        sys.setprofile(None)


def failing_at(number, made):
    def action(name):
        made.append(name)
        if len(made) == number:
            code = errno.EIO if number % 2 else errno.ENOSPC
            raise OSError(code, os.strerror(code))

    return action


def keeping_each_state(folder, copies):
    """What a kill at each moment would leave."""
    seen = []

    def action(_):
        paths = sorted(Path(folder).rglob("*"))
        # The lock is empty, and Windows lets nobody else read it.
        if (state := {path: path.is_file() and path.name != LOCK and path.read_bytes() for path in paths}) not in seen:
            seen.append(state)
            copies.append(shutil.copytree(folder, Path(f"died-{len(copies)}"), copy_function=copy_file))

    def copy_file(source, target):
        Path(target).write_bytes(seen[-1][Path(source)] or b"")

    return action


def network(seed=0):
    return timlet.Network([L.Dense(2), L.SoftmaxCost()], [2], seed)


def fit(run):
    """Three steps, of which each is saved, and prunes the one before."""
    trainer = timlet.Trainer(network(), timlet.Adam(), 1, run, save_every=1, keep_last=1)
    trainer.fit([[0, 1], [1, 0], [1, 1]], [0, 1, 1], epochs=1, progress=False)


def fit_with(action, run):
    """With `action` at each call of the second save and its prune."""
    real = RunWriter.save

    def save(writer, **options):
        is_second = list(checkpoints_of(Path(run))) == [1]
        with at_each_call(action) if is_second else contextlib.nullcontext():
            real(writer, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunWriter, "save", save)
        fit(run)


def assert_it_goes_on(run):
    assert all(verdict.sound for verdict in timlet.verify(run))
    fit(run)
    assert_same_end("whole", run)
    assert not list(Path(run).glob(".*"))


def test_a_crash_at_any_call_of_a_save_or_a_prune():
    fit("whole")
    copies = []
    fit_with(keeping_each_state("run", copies), "run")
    assert {tuple(checkpoints_of(copy)) for copy in copies} == {(1,), (1, 2), (2,)}
    for copy in copies:
        assert_it_goes_on(copy)
        assert list(checkpoints_of(copy)) == [3]


def test_an_error_at_any_call_of_a_save_or_a_prune():
    fit("whole")
    messages = []
    for number in count(1):
        made, run = [], f"run{number}"
        try:
            fit_with(failing_at(number, made), run)
        except TimletError as error:
            messages.append(str(error))
            assert not list(Path(run).glob(".*"))
        assert_it_goes_on(run)
        if len(made) < number:
            break
    assert {"mkdir", "open", "write", "fsync", "rename", "unlink", "rmdir"} <= set(made)
    assert messages
    assert all(message.endswith("The run is whole up to step 1, and resumes from there") for message in messages)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_saving_over_a_checkpoint_never_leaves_none(monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(commit, "exchange", lambda *_: False)
    old, new, copies = network(1), network(2), []
    old.save("saves/net")
    with at_each_call(keeping_each_state("saves", copies)):
        new.save("saves/net")
    assert {timlet.load(copy / "net").settings.seed for copy in copies} == {1, 2}
    if can_exchange and sys.platform == "linux":
        assert all((copy / "net" / "level1.toml").exists() for copy in copies)
    for number in count(1):
        made = []
        old.save("saves/net")
        with contextlib.suppress(TimletError), at_each_call(failing_at(number, made)):
            new.save("saves/net")
        assert timlet.load("saves/net").settings.seed in (1, 2)
        if len(made) < number:
            break


def test_what_a_killed_save_left_goes_with_the_next():
    die = (
        "import os, timlet; os.fsync = lambda _: os._exit(0); timlet.Network([timlet.layers.Dense(2)], [2]).save('net')"
    )
    python("-c", die)
    assert len(list(Path().glob(".*"))) == 1
    network().save("net")
    assert os.listdir() == ["net"]  # noqa: PTH208


def test_everything_is_on_the_disk_before_it_counts(monkeypatch):
    events, fsync, rename = [], os.fsync, os.rename
    monkeypatch.setattr(os, "fsync", lambda file: events.append(os.fstat(file).st_ino) or fsync(file))

    def noted_rename(old, new):
        if Path(new).name.startswith("step-"):  # a commit: its files and its folder come before
            assert {path.stat().st_ino for path in (Path(old), *Path(old).iterdir())} <= set(events)
        else:  # a prune: the run's folder has been synced since the commit
            assert Path("run").stat().st_ino in events
        renames.append(new)
        events.clear()
        rename(old, new)

    renames = []
    monkeypatch.setattr(os, "rename", noted_rename)
    fit("run")
    assert len(renames) == 5


def test_a_full_disk_tears_no_row(monkeypatch):
    real = os.write

    def write(file, content):
        if not content.startswith((b"1,3,", b"3,")):
            return real(file, content)
        if content.startswith(b"3,"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(file, content[:2])

    monkeypatch.setattr(os, "write", write)
    with pytest.raises(TimletError, match=native_pattern(r"^run/metrics\.csv: No space left on device$")):
        fit("run")
    assert Path("run/metrics.csv").read_text().endswith("learning_rate\n")


def test_a_read_only_folder_gives_one_message(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(os, "mkdir", refuse)
    for job, place in ((lambda: fit("run"), "run"), (lambda: network().save("net"), "net")):
        with pytest.raises(TimletError, match=f"^{place}: Read-only file system$"):
            job()
    assert not list(Path().iterdir())
