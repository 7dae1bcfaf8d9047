"""Which layers do the work of those after them too, so that a feature map between them is never stored.

Types must match exactly, since a subclass may have other passes.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from timlet.layers import Add, BatchNorm, Conv2D, Dense, DepthwiseConv2D, Layer, ReLU
from timlet.network.graph import Node

# What may follow each type in its epilogue, in order. A batch norm may only in inference.
_FOLLOWERS: dict[type[Layer], tuple[type[Layer], ...]] = {
    Conv2D: (BatchNorm, ReLU),
    DepthwiseConv2D: (BatchNorm, ReLU),
    Dense: (BatchNorm, ReLU),
    BatchNorm: (ReLU,),
    Add: (ReLU,),
}


def sole_readers(nodes: Sequence[Node]) -> dict[str, Node]:
    readers = Counter(source for node in nodes for source in node.sources)
    return {source: node for node in nodes for source in node.sources if readers[source] == 1}


def fused_runs(nodes: Sequence[Node], training: bool, keeping: Collection[str]) -> list[list[Node]]:
    """The layers in runs, of which the first does the work of all. Only a run's last feature map is written."""
    readers, taken, runs = sole_readers(nodes), set(), []
    for node in nodes:
        if node.name in taken:
            continue
        run = [node]
        for kind in _FOLLOWERS.get(type(node.layer), ()):
            following = None if run[-1].name in keeping else readers.get(run[-1].name)
            if following and type(following.layer) is kind and not (training and kind is BatchNorm):
                run.append(following)
                taken.add(following.name)
        runs.append(run)
    return runs
