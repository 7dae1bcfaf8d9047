"""The logger "timlet", which shows its records on stderr unless the script has another use for them. Slow to import."""

import contextlib
import logging
import sys

from timlet.support.bars import Bar
from timlet.support.streams import STDERR

LOGGER = logging.getLogger("timlet")


class _DefaultHandler(logging.Handler):
    """Gives way to any other handler of this logger, and to one of the root logger that writes to the console."""

    def emit(self, record: logging.LogRecord) -> None:
        inherited = logging.root.handlers if LOGGER.propagate else []
        if LOGGER.handlers == [self] and not any(map(_is_console, inherited)):
            STDERR.write(f"{self.format(record)}\n")


def _is_console(handler: logging.Handler) -> bool:
    return isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stderr, sys.stdout, sys.__stderr__)


def log(message: str, *, is_progress: bool) -> None:
    # logging reports a handler's failure on stderr, which raises ValueError if that is closed.
    with Bar.external_write_mode(file=STDERR), contextlib.suppress(ValueError):
        LOGGER.log(logging.INFO if is_progress else logging.WARNING, message, stacklevel=3)


LOGGER.addHandler(_DefaultHandler())
if LOGGER.level == logging.NOTSET and logging.root.level == logging.WARNING:  # the script has chosen no level
    LOGGER.setLevel(logging.INFO)
