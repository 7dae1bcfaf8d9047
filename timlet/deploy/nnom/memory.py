"""The memory that NNoM allocates for a model: its structs, and an arena of blocks for the layers' outputs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

from timlet.deploy.nnom.device_layers import DeviceLayer

Allocation = tuple[str, ...]  # the C types that one call to the allocator makes room for

_ALIGNMENT = 4
# On a 32-bit processor. With short enums, a tensor and a pool are 4 bytes smaller.
_BYTES = {
    "nnom_activation_layer_t": 52,
    "nnom_activation_t": 12,
    "nnom_buf_t": 12,
    "nnom_concat_layer_t": 52,
    "nnom_conv2d_layer_t": 96,
    "nnom_dense_layer_t": 68,
    "nnom_io_layer_t": 64,
    "nnom_layer_hook_t": 8,
    "nnom_layer_io_t": 28,
    "nnom_layer_io_t[2]": 56,
    "nnom_layer_t": 48,
    "nnom_matrix_layer_t": 52,
    "nnom_maxpool_layer_t": 76,
    "nnom_qformat_param_t[2]": 8,
    "nnom_reshape_layer_t": 56,
    "nnom_shape_data_t[1]": 2,
    "nnom_shape_data_t[3]": 6,
    "nnom_tensor_t": 24,
    "nnom_upsample_layer_t": 56,
    "nnom_zero_padding_layer_t": 56,
}
_LAYER_STRUCTS = {
    **dict.fromkeys(("input_s", "Output"), ("nnom_io_layer_t",)),
    **dict.fromkeys(("conv2d_s", "dw_conv2d_s"), ("nnom_conv2d_layer_t", "nnom_buf_t")),
    **dict.fromkeys(("MaxPool", "AvgPool"), ("nnom_maxpool_layer_t", "nnom_buf_t")),
    **dict.fromkeys(("Add", "Mult"), ("nnom_matrix_layer_t",)),
    "dense_s": ("nnom_dense_layer_t", "nnom_buf_t"),
    "Concat": ("nnom_concat_layer_t",),
    "Flatten": ("nnom_layer_t",),
    "ReLU": ("nnom_activation_layer_t",),
    "reshape_s": ("nnom_reshape_layer_t",),
    "UpSample": ("nnom_upsample_layer_t",),
    "ZeroPadding": ("nnom_zero_padding_layer_t",),
}


@dataclass(frozen=True)
class StaticBuffer:
    """The arena's blocks, and how often each struct is allocated. Counts of bytes are for a 32-bit processor."""

    blocks: list[int]
    structs: Counter[Allocation]

    @classmethod
    def of(cls, layers: Sequence[DeviceLayer], *, cmsis: bool) -> Self:
        return cls(block_sizes(layers, cmsis), Counter(_allocations(layers)))

    @property
    def arena_bytes(self) -> int:
        return sum(map(_aligned, self.blocks))

    @property
    def total_bytes(self) -> int:
        """The size of the static buffer. NNoM's allocator never gives out its last byte."""
        structs = sum(count * _aligned(sum(map(_BYTES.__getitem__, types))) for types, count in self.structs.items())
        return self.arena_bytes + structs + 1

    def arena_in_c(self) -> str:
        return " + ".join(f"TIMLET_ALIGNED({size})" for size in self.blocks)

    def structs_in_c(self) -> str:
        """An expression that is right for any compiler, as the lines of a macro."""
        sizes = {" + ".join(f"sizeof({name})" for name in types): count for types, count in self.structs.items()}
        return " + \\\n    ".join(f"{count} * TIMLET_ALIGNED({size})" for size, count in sizes.items())


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _tensor(axes: int) -> Allocation:
    return "nnom_tensor_t", f"nnom_shape_data_t[{axes}]", "nnom_qformat_param_t[2]"


def _allocations(layers: Sequence[DeviceLayer]) -> Iterator[Allocation]:
    readers = Counter(source for layer in layers for source in layer.sources)
    for layer in layers:
        yield *_LAYER_STRUCTS[layer.constructor], "nnom_layer_io_t[2]"
        yield _tensor(len(layer.sources[0].shape if layer.constructor == "Flatten" else layer.shape))
        if layer.constructor in ("input_s", "Output"):  # for the caller's array
            yield _tensor(3)
        if layer.constructor == "ReLU":
            yield ("nnom_activation_t",)
        yield from [("nnom_layer_io_t",)] * (len(layer.sources) - 1)
        yield from [("nnom_layer_hook_t",)] * (readers[layer] - 1)


def hooking_order(layers: Sequence[DeviceLayer]) -> list[DeviceLayer]:
    """The layers, last first. NNoM follows readers depth first, and in any other order may reach a join twice."""
    return list(layers[:0:-1])


def block_sizes(layers: Sequence[DeviceLayer], cmsis: bool) -> list[int]:
    """The arena's blocks. Each buffer takes the first free one, which is as large as the largest it ever holds."""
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
