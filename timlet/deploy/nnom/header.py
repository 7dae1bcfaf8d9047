"""Write `weights.h`."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from string import Template

import numpy as np

from timlet import io
from timlet.deploy import c_text
from timlet.deploy.fronts import after_features
from timlet.deploy.nnom.device_layers import DeviceLayer, DeviceModel
from timlet.deploy.nnom.memory import StaticBuffer, hooking_order
from timlet.deploy.nnom.translating import translate
from timlet.deploy.tails import check_has_one_of_each
from timlet.errors import TimletError, at
from timlet.io import commit
from timlet.io.layer_files import file_stems
from timlet.io.outputs import OutputKind, check_output
from timlet.layers.integer.affine.base import AffineLayer
from timlet.layers.integer.int8 import Dequantize, Int8Input
from timlet.layers.integer.packed import Packed
from timlet.network import Network, Scaling
from timlet.network.editor import Array, scaling_of
from timlet.network.loading import load_with_path
from timlet.support import randomness
from timlet.support.messages import command, option
from timlet.support.paths import PathLike
from timlet.version import __version__

_EARLIER_HEADER = OutputKind.starting_with("a header that timlet exported", rb"/\*[^\n]* written by timlet ")
_HEADER = Template("""\
/* An int8 network for NNoM 0.4.3, written by timlet $version. Include it in one source file. */
#ifndef TIMLET_WEIGHTS_H
#define TIMLET_WEIGHTS_H

#include "nnom.h"

#if defined(NNOM_USING_CHW) || !DENSE_WEIGHT_OPT
#error "These weights need channels last, and DENSE_WEIGHT_OPT, as nnom_port.h has by default."
#endif

#define TIMLET_ALIGNED(size) (((size) + NNOM_ALIGN - 1) / NNOM_ALIGN * NNOM_ALIGN)
#ifdef NNOM_USING_CMSIS_NN
$cmsis_arena
#else
$arena
#endif
#define TIMLET_STRUCTS_SIZE ( \\
    $structs)
/* What nnom_set_static_buf needs, with NNOM_USING_STATIC_MEMORY. Align the buffer as a pointer. */
#define TIMLET_STATIC_BUFFER_SIZE (TIMLET_ARENA_SIZE + TIMLET_STRUCTS_SIZE + 1)

#define NNOM_MODEL_VERSION 403

/* A real value is its int8 times 2^-DEC. Values are channels last. A classifier's outputs are its logits. */
#define TIMLET_INPUT_SIZE $input_size
#define TIMLET_INPUT_DEC ($input_dec)
#define TIMLET_OUTPUT_SIZE $output_size
#define TIMLET_OUTPUT_DEC ($output_dec)
static int8_t nnom_input_data[TIMLET_INPUT_SIZE];
static int8_t nnom_output_data[TIMLET_OUTPUT_SIZE];

$meanings

$constants

static nnom_layer_t *timlet_layers[$count];

static inline nnom_model_t *nnom_model_create(void)
{
    static nnom_model_t model;
    nnom_layer_t **layer = timlet_layers;

    check_model_version(NNOM_MODEL_VERSION);
    new_model(&model);
$creating
    for (int i = 0; i < $count; i++)
        if (!layer[i])
            return NULL;
$hooking
    return model_compile(&model, layer[0], layer[$count - 1]) == NN_SUCCESS ? &model : NULL;
}

/* Fill nnom_input_data from one sample, given as the data set stores it. */
static inline void timlet_set_input(const float *sample)
{
    for (size_t i = 0; i < TIMLET_INPUT_SIZE; i++) {
        float scaled = (sample[i] - timlet_input_mean[i % $channels]) / timlet_input_std[i % $channels] * $input_scale;
        nnom_input_data[i] = scaled > 127 ? 127 : scaled > -128 ? (int8_t)lrintf(scaled) : -128;
    }
}

/* Whether the model turns the test input into the bytes that timlet gets. */
static inline bool timlet_self_test(nnom_model_t *model)
{
    memcpy(nnom_input_data, timlet_test_input, TIMLET_INPUT_SIZE);
    return model_run(model) == NN_SUCCESS && !memcmp(nnom_output_data, timlet_test_output, TIMLET_OUTPUT_SIZE);
}

/* The name of a layer's file for `timlet compare`, less ".bin". It is NULL for a layer that only NNoM needs. */
static inline const char *timlet_layer_name(const nnom_layer_t *layer)
{
    static const char *const names[$count] = {
$names
    };
    for (int i = 0; i < $count; i++)
        if (timlet_layers[i] == layer)
            return names[i];
    return NULL;
}

#endif
""")


_ARENA = Template("""\
#if NNOM_BLOCK_NUM < $blocks
#error "This network needs an NNOM_BLOCK_NUM of $blocks in nnom_port.h."
#endif
#define TIMLET_ARENA_SIZE ($size)""")


@dataclass(frozen=True)
class NnomExport:
    """The header's path, and the memory that the model needs.

    Flash holds the weights, biases, formats and tables. RAM holds NNoM's static buffer, the input and outputs.
    The static buffer is all that NNoM allocates on a 32-bit processor: its structs, and the arena of feature maps and
    scratch. Neither figure counts code or the stack.
    """

    header: str
    flash_bytes: int
    ram_bytes: int
    arena_bytes: int
    static_buffer_bytes: int
    cmsis_static_buffer_bytes: int

    def __str__(self) -> str:
        return (
            f"Flash: {self.flash_bytes:,} bytes of constants. RAM: {self.ram_bytes:,} bytes, "
            f"of which NNoM's static buffer is {self.static_buffer_bytes:,} "
            f"({self.cmsis_static_buffer_bytes:,} with CMSIS-NN)."
        )


