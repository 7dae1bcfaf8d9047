"""Standard streams that may be closed, full or gone. A message that can't be shown never stops the work."""

import atexit
import contextlib
import os
import sys
from typing import Any, TextIO, cast

_UNUSABLE = OSError, ValueError, AttributeError  # the last for a stream that is None: it was closed at the start


class _TolerantStderr:
    """Whatever `sys.stderr` is at the moment, without its errors."""

    def write(self, text: str) -> None:
        with contextlib.suppress(*_UNUSABLE):
            sys.stderr.write(text)

    def flush(self) -> None:
        with contextlib.suppress(*_UNUSABLE):
            sys.stderr.flush()

    def isatty(self) -> bool:
        with contextlib.suppress(*_UNUSABLE):
            return sys.stderr.isatty()
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


STDERR = cast(TextIO, _TolerantStderr())


def flush_or_discard(stream: TextIO | None) -> OSError | None:
    """Gives the error if a stream can't take what waits for it. From then on, all that it is sent is dropped.

    Otherwise Python would try again as it exits, and put 120 in the place of the exit status.
    """
    try:
        if stream and not stream.closed:
            stream.flush()
    except OSError as error:
        with contextlib.suppress(*_UNUSABLE), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), cast(TextIO, stream).fileno())
        return error
    return None


atexit.register(lambda: flush_or_discard(sys.__stderr__))
