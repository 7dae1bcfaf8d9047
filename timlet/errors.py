"""The errors that timlet raises about what it was given. Each message names the place and the cause."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from pathlib import Path


class TimletError(Exception):
    """The error for bad usage or bad input. Its message gives the place and the cause."""

    def _render_traceback_(self) -> list[str]:
        """What IPython and Jupyter show: the user's own lines, and the message. `%debug` still has every frame."""
        return "".join(_in_users_code(self)).splitlines()


class KeywordError(TimletError, TypeError):
    """A call has a keyword that the function doesn't take."""


class DamageError(TimletError):
    """The error for a damaged checkpoint.

    A checkpoint no longer holds what was written.
    """


class DivergedError(TimletError):
    """The error for a training that has diverged.

    A step gave a cost or a gradient that is not finite. The weights are as they were before it.
    """


class OutOfMemoryError(TimletError, MemoryError):
    """A batch doesn't fit in memory."""


def _in_users_code(error: BaseException) -> list[str]:
    """A traceback without the frames of timlet and of other libraries. A cause shows if it arose in the user's code."""
    import sysconfig
    import traceback

    libraries = [str(Path(__file__).parent), *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))]

    def lines_of(raised: BaseException) -> list[str]:
        frames = traceback.extract_tb(raised.__traceback__)
        own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, libraries))]
        return [*traceback.format_list(own), f"{type(raised).__name__}: {raised}\n"]

    cause = lines_of(error.__cause__) if error.__cause__ else []
    return [*cause, "\n", *lines_of(error)] if len(cause) > 1 else lines_of(error)


def is_echo(error: BaseException) -> bool:
    """Whether another rank has the same error, and is the one to show it."""
    return getattr(error, "is_echo", False)


@contextlib.contextmanager
def at(place: object) -> Iterator[None]:
    """Put `place` before the message of any timlet error, and report a failed file operation the same way."""
    try:
        yield
    except TimletError as error:
        error.args = (f"{place}: {error}",)
        raise
    except OSError as error:
        raise TimletError(f"{place}: {error.strerror or error}") from error


def suggest(word: object, choices: Iterable[str]) -> str:
    """The end of a message about a word that is not one of the choices."""
    choices = list(choices)
    if close := difflib.get_close_matches(str(word).lower(), choices, n=1):
        return f"did you mean {close[0]!r}?"
    return f"the choices are {', '.join(choices)}" if choices else "there are no choices here"


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put the imports of an extra's libraries inside, so that a missing one gives a message."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TimletError(
            f"this needs the package {error.name}; install it with: pip install 'timlet[{extra}]'"
        ) from error
