"""The logger "timlet", which shows its records on stderr unless the script has another use for them."""

import functools
import logging
import sys
from typing import TextIO

_LOGGER = logging.getLogger("timlet")


class _DefaultHandler(logging.StreamHandler[TextIO]):
    """Gives way to any other handler of this logger, and to one of the root logger that writes to the console."""

    def emit(self, record: logging.LogRecord) -> None:
        inherited = logging.root.handlers if _LOGGER.propagate else []
        if _LOGGER.handlers == [self] and not any(map(_is_console, inherited)):
            super().emit(record)


def _is_console(handler: logging.Handler) -> bool:
    return isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stderr, sys.stdout, sys.__stderr__)


@functools.cache
def logger(stderr: TextIO) -> logging.Logger:
    """The logger. It is set up at the first note, so that what a script has chosen by then stays."""
    _LOGGER.addHandler(_DefaultHandler(stderr))
    if _LOGGER.level == logging.NOTSET and logging.root.level == logging.WARNING:  # the script has chosen no level
        _LOGGER.setLevel(logging.INFO)
    return _LOGGER
