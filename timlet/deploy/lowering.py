"""Rewrite a folded network in the simpler layers that a device's runtime has. Each rewrite keeps its function."""

from timlet import layers as L
from timlet.layers.integer.int8 import is_whole_image
from timlet.network import Network
from timlet.network.editor import Draft, arrays_of


def for_int8(folded: Network) -> Network:
    """Each sum has two terms, and the mean of a whole image is a global pool, which can have a finer format."""
    draft, shapes = Draft.after(folded), folded.map_shapes()
    for node in folded.nodes:
        layer, sources, x = node.layer, list(node.sources), shapes[node.sources[0]]
        while isinstance(layer, L.Add) and len(sources) > 2:
            sources[:2] = [draft.add(draft.unused_name(f"{node.name}_part"), layer, sources[:2])]
        if isinstance(layer, L.AvgPool) and layer.keeps_scale and is_whole_image(layer.window(x), x):
            sources = [draft.add(draft.unused_name(f"{node.name}_mean"), L.GlobalAvgPool(), sources)]
            layer = L.Reshape(node.spec.output)
        draft.add(node.name, layer, sources, arrays_of(folded, node))
    return draft.network() if len(draft.layers) > len(folded.nodes) else folded
