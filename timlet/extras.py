"""The libraries that only some features need."""

import contextlib
from collections.abc import Iterator

from timlet.errors import TimletError


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put the imports of an extra's libraries inside, so that a missing one gives a message."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TimletError(
            f"this needs the package {error.name}; install it with: pip install 'timlet[{extra}]'"
        ) from error
