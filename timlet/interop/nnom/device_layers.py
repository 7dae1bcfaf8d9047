"""NNoM's layers, as the C that makes them, with what its memory planner needs to know."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

from timlet.errors import TimletError
from timlet.interop.nnom import c_text
from timlet.kernels.window import Pads, Window
from timlet.layers.base import Shape

MOST_EXTENT = 65535


@dataclass(eq=False)
class DeviceLayer:
    """`create` is a C expression, and `adjust` statements on its result, `{0}`. `scratch` counts bytes."""

    create: str
    sources: list["DeviceLayer"]
    shape: Shape
    in_place: bool = False
    scratch: int = 0
    adjust: list[str] = field(default_factory=list)
    name: str | None = None  # of the network's layer whose output this is


@dataclass
class DeviceModel:
    """`layers` starts with the input and ends with the output. `constants` declares what they refer to."""

    layers: list[DeviceLayer] = field(default_factory=list)
    constants: list[str] = field(default_factory=list)
    flash_bytes: int = 0

    def add(self, create: str, sources: list[DeviceLayer], shape: Shape | None = None, **details: Any) -> DeviceLayer:
        self.layers.append(DeviceLayer(create, sources, shape or sources[0].shape, **details))
        check_extents(self.layers[-1].shape, MOST_EXTENT)
        return self.layers[-1]

    def prefix(self, name: str) -> str:
        """For the constants of the next layer."""
        return c_text.identifier(len(self.layers), name)

    def reshaped(self, source: DeviceLayer, shape: Shape) -> DeviceLayer:
        name = self.prefix("reshape")
        config = f'{{{{"reshape"}}, (nnom_shape_data_t *){name}_dim, {len(shape)}}}'
        self.constants += [
            c_text.array("nnom_shape_data_t", f"{name}_dim", shape),
            f"static const nnom_reshape_config_t {name}_config = {config};",
        ]
        return self.add(f"reshape_s(&{name}_config)", [source], shape, in_place=True)

    def padded(self, image: DeviceLayer, pads: Pads) -> DeviceLayer:
        shape = (*Window((1, 1), pads=pads).padded(*image.shape[:2]), image.shape[2])
        return self.add(f"ZeroPadding(border{pads})", [image], shape)

    def copied(self, image: DeviceLayer) -> DeviceLayer:
        return self.padded(image, (0, 0, 0, 0))


def as_image(shape: Shape) -> Shape:
    """Three axes, which most of NNoM's layers take for granted."""
    return (shape[0], 1, shape[1]) if len(shape) == 2 else (prod(shape[:-2]), prod(shape[-2:-1]), shape[-1])


def fills_as_same(image: DeviceLayer, window: Window) -> bool:
    """Whether the output has the size that NNoM's "same" gives."""
    height, width, _ = image.shape
    return window.output(height, width) == (-(-height // window.stride[0]), -(-width // window.stride[1]))


def check_extents(shape: Shape, most: int) -> None:
    if max(shape) > most:
        raise TimletError(f"NNoM takes at most {most:,} values along an axis here, not {max(shape):,}")
