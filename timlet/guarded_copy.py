"""Copies that Linux makes for this process, and that fail where the process itself would die of SIGBUS."""

import ctypes
import errno
import functools
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

_RUNS_IN_CALL = 1024  # IOV_MAX
_BYTES_IN_CALL = 1 << 30  # a call moves under 2 GiB


@functools.cache
def is_available() -> bool:
    """Other systems lack the call, and a sandbox may forbid it."""
    probe = np.zeros((2, 1), np.uint8)
    try:
        return copy_runs(np.array([probe.ctypes.data]), probe[1:])
    except (AttributeError, OSError):
        return False


def copy_runs(addresses: NDArray[np.int64], into: NDArray[Any]) -> bool:
    """Fill each row of a contiguous array from an address. False if some of that memory has no file behind it."""
    target, size = into.ctypes.data, into.nbytes // len(addresses)
    if size > _BYTES_IN_CALL:
        rows = zip(addresses, into.reshape(len(addresses), -1).view(np.uint8), strict=True)
        pieces = ((address, row, done) for address, row in rows for done in range(0, size, _BYTES_IN_CALL))
        return all(copy_runs(np.array([a + done]), row[done : done + _BYTES_IN_CALL]) for a, row, done in pieces)
    most = min(_RUNS_IN_CALL, _BYTES_IN_CALL // size)
    for first in range(0, len(addresses), most):
        if not _copy(addresses[first : first + most], size, target + first * size):
            return False
    return True


def _copy(addresses: NDArray[np.int64], size: int, target: int) -> bool:
    """It is a write to this process, and not a read from it, since only the far side's pages are slow to reach."""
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
