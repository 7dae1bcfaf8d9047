"""NNoM's layers, as the C that makes them, with what its memory planner needs to know."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

from timlet.deploy import c_text
from timlet.errors import TimletError
from timlet.kernels.operands import Pads, Window
from timlet.layers.base import Shape

MOST_EXTENT = 65535

_RESHAPE = """
/* The Reshape of NNoM's tag v0.4.3 has room only for as many axes as its input has. */
static nnom_status_t timlet_reshape_build(nnom_layer_t *layer)
{
    nnom_shape_data_t *dim = ((nnom_reshape_layer_t *)layer)->dim;
    layer->in->tensor = layer->in->hook.io->tensor;
    layer->out->tensor = new_tensor(NNOM_QTYPE_PER_TENSOR, 3, dim[2]);
    tensor_set_attr(layer->out->tensor, layer->in->tensor->q_dec, layer->in->tensor->q_offset, dim, 3, 8);
    return NN_SUCCESS;
}"""


@dataclass(eq=False)
class DeviceLayer:
    """One of NNoM's layers. `create` is a C expression, and `adjust` statements on its result, `{0}`.

    `scratch` counts the bytes that it works in, and `cmsis_scratch` those that it takes only with CMSIS-NN.
    """

    create: str
    sources: list["DeviceLayer"]
    shape: Shape
    in_place: bool = False
    scratch: int = 0
    cmsis_scratch: int = 0
    adjust: list[str] = field(default_factory=list)
    name: str | None = None  # of the network's layer whose output this is

    @property
    def constructor(self) -> str:
        return self.create.partition("(")[0]


@dataclass
class DeviceModel:
    """NNoM's layers from the input to the output, and the C `constants` that they refer to."""

    layers: list[DeviceLayer] = field(default_factory=list)
    constants: list[str] = field(default_factory=list)
    flash_bytes: int = 0
    buffer_bytes: int = 0  # of the header's own arrays in RAM

    def add(self, create: str, sources: list[DeviceLayer], shape: Shape | None = None, **details: Any) -> DeviceLayer:
        self.layers.append(DeviceLayer(create, sources, shape or sources[0].shape, **details))
        check_extents(self.layers[-1].shape, MOST_EXTENT)
        return self.layers[-1]

    def define(self, function: str) -> None:
        """Declare C that several layers may share."""
        if function not in self.constants:
            self.constants.append(function)

    def prefix(self, name: str) -> str:
        """What starts the C names of the constants of the next layer."""
        return c_text.identifier(len(self.layers), name)

    def reshaped(self, source: DeviceLayer, shape: Shape) -> DeviceLayer:
        """A view of the source with this shape, which has three axes."""
        name, adjust = self.prefix("reshape"), []
        config = f'{{{{"reshape"}}, (nnom_shape_data_t *){name}_dim, {len(shape)}}}'
        self.constants += [
            c_text.array("nnom_shape_data_t", f"{name}_dim", shape),
            f"static const nnom_reshape_config_t {name}_config = {config};",
        ]
        if len(source.shape) != len(shape):
            self.define(_RESHAPE)
            adjust.append("{0}->build = timlet_reshape_build;")
        return self.add(f"reshape_s(&{name}_config)", [source], shape, in_place=True, adjust=adjust)

    def padded(self, image: DeviceLayer, pads: Pads) -> DeviceLayer:
        shape = (*Window((1, 1), pads=pads).padded(*image.shape[:2]), image.shape[2])
        return self.add(f"ZeroPadding(border{pads})", [image], shape)

    def copied(self, image: DeviceLayer) -> DeviceLayer:
        return self.padded(image, (0, 0, 0, 0))


def as_image(shape: Shape) -> Shape:
    """The shape with three axes, which most of NNoM's layers take for granted."""
    return (shape[0], 1, shape[1]) if len(shape) == 2 else (prod(shape[:-2]), prod(shape[-2:-1]), shape[-1])


def fills_as_same(image: DeviceLayer, window: Window) -> bool:
    """Whether the output has the size that NNoM's "same" gives."""
    height, width, _ = image.shape
    return window.output(height, width) == (-(-height // window.stride[0]), -(-width // window.stride[1]))


def check_extents(shape: Shape, most: int) -> None:
    if max(shape) > most:
        raise TimletError(f"NNoM takes at most {most:,} values along an axis here, not {max(shape):,}")
