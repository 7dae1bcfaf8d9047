"""What timlet asks of the operating system: C functions, memory, cores, other processes, and surviving a fork.

A forked child has only the thread that forked, so no lock that another held comes free.
"""

import contextlib
import ctypes
import errno
import functools
import math
import mmap
import os
import re
import shlex
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
_actions: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()

_LEAST_BYTES_IN_HUGE_PAGES = 1 << 22  # as in NumPy
_SELF = Path("/proc/self")
_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def _addresses_of(library: ctypes.CDLL, *names: str) -> list[int]:
    return [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names]


# YIELD_CPU, READ_AT, WRITE_AT and CLOCK are the addresses of the C functions that kernels call.
if sys.platform == "win32":
    import msvcrt

    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.OpenProcess.restype = ctypes.c_void_p
    _SYNCHRONIZE, _WAIT_TIMEOUT, _ACCESS_DENIED = 0x100000, 0x102, 5

    YIELD_CPU, WRITE_AT, CLOCK = _addresses_of(_kernel32, "SwitchToThread", "WriteFile", "QueryPerformanceCounter")
    READ_AT = 0  # none, since ReadFile would move the position that `files.read_at` relies on
    _kernel32.QueryPerformanceFrequency(ctypes.byref(_frequency := ctypes.c_int64()))
    CLOCK_TICKS = _frequency.value
    # What goes to a file or a pipe would be in a code page, which lacks most letters.
    OUTPUT_ENCODING = None if "PYTHONIOENCODING" in os.environ else "utf-8"

    def handle_of(descriptor: int) -> int:
        """What the system's own calls know an open file by."""
        return msvcrt.get_osfhandle(descriptor)

    def is_running(pid: int) -> bool:
        """Whether a process has this number. Here `os.kill(pid, 0)` would send it Ctrl-C, or end it."""
        if not (process := ctypes.c_void_p(_kernel32.OpenProcess(_SYNCHRONIZE, False, pid))):
            return ctypes.get_last_error() == _ACCESS_DENIED
        has_ended = _kernel32.WaitForSingleObject(process, 0) != _WAIT_TIMEOUT
        _kernel32.CloseHandle(process)
        return not has_ended

    def _map_zeros(size: int) -> mmap.mmap:
        return mmap.mmap(-1, size)

    def at_fork(**actions: Callable[[], object]) -> None:
        """As `os.register_at_fork`. Windows has no fork."""

else:
    YIELD_CPU, WRITE_AT, CLOCK = _addresses_of(ctypes.CDLL(None), "sched_yield", "pwrite", "clock_gettime")
    (READ_AT,) = _addresses_of(ctypes.CDLL(None), "pread")
    CLOCK_TICKS = 1_000_000_000
    OUTPUT_ENCODING: str | None = None  # that of the locale
    at_fork = os.register_at_fork

    def handle_of(descriptor: int) -> int:
        """What the system's own calls know an open file by."""
        return descriptor

    def is_running(pid: int) -> bool:
        """Whether a process has this number."""
        try:
            os.kill(pid, 0)  # signal 0 only asks
        except PermissionError:
            return True
        except (ProcessLookupError, OverflowError):
            return False
        return True

    def _map_zeros(size: int) -> mmap.mmap:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE)


def allocate_pages(size: int) -> NDArray[np.uint8]:
    """Zeros straight from the system. They cost nothing until touched, and go back when dropped."""
    try:
        pages = _map_zeros(size)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"unable to allocate {size:,} bytes") from error
    if sys.platform == "linux" and size >= _LEAST_BYTES_IN_HUGE_PAGES:
        with contextlib.suppress(OSError):  # the system has none
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def copy_memory(addresses: NDArray[np.int64], size: int, target: int) -> bool:
    """Have Linux copy `size` bytes from each address to `target`. False where a plain copy would die of SIGBUS.

    It is a write to this process, and not a read from it, since only the far side's pages are slow to reach.
    """
    count = len(addresses)
    vectors = np.empty(2 * count + 2, np.int64)  # of struct iovec: the target, and then the sources
    vectors[0], vectors[1], vectors[2::2], vectors[3::2] = target, count * size, addresses, size
    start = vectors.ctypes.data
    done: int = _process_vm_writev()(os.getpid(), start + 16, count, start, 1, 0)
    if done < 0 and (code := ctypes.get_errno()) != errno.EFAULT:
        raise OSError(code, os.strerror(code))
    return done == count * size


@functools.cache
def _process_vm_writev() -> Any:
    call = ctypes.CDLL(None, use_errno=True).process_vm_writev
    call.argtypes, call.restype = [ctypes.c_int, *[ctypes.c_size_t] * 5], ctypes.c_ssize_t
    return call


def shell_word(text: str) -> str:
    """Text as one word of a command line. Windows' command prompt knows only double quotes."""
    if sys.platform == "win32":
        return text if re.fullmatch(r"[\w+=:./\\-]+", text, re.ASCII) else f'"{text}"'
    return shlex.quote(text)


def usable_cores() -> set[int]:
    """The numbers of the cores that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def count_unbound_cores() -> int:
    """How many cores the job may have. Linux cuts a mask down to those, so ask for all of them for a moment."""
    bound = unbound = usable_cores()
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # it may not be allowed
            os.sched_setaffinity(0, bound.union(range(os.cpu_count() or 1)))
            unbound = os.sched_getaffinity(0)
            os.sched_setaffinity(0, bound)
    return len(unbound)


def cpu_quota() -> float:
    """The control group's CPU limit, in cores: the tightest of its own and its ancestors'. See cgroups(7)."""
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


def in_each_child(owner: T, action: Callable[[T], None]) -> None:
    """Call `action(owner)` in every child that is forked while `owner` lives."""
    _actions[owner] = action


def lock_that_forks_wait_for() -> AbstractContextManager[Any]:
    """A lock for work that a child could neither finish nor start again. It lasts as long as the process."""
    import logging  # noqa: F401, so that its lock is taken after ours: a thread that we wait for may need it

    lock = threading.RLock()
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def _renew_cached_properties() -> None:
    """Before Python 3.12, each has a lock that all instances share."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("timlet.") and module]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for attribute in (attribute for cls in classes for attribute in vars(cls).values()):
        if isinstance(attribute, cached_property):
            vars(attribute)["lock"] = threading.RLock()


def _start_child() -> None:
    for owner, action in list(_actions.items()):
        action(owner)
    if sys.version_info < (3, 12):
        _renew_cached_properties()


at_fork(after_in_child=_start_child)
