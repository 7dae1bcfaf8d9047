"""The share of the processors that Linux gives this process's control group. See cgroups(7)."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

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
