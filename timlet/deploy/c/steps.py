"""What an emitter is given, a layer in its place, and what it gives back: a step of the C program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from timlet.deploy import c_text
from timlet.deploy.c import structs
from timlet.errors import TimletError
from timlet.layers.base import Shape
from timlet.network import Network
from timlet.network.editor import Arrays

WORD = 4  # bytes


def c_type(dtype: DTypeLike) -> str:
    return "float" if np.dtype(dtype) == np.float32 else f"{np.dtype(dtype).name}_t"


def rounded_up(number: int, multiple: int = WORD) -> int:
    return -(-number // multiple) * multiple


@dataclass(eq=False)
class Tensor:
    """A feature map. It lies in the arena, unless `outside` is the C for its address."""

    dtype: np.dtype[Any]
    values: int
    outside: str | None = None

    @property
    def bytes(self) -> int:
        return self.values * self.dtype.itemsize


@dataclass(frozen=True)
class Definition:
    """Data at file scope, and the bytes that it takes."""

    text: str
    flash: int = 0
    ram: int = 0


@dataclass(frozen=True)
class Step:
    """A layer as C statements, in which `$x0`, `$x1`... and `$y` point to its inputs and its output.

    `kernels` names the pieces of the library that it calls; the first may call the others. `$scratch` points to
    `scratch` bytes. `instructions` is a rough count for a Cortex-M4.

    The rest says how memory can be saved:
    - `lead`: the output may overwrite the first input if it starts at least this many bytes before it.
    - `in_place`: it may start at an input of its own size, or anywhere before.
    - `first_reads`: it writes `$count` pixels to `$y`, from pixel `$first` on, and no pixel reads a byte of the input
      before the one that is listed for it. The layers after it can then take its output in bands.
    - `band`: it can take such bands, of any multiple of this many values. `$values` is how many it gets, and
      `band_output` values come of every `band`. Other inputs are read at the same place as the band.
    """

    code: str
    kernels: Sequence[str] = ()
    instructions: float = 0
    scratch: int = 0
    lead: int | None = None
    in_place: bool = False
    first_reads: NDArray[np.int64] | None = None
    band: int | None = None
    band_output: int = 1


@dataclass(frozen=True)
class View:
    """No code: the output is this one of the inputs."""

    source: int = 0


@dataclass
class Use:
    """A layer in its place, with the shapes of a sample. It collects the data that the layer's step refers to.

    `prefix` starts the C names of those, and `owner` that of the layer whose weights it has. `mask` is the
    prefix of the layer that marks its padding. One that `streams` gets one time step at a call.
    """

    network: Network
    name: str
    layer: Any
    arrays: Arrays
    inputs: list[Tensor]
    shapes: list[Shape]
    output: Shape
    prefix: str
    owner: str
    mask: str | None = None
    streams: bool = False
    definitions: list[Definition] = field(default_factory=list)

    @property
    def values(self) -> int:
        return prod(self.output)

    @property
    def suffix(self) -> str:
        """What tells a stream's structs from those for a whole sample."""
        return "_in_stream" if self.streams else ""

    def raw(self, name: str) -> str:
        """Where the caller's `sample` has an input."""
        sizes = {key: prod(each.shape) for key, each in self.network.inputs.items()}
        start = sum(sizes[key] for key in takewhile(name.__ne__, sizes))
        return c_text.plus("sample", start)

    def floats(self, slot: str, values: ArrayLike) -> str:
        """Define an array that the layer's weights alone fix."""
        return self.array(slot, values, np.float32, shared=True)

    def array(self, slot: str, values: ArrayLike, dtype: DTypeLike, *, shared: bool = False) -> str:
        """Define a constant array, and give its name. A `shared` one is the same for all users of the weights."""
        name, flat = f"{self.owner if shared else self.prefix}_{slot}", np.ravel(values).astype(dtype)
        if not np.isfinite(flat).all():
            raise TimletError(f"its {slot.replace('_', ' ')} are not all finite")
        text = f"static const {c_type(dtype)} {name}[{flat.size}] ALIGNED = {c_text.braces(flat)};"
        self.definitions.append(Definition(text, rounded_up(flat.nbytes)))
        return name

    def struct(self, kind: str, *fields: Any, slot: str = "") -> str:
        """Define a constant struct of 32-bit fields, and give its address. A tuple is a struct within it."""
        name = f"{self.prefix}_{slot}".rstrip("_") + self.suffix
        text = f"static const {kind} {name} = {structs.initialiser(kind, fields)};"
        self.definitions.append(Definition(text, WORD * structs.count_fields(fields)))
        return f"&{name}"


Emitter: TypeAlias = Callable[[Use], Step | View]


def lead_for(written: ArrayLike, first_reads: ArrayLike) -> int:
    """How many bytes before its input an output must start, so that it overwrites nothing that is still to be read.

    At each moment, so many bytes are `written`, and the input is needed from that one of the `first_reads` on.
    """
    return int(np.max(np.subtract(written, first_reads), initial=0))


def merged_axes(shape: Shape, *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """The fewest loops that walk some arrays together, each as its count and the stride in each array."""
    axes: list[tuple[int, ...]] = []
    for count, *steps in zip(shape, *strides, strict=True):
        if axes and [count * step for step in steps] == list(axes[-1][1:]):
            axes[-1] = (axes[-1][0] * count, *steps)
        elif count > 1:
            axes.append((count, *steps))
    return axes or [(1, *[1] * len(strides))]


def in_loops(axes: Sequence[tuple[int, ...]], pointers: Sequence[str], statement: Callable[..., str]) -> str:
    """A statement about some pointers, within loops that move them along the `axes`."""
    axes = [axis for axis in axes if axis[0] > 1]
    moved = [
        " + ".join([pointer, *(f"i{depth} * {axis[place]}" for depth, axis in enumerate(axes) if axis[place])])
        for place, pointer in enumerate(pointers, start=1)
    ]
    lines = [f"for (int32_t i{depth} = 0; i{depth} < {axis[0]}; i{depth}++)" for depth, axis in enumerate(axes)]
    return "\n".join("    " * depth + line for depth, line in enumerate([*lines, statement(*moved)]))


def strides_of(shape: Shape, within: Shape | None = None) -> list[int]:
    """The values between neighbours along each axis. It is 0 where the shape is broadcast to `within`."""
    shape = (1,) * (len(within or shape) - len(shape)) + tuple(shape)
    return [prod(shape[axis + 1 :]) * (extent > 1) for axis, extent in enumerate(shape)]
