"""Give a trained network other last layers."""

from collections.abc import Sequence

from timlet.errors import TimletError, suggest
from timlet.layers.blocks import Path
from timlet.network.graph import leading_to
from timlet.network.network import Network


def with_head(
    network: Network, layers: Path, after: str | None = None, classes: Sequence[str | int] | None = None
) -> Network:
    """A new network: this one as far as the layer `after`, with its weights and its scaling, and then `layers`.

    By default the head starts where the last dense layer or convolution did.
    """
    if not isinstance(network, Network):
        raise TimletError(f"with_head takes a Network, not {network!r}; timlet.load gives a checkpoint's")
    names = list(network.map_shapes())
    if after is None:
        after = next(
            (node.sources[0] for node in reversed(network.nodes) if "weights" in node.spec.parameters), names[-1]
        )
    if after not in names:
        raise TimletError(f"there is no layer {after!r}; {suggest(after, names)}")
    needed = leading_to(network.nodes, [after])
    body = [node.layer for node in network.nodes if node.name in needed]
    inputs = {name: each for name, each in network.inputs.items() if name in needed}
    frozen = [name for name in network.settings.frozen or () if name in needed]
    kept = {"seed": network.settings.seed, "name": network.settings.name, "frozen": frozen}
    result = Network([body, layers], inputs=inputs, classes=classes, **kept)  # type: ignore[arg-type]
    trained = network.parameters
    for name, values in result.parameters.items():
        if name.rpartition("/")[0] in needed:
            values[...] = trained[name]
    return result
