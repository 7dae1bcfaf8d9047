"""The order in which NNoM will run the layers, and the memory blocks that it will give their outputs."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

from timlet.deploy.nnom.device_layers import DeviceLayer


def hooking_order(layers: Sequence[DeviceLayer]) -> list[DeviceLayer]:
    """Last first. NNoM follows each output's readers depth first, and in any other order may reach a join twice."""
    return list(layers[:0:-1])


def block_sizes(layers: Sequence[DeviceLayer], cmsis: bool) -> list[int]:
    """Each buffer takes the first block that is free, and a block is as large as the largest that it ever holds."""
    readers = defaultdict(list)
    for layer in hooking_order(layers):
        for source in layer.sources:
            readers[source].append(layer)
    sizes: list[int] = []
    owners: list[int] = []

    def take(size: int, holders: int) -> int:
        if 0 not in owners:
            sizes.append(0)
            owners.append(0)
        block = owners.index(0)
        sizes[block], owners[block] = max(sizes[block], size), holders
        return block

    blocks = {layers[0]: take(prod(layers[0].shape), len(readers[layers[0]]))}
    waiting = readers[layers[0]][::-1]
    while waiting:
        layer = waiting.pop()
        if any(source not in blocks for source in layer.sources):
            continue
        held = [blocks[source] for source in layer.sources]
        if scratch := layer.scratch + cmsis * layer.cmsis_scratch:
            held.append(take(scratch, 1))
        if layer.in_place:
            blocks[layer] = held[0]
            owners[held[0]] += len(readers[layer])
        else:
            blocks[layer] = take(prod(layer.shape), len(readers[layer]))
        for block in held:
            owners[block] -= 1
        waiting += readers[layer][::-1]
    return sizes