def export_nnom(source: io.Source | Network, out: PathLike, *, force: bool = False) -> NnomExport:
    """Write an int8 network as a C header: `out` itself if that ends in .h, or else `weights.h` in that folder."""
    network, checkpoint = load_with_path(source, "exporting")
    network = after_features(network, "NNoM")
    check_has_one_of_each(network, "NNoM's header")
    _check_is_int8(network)
    path = Path(out).expanduser()
    path = path if path.suffix.lower() == ".h" else path / "weights.h"
    target = check_output(path, _EARLIER_HEADER, [checkpoint], force=force)
    model = translate(network)
    portable, cmsis = StaticBuffer.of(model.layers, cmsis=False), StaticBuffer.of(model.layers, cmsis=True)
    text = _header_text(network, model, portable, cmsis)
    with at(path):
        commit.replace_file(target, text.encode())
    ram = portable.total_bytes + model.buffer_bytes
    return NnomExport(str(path), model.flash_bytes, ram, portable.arena_bytes, portable.total_bytes, cmsis.total_bytes)


def _check_is_int8(network: Network) -> None:
    for node in network.nodes:
        if isinstance(node.layer, Packed):
            raise TimletError(f"the layer {node.name} ({node.layer.type}): NNoM has no binary layers")
        if isinstance(node.layer, AffineLayer):
            again = f"quantise its float source again with {option('scheme', 'nnom')}"
            raise TimletError(f"this network is in TFLite's int8 scheme, which is the default. For NNoM, {again}")
    ends = [isinstance(node.layer, Dequantize) for node in network.nodes]
    if not isinstance(network.nodes[0].layer, Int8Input) or sum(ends) != 1:
        how = f"{command('quantize')} makes one from it, with {option('scheme', 'nnom')}"
        raise TimletError(f"NNoM runs int8 networks, and this is not one; {how}")


def _header_text(network: Network, model: DeviceModel, portable: StaticBuffer, cmsis: StaticBuffer) -> str:
    first, output = network.nodes[0].layer, model.layers[-1]
    last = next(node.layer for node in network.nodes if isinstance(node.layer, Dequantize))
    assert isinstance(first, Int8Input)
    places = {layer: f"layer[{number}]" for number, layer in enumerate(model.layers)}
    stems = file_stems(network.map_shapes())
    mean, std = _shortest_scaling(network)
    meanings = [
        c_text.array("float", "timlet_input_mean", mean),
        c_text.array("float", "timlet_input_std", std),
        *_output_meanings(network),
        *_test_vector(network, first, str(output.sources[0].name)),
    ]
    adjusting = [line.format(places[layer]) for layer in model.layers for line in layer.adjust]
    return _HEADER.substitute(
        version=__version__,
        arena=_ARENA.substitute(blocks=len(portable.blocks), size=portable.arena_in_c()),
        cmsis_arena=_ARENA.substitute(blocks=len(cmsis.blocks), size=cmsis.arena_in_c()),
        structs=portable.structs_in_c(),
        input_size=prod(network.input_shape),
        input_dec=first.dec,
        input_scale=f"0x1p{first.dec}f",
        channels=len(mean),
        output_size=prod(output.shape),
        output_dec=last.input_dec,
        meanings="\n".join(meanings),
        constants="\n".join(model.constants),
        count=len(model.layers),
        creating=_indented([f"{place} = {layer.create};" for layer, place in places.items()]),
        hooking=_indented([*adjusting, *(_hook(layer, places) for layer in hooking_order(model.layers))]),
        names=_indented([f"    {c_text.string(stems[layer.name]) if layer.name else 'NULL'}," for layer in places]),
    )


def _indented(lines: list[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def _hook(layer: DeviceLayer, places: dict[DeviceLayer, str]) -> str:
    sources = ", ".join(places[source] for source in layer.sources)
    if len(layer.sources) == 1:
        return f"model.hook({places[layer]}, {sources});"
    return f"model.mergex({places[layer]}, {len(layer.sources)}, {sources});"


def _shortest_scaling(network: Network) -> Array:
    scaling = np.array(scaling_of(network.codec.input), np.float32)
    return scaling[:, :1] if (scaling == scaling[:, :1]).all() else scaling


def _output_meanings(network: Network) -> list[str]:
    lines, target = [], network.codec.head.target
    if target.classes:
        names = ", ".join(c_text.string(name) for name in network.classes)
        lines.append(f"static const char *const timlet_classes[{len(network.classes)}] = {{{names}}};")
    if isinstance(scaling := target.scaling, Scaling):
        lines.append(
            "/* In the user's units, an output is its real value * std + mean. These repeat along the channels. */"
        )
        lines += [c_text.array("float", f"timlet_output_{key}", np.float32(v)) for key, v in vars(scaling).items()]
    return lines


def _test_vector(network: Network, first: Int8Input, last: str) -> list[str]:
    """A random input and its output. It fills half of the int8 range, since more would mostly test saturation."""
    mean, std = scaling_of(network.codec.input)
    steps = 64 * randomness.uniform(prod(network.input_shape), network.settings.seed, "test vector")
    sample = np.ldexp(steps, -first.dec).reshape(1, *network.input_shape) * std + mean
    maps = network.feature_maps(sample, [str(first.name), last])
    return [
        c_text.array("int8_t", "timlet_test_input", maps[str(first.name)]),
        c_text.array("int8_t", "timlet_test_output", maps[last]),
    ]
