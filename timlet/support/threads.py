"""The share of the processors that Linux gives this process's control group. See cgroups(7)."""

import contextlib
import functools
import math
import operator
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from timlet.errors import TimletError

_SELF = Path("/proc/self")
_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def cpu_quota() -> float:
    """In cores: the tightest of the group's own and its ancestors', or infinity."""
    try:
        return min((_quota_in(folder, kind) for folder, kind in _groups()), default=math.inf)
    except OSError:  # not Linux
        return math.inf


def _groups() -> Iterator[tuple[Path, str]]:
    """The folders of the group and of the ancestors that are mounted here, each with its kind of file system."""
    own = {}
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines("mountinfo"):
        mount, _, system = line.partition(" - ")
        kind, *_, options = system.split(" ")
        if kind not in own or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        root, place = map(_unescaped, mount.split(" ")[3:5])  # a container may have only its own group mounted
        if own[kind].is_relative_to(root) and ".." not in (inner := own[kind].relative_to(root)).parts:
            yield from ((Path(place, group), kind) for group in (inner, *inner.parents))


def _quota_in(folder: Path, kind: str) -> float:
    with contextlib.suppress(OSError, ValueError):  # "max" and -1 mean no limit
        quota, period = map(int, " ".join((folder / name).read_text() for name in _QUOTA_FILES[kind]).split())
        if quota > 0:
            return quota / period
    return math.inf


def _lines(name: str) -> list[str]:
    return [line for line in (_SELF / name).read_text(errors="surrogateescape").split("\n") if line]


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


# JOINED How many threads train and predict. The count changes the speed, and never a result.


MAX_THREADS = 256
_chosen: int | None = None
_sharers = 1


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on. `None` means one for each core that this process may keep busy."""
    global _chosen
    if count is not None and not 1 <= operator.index(count) <= MAX_THREADS:
        raise TimletError(f"threads must be from 1 to {MAX_THREADS}, not {count}")
    _chosen = count
    _default_count.cache_clear()


def share_cores(processes: int) -> None:
    """By default, leave that many processes, this one included, an equal share of the cores."""
    global _sharers
    _sharers = processes
    _default_count.cache_clear()


def chosen_count() -> int | None:
    return _chosen


def thread_count() -> int:
    return _chosen or _default_count()


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


@functools.cache
def _default_count() -> int:
    """More threads than the quota has time for would each be stopped in turn."""
    return max(1, int(min(len(usable_cores()), cpu_quota() + 0.5, MAX_THREADS)) // _sharers)
