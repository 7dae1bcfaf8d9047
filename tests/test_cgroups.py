"""The default thread count, under mock control groups laid out as cgroups(7) and proc(5) describe them."""

from pathlib import Path

import pytest

import timlet
from timlet.support import system, threads

V2 = "30 23 0:26 {root} {here}/my\\040groups rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 23 0:27 / {here}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 23 0:28 {root} {here}/my\\040groups rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "33 23 0:29 / {here}/unified rw - cgroup2 cgroup2 rw\n"
)


def thread_count(monkeypatch, cores=64):
    monkeypatch.setattr(system, "_SELF", Path())
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(cores)))
    timlet.set_threads(None)
    try:
        return threads.thread_count()
    finally:
        timlet.set_threads(None)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("own", "root", "quotas", "expected"),
    [
        ("/", "/", {".": 3}, 3),
        ("/", "/", {".": 0.2}, 1),
        ("/", "/", {".": 1.5}, 2),
        ("/", "/", {".": 80}, 64),
        ("/a/b", "/", {"a": None, "a/b": None, "other": 1}, 64),
        ("/a/b", "/", {"a": 8, "a/b": 4, "a/b/c": 1}, 4),
        ("/a/b:c/d", "/", {"a": 2, "a/b:c": None, "a/b:c/d": 6}, 2),
        ("/docker/1f", "/docker/1f", {".": 5}, 5),
        ("/docker/1f/job", "/docker/1f", {".": 5, "job": 3}, 3),
        ("/elsewhere", "/docker/1f", {".": 5}, 64),
        ("/../outside", "/", {".": 5}, 64),
    ],
)
def test_the_tightest_quota_above_the_process_counts(monkeypatch, version, own, root, quotas, expected):
    Path("cgroup").write_text(f"0::{own}\n" if version == 2 else f"5:cpuset:/x\n4:cpu,cpuacct:{own}\n0::/\n")
    Path("mountinfo").write_text((V2 if version == 2 else V1).format(root=root, here=Path.cwd()))
    for group, cores in quotas.items():
        (folder := Path("my groups", group)).mkdir(parents=True, exist_ok=True)
        if version == 2:
            (folder / "cpu.max").write_text(f"{round(cores * 50000) if cores else 'max'} 50000\n")
        else:
            (folder / "cpu.cfs_quota_us").write_text(f"{round(cores * 50000) if cores else -1}\n")
            (folder / "cpu.cfs_period_us").write_text("50000\n")
    assert thread_count(monkeypatch) == expected


def test_without_control_groups_the_affinity_mask_counts(monkeypatch):
    assert thread_count(monkeypatch, cores=6) == 6
