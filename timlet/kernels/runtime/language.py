"""The decorators and types that kernels are written with.

Nothing here imports numba. It is loaded only when a kernel is missing from the cache of machine code.
"""

import functools
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

P = ParamSpec("P")
R = TypeVar("R")


class ArrayType(NamedTuple):
    dtype: type[np.generic]
    ndim: int


# A kernel sees any contiguous array that is passed for a one-dimensional type as flat.
Floats: TypeAlias = Annotated[NDArray[np.float32], ArrayType(np.float32, 1)]
Doubles: TypeAlias = Annotated[NDArray[np.float64], ArrayType(np.float64, 1)]
Ints: TypeAlias = Annotated[NDArray[np.int32], ArrayType(np.int32, 1)]
Words: TypeAlias = Annotated[NDArray[np.int64], ArrayType(np.int64, 1)]
Bytes: TypeAlias = Annotated[NDArray[np.uint8], ArrayType(np.uint8, 1)]
Matrix: TypeAlias = Annotated[NDArray[np.float32], ArrayType(np.float32, 2)]
Images: TypeAlias = Annotated[NDArray[np.float32], ArrayType(np.float32, 4)]

# In a kernel's signature `float` means float32. A bare literal would promote it, so write `single(0.5)`.
single = cast(Callable[[float], float], np.float32)


class Vector:
    """One machine vector of float32, inside a kernel."""


class WideVector:
    """A float64 for each lane of a `Vector`."""


class Mask:
    """One truth value for each lane of a `Vector`."""


def array_type(annotation: Any) -> ArrayType | None:
    return getattr(annotation, "__metadata__", (None,))[0]


@dataclass(frozen=True, slots=True)
class Call:
    """A kernel with its arguments packed as 64-bit words: an array is its address, then its shape."""

    kernel: "Kernel[...]"
    words: list[int]
    addresses: list[int]  # which words are addresses
    arguments: tuple[Any, ...]  # held so that those addresses stay valid


class Kernel(Generic[P]):
    """A serial function over arrays and numbers. Calling it runs nothing: it gives a `Call` for a program."""

    def __init__(self, function: Callable[P, None], name: str = "") -> None:
        """Kernels that are made from one function need a `name` each."""
        self.function = function
        self.name = f"{function.__module__}.{name or function.__name__}"
        self.parameters = [kind for name, kind in function.__annotations__.items() if name != "return"]
        self._array_types = [array_type(kind) for kind in self.parameters]
        KERNELS[self.name] = self

    def __call__(self, *args: P.args, **_: P.kwargs) -> Call:
        words: list[int] = []
        addresses = []
        for value, kind, array in zip(cast(tuple[Any, ...], args), self.parameters, self._array_types, strict=True):
            if array:
                shape = (value.size,) if array.ndim == 1 else value.shape
                if value.dtype != array.dtype or len(shape) != array.ndim or not value.flags.c_contiguous:
                    raise TypeError(f"{self.name} takes a contiguous {array}, not {value.dtype} {value.shape}")
                addresses.append(len(words))
                words += value.ctypes.data, *shape
            elif kind is float:
                words += struct.unpack("q", struct.pack("d", value))
            else:
                words.append(int(value))
        return Call(self, words, addresses, args)


kernel = Kernel

KERNELS: dict[str, Kernel[...]] = {}
HELPERS: list[Callable[..., Any]] = []
PRIMITIVES: list[tuple[Callable[..., Any], Callable[..., Any]]] = []


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Let kernels call a plain function."""
    HELPERS.append(function)
    return function


def primitive(emit: Callable[Concatenate[Any, P], R]) -> Callable[P, R]:
    """Let kernels call an operation that is given as LLVM instructions.

    `emit` gets an llvmlite builder and the arguments as LLVM values; an array comes as the address of its data.
    """

    @functools.wraps(emit)
    def handle(*args: P.args, **kwargs: P.kwargs) -> R:
        raise TypeError(f"{emit.__name__} exists only inside kernels")

    PRIMITIVES.append((handle, emit))
    return handle


@inline
def power(base: float, exponent: int) -> float:
    """A whole power with the same bits everywhere, for kernels and Python alike. libm's pow differs by system."""
    result = 1.0
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result
