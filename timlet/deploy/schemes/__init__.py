"""The int8 schemes: TFLite's, which is the default, and NNoM's."""

from timlet.deploy.schemes.base import Scheme
from timlet.deploy.schemes.nnom import NNoMScheme
from timlet.deploy.schemes.tflite import TFLiteScheme
from timlet.errors import TimletError, suggest
from timlet.settings import spelled

SCHEMES: dict[str, Scheme] = {"tflite": TFLiteScheme(), "nnom": NNoMScheme()}
DEFAULT_SCHEME = "tflite"

__all__ = ["DEFAULT_SCHEME", "SCHEMES", "Scheme", "scheme_named"]


def scheme_named(name: str) -> Scheme:
    if (spelling := spelled(str(name), SCHEMES)) is None:
        raise TimletError(f"unknown scheme {name!r}; {suggest(str(name), SCHEMES)}")
    return SCHEMES[spelling]
