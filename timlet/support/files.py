"""The calls on files that differ between Linux, macOS and Windows.

Windows won't delete or replace a file that is open, nor rename a folder that holds one. It has no `pread`, and by
default no path there may pass 260 characters.
"""

import contextlib
import ctypes
import errno
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from io import FileIO
from pathlib import Path

_CANT_SYNC_FOLDERS = (
    errno.EINVAL,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
    errno.EBADF,
    errno.EACCES,
    errno.EPERM,
)
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
_CURRENT_FOLDER, _RENAME_EXCHANGE = -100, 2  # from Linux's headers
_renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None

if sys.platform == "win32":
    import msvcrt

    _OBTAIN_DIR = 0x2000  # lets `os.open` take a folder
    # A flush needs the right to write. In text mode, merely opening a file that way cuts off a last byte of 26.
    _OPEN_TO_SYNC = os.O_RDWR | os.O_BINARY | _OBTAIN_DIR
    _PAUSES = 0.001, 0.01, 0.05, 0.1, 0.2, 0.4, 0.8  # seconds
    _seeking = threading.Lock()
    _file_information = ctypes.WinDLL("kernel32").GetFileInformationByHandleEx
    _BASIC_INFORMATION, _CHANGE_TIME = 0, 3  # FILE_BASIC_INFO, and the place in it

    def read_at(descriptor: int, into: memoryview, offset: int) -> int:
        """Read from an offset, and leave the file's position as it is. Gives the count of bytes."""
        with _seeking, FileIO(descriptor, closefd=False) as file:
            position = file.tell()
            try:
                file.seek(offset)
                return file.readinto(into) or 0
            finally:
                file.seek(position)

    def with_any_length(path: Path) -> Path:
        """The same place, spelled so that the system takes it however long it gets."""
        name = os.path.abspath(path)  # noqa: PTH100, as `resolve` would follow links
        if name.startswith("\\\\?\\"):
            return path
        return Path("\\\\?\\UNC" + name[1:] if name.startswith("\\\\") else "\\\\?\\" + name)

    def close_and_delete(file: FileIO, path: Path) -> None:
        """Delete a locked file in such a way that nobody can lock it on its way out."""
        file.close()
        path.unlink()  # this fails if another process has opened it meanwhile

    def change_marks(path: str | Path) -> tuple[int, int, int]:
        """The size, the time of the last write, and the time of the last change, which copying can't set back.

        Here `st_ctime` is when the file was made.
        """
        with FileIO(path) as file:
            status, times = os.fstat(file.fileno()), (ctypes.c_int64 * 5)()
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            _file_information(handle, _BASIC_INFORMATION, times, ctypes.sizeof(times))
        return status.st_size, status.st_mtime_ns, times[_CHANGE_TIME]

else:
    _OPEN_TO_SYNC = os.O_RDONLY
    _PAUSES: tuple[float, ...] = ()

    def read_at(descriptor: int, into: memoryview, offset: int) -> int:
        """Read from an offset, and leave the file's position as it is. Gives the count of bytes."""
        return os.preadv(descriptor, [into], offset)

    def with_any_length(path: Path) -> Path:
        """The same place, spelled so that the system takes it however long it gets."""
        return path

    def close_and_delete(file: FileIO, path: Path) -> None:
        """Delete a locked file in such a way that nobody can lock it on its way out."""
        path.unlink()
        file.close()

    def change_marks(path: str | Path) -> tuple[int, int, int]:
        """The size, the time of the last write, and the time of the last change, which copying can't set back."""
        status = os.stat(path)  # noqa: PTH116, as a Path for each of a million files is slow
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def bytes_at(descriptor: int, count: int, offset: int) -> bytes:
    """Up to `count` bytes from an offset."""
    content = memoryview(bytearray(count))
    return bytes(content[: read_at(descriptor, content, offset)])


def is_at(file: FileIO, path: Path) -> bool:
    """Whether an open file still has this name."""
    try:
        return os.path.samestat(path.stat(), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def is_device_name(name: str) -> bool:
    """Whether Windows takes a file name for a device, as it does `aux.npy`."""
    return _DEVICE_NAME.match(name) is not None


def is_device(path: Path) -> bool:
    """Whether this system would take the path for a device because of its name."""
    return sys.platform == "win32" and is_device_name(path.name)


def is_broken_pipe(error: OSError) -> bool:
    """Whether a write failed because its reader has gone."""
    return error.errno == errno.EPIPE or (sys.platform == "win32" and error.errno == errno.EINVAL)


def folder_for_nameless_files(preferred: Path) -> Path:
    """On Windows a temporary file keeps its name, and nobody could copy or move its folder while it is open."""
    return Path(tempfile.gettempdir()) if sys.platform == "win32" else preferred


def sync(path: Path) -> None:
    """Wait until a file, or the names in a folder, are on the disk. Some file systems have no way to sync a folder."""
    try:
        descriptor = os.open(path, _OPEN_TO_SYNC)
        try:
            _flush_to_disk(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANT_SYNC_FOLDERS or not path.is_dir():
            raise


def _flush_to_disk(descriptor: int) -> None:
    if sys.platform == "darwin":  # whose fsync stops at the drive's own cache
        import fcntl

        with contextlib.suppress(OSError):  # network file systems have only fsync
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def start_writeback(descriptor: int, start: int, end: int) -> None:
    """Have Linux send these bytes to the disk now, so that a later `sync` is short. They stay in the cache."""
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, start, end - start, os.POSIX_FADV_DONTNEED)


def patiently(rename: Callable[[Path], object], target: Path) -> None:
    """Call a path's `rename` or `replace`. On Windows keep trying for a while: a virus scanner may hold it."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            rename(target)
            return
        time.sleep(pause)
    rename(target)


def exchange(a: Path, b: Path) -> bool:
    """Swap two names in one step, where the system and the file system can."""
    places = _CURRENT_FOLDER, os.fsencode(a), _CURRENT_FOLDER, os.fsencode(b)
    return _renameat2 is not None and _renameat2(*places, _RENAME_EXCHANGE) == 0
