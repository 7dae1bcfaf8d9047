"""Give a trained network other last layers."""

from collections.abc import Sequence

from timlet.errors import TimletError, suggest
from timlet.layers.base import Layer
from timlet.layers.blocks import Path
from timlet.network.graph import INPUT
from timlet.network.network import Network


def with_head(
    network: Network, layers: Path, after: str | None = None, classes: Sequence[str | int] | None = None
) -> Network:
    """A new network: this one as far as the layer `after`, with its weights and its scaling, and then `layers`.

    By default the head starts where the last dense layer or convolution did.
    """
    if not isinstance(network, Network):
        raise TimletError(f"with_head takes a Network, not {network!r}; timlet.load gives a checkpoint's")
    names = [INPUT, *(node.name for node in network.nodes)]
    if after is None:
        after = next(
            (node.sources[0] for node in reversed(network.nodes) if "weights" in node.spec.parameters), names[-1]
        )
    if after not in names:
        raise TimletError(f"there is no layer {after!r}; {suggest(after, names)}")
    needed = {after}
    body: list[Layer] = []
    for node in reversed(network.nodes):
        if node.name in needed:
            needed.update(node.sources)
            body.insert(0, node.layer)
    kept = {key: getattr(network.settings, key) for key in ("input_shape", "seed", "name", "scaling")}
    encoding = network.settings.encoding and network.settings.encoding.of_input()
    frozen = [name for name in network.settings.frozen or () if name in needed]
    result = Network([body, layers], classes=classes, encoding=encoding, frozen=frozen, **kept)
    trained = network.parameters
    for name, values in result.parameters.items():
        if name.rpartition("/")[0] in needed:
            values[...] = trained[name]
    return result
