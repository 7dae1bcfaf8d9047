"""Padded sequences. The layer that starts a mask fills an array with a flag for each step, which later layers read."""

from dataclasses import replace
from math import prod
from string import Template

from timlet.deploy.c import ends
from timlet.deploy.c.steps import Definition, Step, Use, View, rounded_up
from timlet.deploy.c_text import literal
from timlet.network.masks import rule_for


def real_steps(use: Use) -> str:
    """The array of the layer's mask, or a null pointer."""
    return f"{use.mask}_is_real{use.suffix}" if use.mask else "0"


def masking(use: Use) -> Step:
    """On a network's input, it looks for the padding in the raw values."""
    (source,) = use.layer.inputs
    finding = _find_padding(use, use.raw(source) if source in use.network.inputs else "$x0", use.layer.value)
    code = f"{finding}\n{_zero_padding(use, '$y')}"
    return Step(code, ["find_padding", "zero_padding"], 22 * use.values, in_place=True)


def embedding(use: Use) -> Step:
    step = ends.embedding(use)
    if not use.layer.mask_zero:
        return step
    code = f"{_find_padding(use, '$x0', 0)}\n{step.code}"
    return replace(step, code=code, kernels=[*step.kernels, "find_padding"])


def with_zeros(use: Use, step: Step | View) -> Step | View:
    """A layer that mixes steps and knows no mask gets zeros at the padded ones, which are written into its input."""
    if use.mask in (None, use.prefix) or rule_for(use.layer) != "zeros" or len(use.shapes[0]) != 2:
        return step
    if isinstance(step, View):
        step = Step(f"copy($x0, $y, {use.inputs[0].bytes});", ["copy"], use.inputs[0].bytes, in_place=True)
    whole = Template(step.code).safe_substitute(first=0, count=use.output[0])  # the zeros are written just once
    code = f"{_zero_padding(use, '$x0')}\n{whole}"
    return replace(step, code=code, kernels=[*step.kernels, "zero_padding"], first_reads=None)


def _find_padding(use: Use, values: str, padding: float) -> str:
    steps, *channels = use.shapes[0]
    use.definitions.append(Definition(f"static uint8_t {real_steps(use)}[{steps}];", ram=rounded_up(steps)))
    return f"find_padding({values}, {literal(padding)}, {real_steps(use)}, {steps}, {prod(channels)});"


def _zero_padding(use: Use, target: str) -> str:
    steps, channels = use.shapes[0]
    return f"zero_padding({real_steps(use)}, $x0, {target}, {steps}, {channels});"
