"""Files that may be gzipped, and the text of a table or a list."""

import codecs
import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from timlet.errors import TimletError, at
from timlet.support.messages import option, say

MAX_BYTES = 4 << 30
_ALWAYS_UNPACKED = 128 << 20
_BEST_COMPRESSION = 300  # tables of mostly zeros reach about 100
_HEAD_LINES, _HEAD_BYTES = 120, 4 << 20
_BYTES_AT_ONCE = 1 << 18
_GZIP = b"\x1f\x8b"
# As Windows reads cp1252: the five bytes that have no letter stand for themselves.
_WESTERN = {byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0xA0)}


class Text:
    """A file's text, with any line end as a line feed. Most tables never need more of it than the `head`.

    `charset` is the user's word. The first reading is that of 0.2.0, which its runs keep.
    """

    def __init__(self, path: Path, charset: str | None = None, is_first_reading: bool = False) -> None:
        self.name, self.path = str(path), path.absolute()
        self._charset, self._is_first_reading = charset, is_first_reading

    def afresh(self) -> Self:
        """The same file, with none of its text in memory."""
        return type(self)(self.path, self._charset, self._is_first_reading)

    @cached_property
    def whole(self) -> str:
        with at(self.name):
            text = _with_line_feeds(self._decoded())
            if (zero := text.find("\0")) >= 0:
                line = text.count("\n", 0, zero) + 1
                raise TimletError(
                    f"line {line} holds a zero byte, so this is not a table, nor any other format of data"
                )
        return text

    def _decoded(self) -> str:
        check_unpacked_size(self.path, self.path.stat().st_size)
        with unpacked(self.path) as file:
            content = bytes(read_up_to(file, _limit_for(self.path) + 1))
        check_unpacked_size(self.path, len(content))
        if self._charset:
            return _in_charset(content, self._charset)
        try:
            return content.decode()
        except UnicodeError:
            if self._is_first_reading:
                return _in_charset(content, _first_charset(content))
            return _guessed(content, self.name)

    @cached_property
    def head(self) -> list[str]:
        """The first whole lines."""
        start = (self.is_plain and self._plain_start) or self.whole[:_HEAD_BYTES]
        lines = start.split("\n", _HEAD_LINES)
        return lines[:-1] if len(lines) > _HEAD_LINES or len(start) >= _HEAD_BYTES else lines

    @property
    def is_plain(self) -> bool:
        """Whether it starts as UTF-8, so that another library can be left to read it."""
        return self._charset is None and self._plain_start is not None

    @cached_property
    def _plain_start(self) -> str | None:
        with at(self.name), self.path.open("rb") as file:
            start = file.read(_HEAD_BYTES + 1)
        if len(start) > _HEAD_BYTES:
            start = start[: start.rfind(b"\n", 0, _HEAD_BYTES) + 1]
        with contextlib.suppress(UnicodeError):
            if start and not start.startswith(_GZIP) and b"\0" not in start:
                return _with_line_feeds(start.decode())
        return None

    def count(self, character: str) -> int | None:
        """How often a character of ASCII is in a plain file. None if a zero byte shows that it is no text after all."""
        count, block = 0, np.empty(_BYTES_AT_ONCE, np.uint8)
        with self.path.open("rb", buffering=0) as file:
            while size := file.readinto(block.data):
                if not block[:size].min():
                    return None
                count += int(np.count_nonzero(block[:size] == ord(character)))
        return count


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[io.BufferedIOBase]:
    """A file's content, whether it is gzipped or not."""
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise TimletError(f"the gzip data is cut short or damaged ({error})") from error


def read_up_to(file: io.BufferedIOBase, count: int) -> bytearray:
    """The next bytes of a file. The memory grows with what is really there, however large `count` is."""
    content = bytearray()
    while block := file.read(min(count - len(content), 4 << 20)):
        content += block
    return content


def check_unpacked_size(path: Path, size: int) -> None:
    if size > (limit := _limit_for(path)):
        raise TimletError(f"it holds more than {limit >> 20:,} MiB of text, the limit for a file of its size")


def _limit_for(path: Path) -> int:
    return min(MAX_BYTES, max(_ALWAYS_UNPACKED, _BEST_COMPRESSION * path.stat().st_size))


def _in_charset(content: bytes, charset: str) -> str:
    try:
        if codecs.lookup(charset).name == "cp1252":
            return content.decode("latin-1").translate(_WESTERN)
        return content.decode(charset)
    except LookupError as error:
        raise TimletError(f"{option('charset')} takes a name such as utf-8 or cp1252, not {charset!r}") from error
    except UnicodeError as error:
        raise TimletError(f"its text is not in {charset} ({error}); give another {option('charset')}") from error


def _first_charset(content: bytes) -> str:
    """What 0.2.0 took text for that is not UTF-8. Its networks have recorded their names in that spelling."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "mac-roman" if b"\r" in content and b"\n" not in content else "cp1252"


def _guessed(content: bytes, name: str) -> str:
    """A table has too few words to tell code pages apart, so a guess stands only if it is Unicode or Western."""
    import charset_normalizer  # slow to import

    guess = charset_normalizer.from_bytes(content).best()
    if guess and guess.encoding.startswith("utf"):
        return str(guess)
    if guess and "cp1252" in guess.could_be_from_charset:
        say(f"{name}: read as Western text (cp1252); {option('charset')} names another code page")
        return str(guess)
    if b"\0" in content:  # no text at all, as the caller will say
        return content.decode("latin-1")
    place = next(position for position, byte in enumerate(content) if byte > 127)
    line, likely = content.count(b"\n", 0, place) + 1, f", perhaps {guess.encoding}" if guess else ""
    raise TimletError(
        f"its text, as in line {line}, is not UTF-8, and could be in several code pages{likely}; "
        f"say which with {option('charset')}, such as cp1252 (Western), cp1250, cp1251 or shift_jis"
    )


def _with_line_feeds(text: str) -> str:
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
