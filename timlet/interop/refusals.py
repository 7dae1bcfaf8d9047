"""Everything in a model that can't be converted, gathered into one message."""

import contextlib
import reprlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from timlet.errors import TimletError
from timlet.support.messages import abridged, option

_NAMES_SHOWN = 5
_SIGNS_OF_DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class UnsupportedError(TimletError):
    """Lists all that a model has and timlet lacks."""


class Refusals:
    def __init__(self, verb: str = "import") -> None:
        self._verb = verb
        self._places: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, what: str, place: str) -> None:
        self._places[what][place] = None

    def allow(self, kind: str, place: str, settings: Mapping[str, Any], only: Mapping[str, Collection[Any]]) -> bool:
        """Whether each setting that `only` names has one of its values. This needs no shapes, so it misses no layer."""
        others = [key for key in only if key in settings and settings[key] not in only[key]]
        for key in others:
            self.add(f"{kind} with {key}={reprlib.repr(settings[key])}", place)
        return not others

    @contextlib.contextmanager
    def gathering(self, kind: str, place: str) -> Iterator[None]:
        try:
            with well_formed():
                yield
        except TimletError as error:
            self.add(f"{kind} where {error}", place)

    def raise_any(self, outputs: Collection[str] = ()) -> None:
        """Of several `outputs`, the user may be able to do without those that are in the way."""
        if self._places:
            listed = "; ".join(f"{what} (at {abridged(places, _NAMES_SHOWN)})" for what, places in self._places.items())
            if len(outputs) > 1:
                listed += f". To import only some of the outputs ({abridged(outputs, 8)}), "
                listed += f"choose them with {option('output')}"
            raise UnsupportedError(f"can't {self._verb} {listed}")


@contextlib.contextmanager
def well_formed() -> Iterator[None]:
    """Readers take a file to follow its format, and this reports where it doesn't."""
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        raise TimletError(f"the file is damaged or breaks its format ({type(error).__name__}: {error})") from error
