"""A network's tails: the heads that follow in float, once a device has given its integers."""

from timlet.errors import TimletError
from timlet.layers.base import CostLayer
from timlet.network import Network
from timlet.network.graph import Node, head_nodes
from timlet.support.names import some_of

_SQUASHING = ("softmax", "log_softmax", "sigmoid")


def split_off_tails(network: Network) -> tuple[list[Node], list[Node]]:
    """The layers that the device runs, and the heads that follow in float."""
    tails = [node for node in head_nodes(network.nodes) if _stays_float(node, network)]
    names = {node.name for node in tails}
    return [node for node in network.nodes if node.name not in names], tails


def _stays_float(head: Node, network: Network) -> bool:
    """Whether a head that no layer reads only turns logits into floats for people, or only lends them its name."""
    is_named_view = head.spec.view and head.name in (network.settings.heads or ())
    return is_named_view or isinstance(head.layer, CostLayer) or head.layer.type in _SQUASHING


def device_outputs(network: Network) -> list[str]:
    """The layers whose integers the device gives."""
    body, tails = split_off_tails(network)
    return list(dict.fromkeys(node.sources[0] for node in tails)) or [body[-1].name]


def check_has_one_of_each(network: Network, what: str) -> None:
    """Refuse several inputs or heads, for which `what` has no room."""
    for noun, names in (("inputs", network.inputs), ("heads", network.heads)):
        if len(names) > 1:
            raise TimletError(
                f"{what} is for one input and one head, but this network has the {noun} {some_of(list(names))}"
            )
