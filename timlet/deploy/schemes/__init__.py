"""The int8 schemes: TFLite's, which is the default, and NNoM's."""

from timlet.deploy.schemes.base import Scheme
from timlet.deploy.schemes.nnom import NNoMScheme
from timlet.deploy.schemes.tflite import TFLiteScheme
from timlet.errors import TimletError, suggest
from timlet.layers.integer.base import Int8Layer
from timlet.network import Network
from timlet.settings import spelled
from timlet.support.messages import command, option

SCHEMES: dict[str, Scheme] = {"tflite": TFLiteScheme(), "nnom": NNoMScheme()}
DEFAULT_SCHEME = "tflite"

__all__ = ["DEFAULT_SCHEME", "SCHEMES", "Scheme", "check_fits_tflite_scheme", "scheme_named"]


def scheme_named(name: str) -> Scheme:
    if (spelling := spelled(str(name), SCHEMES)) is None:
        raise TimletError(f"unknown scheme {name!r}; {suggest(str(name), SCHEMES)}")
    return SCHEMES[spelling]


def check_fits_tflite_scheme(network: Network) -> None:
    """Refuse the int8 networks that neither a .tflite file nor the C export can hold. Float ones pass."""
    if any(isinstance(node.layer, Int8Layer) for node in network.nodes):
        raise TimletError(
            f"this network is in NNoM's scheme; quantise its float source again with {option('scheme', 'tflite')}"
        )
    if any(node.layer.type.startswith("round_to_") for node in network.nodes):
        raise TimletError(f"this network only simulates int8; {command('quantize')} makes the int8 one of it")
