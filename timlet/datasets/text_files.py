"""The text of a table or a list, plain or gzipped."""

import contextlib
import gzip
import zlib
from pathlib import Path

from timlet.errors import TimletError, at

MAX_BYTES = 4 << 30
_ALWAYS_UNPACKED = 128 << 20
_BEST_COMPRESSION = 300  # tables of mostly zeros reach about 100


def start_of(path: Path, count: int) -> bytes:
    """The first bytes, unpacked."""
    with at(path):
        return _content(path, count)


def read_text(path: Path) -> str:
    """With any line end as a line feed."""
    with at(path):
        size = path.stat().st_size
        limit = min(MAX_BYTES, max(_ALWAYS_UNPACKED, _BEST_COMPRESSION * size))
        if size > limit or len(content := _content(path, limit + 1)) > limit:
            raise TimletError(f"it holds more than {limit >> 20:,} MiB of text, the limit for a file of its size")
        text = _decoded(content).removeprefix("\ufeff")
        text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        if (zero := text.find("\0")) >= 0:
            line = text.count("\n", 0, zero) + 1
            raise TimletError(f"line {line} holds a zero byte, so this is not a table, nor any other format of data")
    return text


def _decoded(content: bytes) -> str:
    with contextlib.suppress(UnicodeError):  # for a large file, this is several times quicker than a guess
        return content.decode()
    import ftfy  # slow to import

    try:
        return ftfy.guess_bytes(content)[0]
    except UnicodeError as error:
        raise TimletError(f"its text is cut short or damaged ({error})") from error


def _content(path: Path, most: int) -> bytes:
    with path.open("rb") as file:
        if file.peek(2)[:2] != b"\x1f\x8b":
            return file.read(min(most, path.stat().st_size))
        parts, unpacked = [], gzip.GzipFile(fileobj=file)
        try:
            while most and (part := unpacked.read(min(most, 16 << 20))):
                parts.append(part)
                most -= len(part)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise TimletError(f"the gzip data is cut short or damaged ({error})") from error
        return b"".join(parts)
