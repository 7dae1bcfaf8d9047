from dataclasses import dataclass
from pathlib import Path

from timlet import io
from timlet.deploy.nnom.header import header_text
from timlet.deploy.nnom.static_buffer import StaticBuffer
from timlet.deploy.nnom.translating import translate
from timlet.errors import TimletError, at
from timlet.io import commit
from timlet.io.outputs import OutputKind, check_output
from timlet.layers.integer.int8 import Dequantize, Int8Input
from timlet.layers.integer.packed import Packed
from timlet.network import Network
from timlet.network.loading import load_with_path
from timlet.support.paths import PathLike

_HEADER = OutputKind.starting_with("a header that timlet exported", rb"/\*[^\n]* written by timlet ")


@dataclass(frozen=True)
class NnomExport:
    """Flash holds the weights, biases, formats and tables. RAM holds NNoM's static buffer, the input and outputs.

    The static buffer is all that NNoM allocates on a 32-bit processor: its structs, and the arena of feature maps and
    scratch. Neither figure counts code or the stack.
    """

    header: str
    flash_bytes: int
    ram_bytes: int
    arena_bytes: int
    static_buffer_bytes: int
    cmsis_static_buffer_bytes: int

    def __str__(self) -> str:
        return (
            f"Flash: {self.flash_bytes:,} bytes of constants. RAM: {self.ram_bytes:,} bytes, "
            f"of which NNoM's static buffer is {self.static_buffer_bytes:,} "
            f"({self.cmsis_static_buffer_bytes:,} with CMSIS-NN)."
        )


def export_nnom(source: io.Source | Network, out: PathLike, *, force: bool = False) -> NnomExport:
    """Write an int8 network as a C header: `out` itself if that ends in .h, or else `weights.h` in that folder."""
    network, checkpoint = load_with_path(source, "exporting")
    _check_is_int8(network)
    path = Path(out).expanduser()
    path = path if path.suffix.lower() == ".h" else path / "weights.h"
    target = check_output(path, _HEADER, [checkpoint], force=force)
    model = translate(network)
    portable, cmsis = StaticBuffer.of(model.layers, cmsis=False), StaticBuffer.of(model.layers, cmsis=True)
    text = header_text(network, model, portable, cmsis)
    with at(path):
        commit.replace_file(target, text.encode())
    ram = portable.total_bytes + model.buffer_bytes
    return NnomExport(str(path), model.flash_bytes, ram, portable.arena_bytes, portable.total_bytes, cmsis.total_bytes)


def _check_is_int8(network: Network) -> None:
    for node in network.nodes:
        if isinstance(node.layer, Packed):
            raise TimletError(f"the layer {node.name} ({node.layer.type}): NNoM has no binary layers")
    ends = [isinstance(node.layer, Dequantize) for node in network.nodes]
    if not isinstance(network.nodes[0].layer, Int8Input) or sum(ends) != 1:
        raise TimletError("NNoM runs int8 networks, and this is not one; `timlet quantize` makes one from it")
