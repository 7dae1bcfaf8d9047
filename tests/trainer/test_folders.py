"""Runs on file systems that lack something, and in folders that are someone else's."""

import errno
import json
import os
import stat
from pathlib import Path

import filelock
import pytest

import timlet
from tests.support import assert_same_end, files_of, needs_posix, small_network, small_trainer
from timlet import TimletError
from timlet.io import runs
from timlet.io.run_folder import RunFolder


def failing_with(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_share_where_a_locked_file_cannot_be_read_twice(digits, monkeypatch):
    """As flock(2) says of SMB."""
    locked, real_lock, real_open = [], filelock.lock_descriptor, Path.open

    def open_unless_locked(path, *arguments, **options):
        if path.exists() and any(
            os.path.samestat(path.stat(), status) for status in locked[-1:] if Path("run/.lock").exists()
        ):
            failing_with(errno.EACCES)()
        return real_open(path, *arguments, **options)

    class Watch(timlet.Callback):
        def after_epoch(self, run):
            assert '"start"' in Path("run/log.jsonl").read_text()
            with pytest.raises(TimletError, match=f"another process is training this run: pid {os.getpid()}"):
                small_trainer("run").fit(digits, epochs=1)

    def lock(file, **options):
        if is_ours := real_lock(file, **options):
            locked.append(os.fstat(file))
        return is_ours

    monkeypatch.setattr(filelock, "lock_descriptor", lock)
    monkeypatch.setattr(Path, "open", open_unless_locked)
    timlet.Trainer(small_network(), timlet.Adam(), 100, "run", callbacks=[Watch()]).fit(digits, epochs=1)
    assert timlet.resume("run", epochs=2).step == 26
    assert len(locked) == 2


@needs_posix("flock")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_without_locks_a_run_says_so_and_yields_to_a_second_writer(digits, capsys, monkeypatch, code):
    monkeypatch.setattr("fcntl.flock", failing_with(code))
    with (first := RunFolder(Path("run"))).held():
        first.check_still_held()
        assert small_trainer("run").fit(digits, epochs=1).step == 13
        with pytest.raises(TimletError, match="another process has taken the run over"):
            first.check_still_held()
    assert "run: this file system can't lock files" in capsys.readouterr().err


@needs_posix("flock")
def test_a_lock_on_a_file_that_its_last_holder_has_deleted_counts_for_nothing(monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: Path("run/.lock").unlink())
    with pytest.raises(TimletError, match="another process"), RunFolder(Path("run")).held():
        pass


@pytest.mark.parametrize(
    ("kind", "code", "works"),
    [(stat.S_ISDIR, errno.EINVAL, True), (stat.S_ISDIR, errno.EIO, False), (stat.S_ISREG, errno.EINVAL, False)],
)
def test_only_a_folder_may_be_beyond_syncing(digits, monkeypatch, kind, code, works):
    small_trainer("whole").fit(digits, epochs=1)
    monkeypatch.setattr(os, "fsync", lambda file: kind(os.fstat(file).st_mode) and failing_with(code)())
    if works:
        small_trainer("run").fit(digits, epochs=1, save_every=2)
        assert_same_end("whole", "run")
    else:
        with pytest.raises(TimletError, match=os.strerror(code)):
            small_trainer("run").fit(digits, epochs=1)


@pytest.mark.parametrize(
    "files",
    [
        {"log.jsonl": '{"loss": 1}\n'},
        {"log.jsonl": '{"time": "noon", "event": "start", "step": 0}\n'},
        {"log.jsonl": "no JSON at all"},
        {"log.jsonl": '{"loss": 1}\n', "metrics.csv": "my,own\n1,2\n"},
        {"log.jsonl": "", "metrics.csv": "my,own\n1,2\n"},
    ],
)
def test_a_folder_with_someone_elses_log_is_not_a_run(digits, files):
    Path("theirs").mkdir()
    for name, text in files.items():
        Path("theirs", name).write_text(text)
    before = files_of("theirs")
    with pytest.raises(TimletError, match="theirs: this is not a run"):
        small_trainer("theirs").fit(digits, epochs=1)
    with pytest.raises(TimletError, match="no checkpoint here"):
        timlet.load("theirs")
    assert files_of("theirs") == before
    small_network().save("theirs/step-1")  # a name that a run would keep for itself


@pytest.mark.parametrize("log", [b"", b'{"ti', b'{"time": "2027-01-01T00:00:00+00:00", "ev', bytes(200)])
def test_a_run_that_was_cut_off_in_its_first_entry_starts_again(digits, log):
    with (run := RunFolder(Path("run"))).held():
        run.tidy(0, ["epoch", "step", "train_cost", "train_accuracy"], [])
    Path("run/log.jsonl").write_bytes(log)
    small_trainer("run").fit(digits, epochs=1)
    assert runs.has_run_log(Path("run"))


@pytest.mark.parametrize("block", [1, 7, 64, 1 << 16])
def test_the_log_is_read_from_its_end(monkeypatch, block):
    entries = [{"event": "x" * (n * n % 90), "step": n} for n in range(40)]
    Path("log.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries) + '{"step": 4')
    monkeypatch.setattr(runs, "_BLOCK_BYTES", block)
    assert list(runs.logged(Path(), "step")) == entries[::-1]
