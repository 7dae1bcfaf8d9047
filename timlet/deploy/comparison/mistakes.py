"""The mistakes that are often made in bringing a network up on a device. Each is a changed copy of a step."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations, product
from typing import TypeAlias

import numpy as np

from timlet import layers as L
from timlet.deploy.comparison.steps import Step, saturate, unchanged
from timlet.layers.base import Shape
from timlet.layers.integer.formats import Format
from timlet.network.editor import Array

Mistakes: TypeAlias = Iterator[tuple[str, Step]]  # each with what happened, in words


def wrap_around(step: Step) -> Mistakes:
    if step.format:
        wrapping = replace(step.format, overflow=_wrapped)
        yield "results outside -128 to 127 wrap around, but should saturate", _with(step, format=wrapping)


def truncation(step: Step) -> Mistakes:
    if not step.format:
        return
    words = {"down": "truncated", "toward_zero": "truncated toward zero", "half_up": "rounded"}
    right = words.get(step.format.rounding, "rounded")
    for rule, wrong in words.items():
        if wrong != right:
            text = f"results are {wrong}, but should be {right}"
            yield text, _with(step, format=replace(step.format, rounding=rule))


def rounding(step: Step) -> Mistakes:
    if not step.format or not step.is_affine:
        return
    if step.format.rounding == "half_away":
        text = "results are rounded once, as LiteRT and XNNPACK do, but TFLite Micro and CMSIS-NN round twice"
        yield text, step
    for rule, words in (("half_even", "to even"), ("half_up", "up")):
        if rule != step.format.rounding:
            text = f"halves are rounded {words}, but should go away from zero"
            yield text, _with(step, format=replace(step.format, rounding=rule))


def saturation(step: Step) -> Mistakes:
    if not step.format:
        return
    zero = step.format.target.zero_point
    limits = {"-127 to 127": (-127, 127), "0 to 127, as by a ReLU that ignores the zero point": (0, 127)}
    for words, (low, high) in limits.items():
        if low < 0 or zero:
            clamp = replace(step.format, overflow=partial(np.clip, a_min=low, a_max=high))
            yield f"results are clamped to {words}", _with(step, format=clamp)


def zero_point(step: Step) -> Mistakes:
    if step.input_format and (offset := step.input_format.target.zero_point * step.input_format.step):
        yield "its input's zero point is not subtracted", _with_input_offset(step, offset)
        yield "its input's zero point is added, but should be subtracted", _with_input_offset(step, 2 * offset)
        if isinstance(step.compute, L.Conv2D | L.DepthwiseConv2D) and np.any(step.compute.padding):
            padded = replace(step, compute=replace(step.compute, pad_value=-offset))
            yield "it pads with the integer 0, but should pad with the zero point", padded
    if step.format and (zero := step.format.target.zero_point):
        for times, words in ((1, "is not added"), (2, "is subtracted, but should be added")):
            moved = step.around(after=partial(np.add, -times * zero * step.format.step))
            yield f"its output's zero point {words}", moved
            if step.is_rectified:
                yield (
                    f"its output's zero point {words}",
                    step.then(partial(_moved_by, -times * zero, step.format.target)),
                )


def missing_bias(step: Step) -> Mistakes:
    for slot in {"bias", "beta"} & set(step.arrays):
        yield f"the {slot} is not added", replace(step, arrays=step.arrays | {slot: step.arrays[slot] * 0})


def missing_activation(step: Step) -> Mistakes:
    if step.format and step.is_rectified:
        yield "the fused activation is left out", _with(step, format=replace(step.format, overflow=saturate))
    if step.is_activation:
        yield "the activation is left out", replace(step, compute=unchanged)
        if step.format and step.input_format and (factor := step.format.step / step.input_format.step) != 1:
            yield "the activation is left out", replace(step, compute=partial(np.multiply, factor))


def channels_first(step: Step) -> Mistakes:
    for what, shape, changed in _ends(step):
        if len(shape) > 1:
            yield f"its {what} is channels first, but should be channels last", changed(partial(_to_planar, shape))
            yield f"its {what} is channels last, but is taken as channels first", changed(partial(_from_planar, shape))


def rgb_bgr(step: Step) -> Mistakes:
    for what, shape, changed in _ends(step):
        yield f"the channels of its {what} are in reverse order, as BGR is to RGB", changed(partial(_reversed, shape))


def signedness(step: Step) -> Mistakes:
    if step.is_input:
        yield "unsigned bytes are read as signed", step.around(before=_wrapped)
        yield "signed bytes are read as unsigned", step.around(before=lambda raw: raw % 256)
        yield "128 is taken from each byte once too often", step.around(before=lambda raw: raw - 128)
    for what, format, changed in (("output", step.format, step.then), ("input", step.input_format, step.around)):
        if format:
            for text, change in _MISREAD.items():
                yield f"its {what} {text}", changed(partial(_on_steps, change, format.target))
    if step.format:
        unsigned = replace(step.format, overflow=lambda steps: _wrapped(steps.clip(0, 255)))
        yield "results saturate to 0 to 255, but should be signed", _with(step, format=unsigned)


def wrong_scale(step: Step) -> Mistakes:
    for bits in sorted(range(-8, 9), key=abs)[1:]:
        text = f"its output is {2.0**bits:g} times what it should be: a shift of {bits:+d} bits"
        yield text, step.around(after=partial(np.multiply, 2.0**bits))
    if step.is_input:
        yield "the input is not scaled", replace(step, compute=unchanged)
        yield "the input is only divided by 255", replace(step, compute=lambda raw: raw / 255)
        yield "the input is divided by 255 once too often", step.around(before=lambda raw: raw / 255)
    if step.format and "bias" in step.arrays:
        for bits in (-1, 1, -2, 2):
            arrays = step.arrays | {"bias": step.arrays["bias"] * 2.0**bits}
            yield f"the bias shift is off by {bits:+d} bits", replace(step, arrays=arrays)


def spatial_shift(step: Step) -> Mistakes:
    layer = step.compute
    if isinstance(layer, L.Conv2D | L.DepthwiseConv2D | L.MaxPool | L.AvgPool | L.ZeroPad):
        assert isinstance(layer.padding, tuple)
        rows, columns = sum(layer.padding[:2]), sum(layer.padding[2:])
        for top, left in product(range(min(rows, 6) + 1), range(min(columns, 6) + 1)):
            if (pads := (top, rows - top, left, columns - left)) != layer.padding:
                text = f"it pads {list(pads)} (top, bottom, left, right), but should pad {list(layer.padding)}"
                yield text, replace(step, compute=replace(layer, padding=pads))
    for what, shape, changed in _ends(step):
        if len(shape) in (2, 3):
            # NaN stands for an edge that could hold anything.
            for edge, down, right in product((0.0, np.nan), range(-2, 3), range(-2, 3) if len(shape) == 3 else [0]):
                if down or right:
                    text = f"its {what} is moved by {down:+d} rows and {right:+d} columns, as wrong padding does"
                    yield text, changed(partial(_moved, shape, down, right, edge))


def transposed_weights(step: Step) -> Mistakes:
    if "weights" not in step.arrays:
        return
    weights = step.arrays["weights"]
    matrix = weights.reshape(-1, weights.shape[-1])
    trials: dict[str, Array] = {
        "the weights are stored as [out, in], but read as [in, out]": matrix.T,
        "the weights are stored as [in, out], but read as [out, in]": matrix.reshape(matrix.T.shape).T,
    }
    if not isinstance(step.compute, L.Dense):
        trials["the kernel is flipped"] = weights[::-1, ::-1]
    for order in permutations(range(weights.ndim)) if weights.ndim <= 4 else ():
        moved = weights.transpose(order)
        trials[f"the weights are stored with their axes in the order {list(order)}"] = moved
        misread = weights.reshape(moved.shape).transpose(np.argsort(order))
        trials[f"the weights are read as if their axes were in the order {list(order)}"] = misread
    seen = {weights.tobytes()}
    for text, values in trials.items():
        if (content := values.tobytes()) not in seen:
            seen.add(content)
            yield text, replace(step, arrays=step.arrays | {"weights": values.reshape(weights.shape)})


# Of two that fit equally well, the earlier is named. The slight ones can look like noise.
SLIGHT_CAUSES = wrap_around, truncation, rounding, saturation, missing_bias, missing_activation
_GROSS_CAUSES = channels_first, rgb_bgr, zero_point, signedness, wrong_scale, spatial_shift, transposed_weights
CAUSES = SLIGHT_CAUSES + _GROSS_CAUSES


def _with_input_offset(step: Step, offset: float) -> Step:
    return step.around(before=partial(np.add, np.float32(offset)))


def _moved_by(steps: int, format: Format, values: Array) -> Array:
    return format.rounded(values + steps * format.scale)


def _with(step: Step, **changes: object) -> Step:
    """A copy that shares the step's compiled function."""
    return replace(step, compute=step.function, **changes)  # type: ignore[arg-type]


def _ends(step: Step) -> list[tuple[str, Shape, Callable[[Callable[[Array], Array]], Step]]]:
    return [("output", step.shape, step.then), ("input", step.image_shape, step.around)]


def _wrapped(steps: Array) -> Array:
    return (steps + 128) % 256 - 128


_MISREAD: dict[str, Callable[[Array], Array]] = {
    "is signed, but is read as unsigned": lambda steps: steps % 256,
    "has the offset of 128 that unsigned values have": lambda steps: _wrapped(steps + 128),
    "is unsigned, with an offset of 128": lambda steps: steps + 128,
}


def _on_steps(change: Callable[[Array], Array], format: Format, values: Array) -> Array:
    return format.real(change(np.rint(values / format.scale) + format.zero_point))


def _to_planar(shape: Shape, values: Array) -> Array:
    return np.moveaxis(values.reshape(-1, *shape), -1, 1).reshape(values.shape)


def _from_planar(shape: Shape, values: Array) -> Array:
    return np.moveaxis(values.reshape(-1, shape[-1], *shape[:-1]), 1, -1).reshape(values.shape)


def _reversed(shape: Shape, values: Array) -> Array:
    return values.reshape(-1, shape[-1])[:, ::-1].reshape(values.shape)


def _moved(shape: Shape, down: int, right: int, edge: float, values: Array) -> Array:
    images = values.reshape(len(values), shape[0], -1, shape[-1])
    padded = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)], constant_values=edge)
    return padded[:, 2 - down :, 2 - right :][:, : images.shape[1], : images.shape[2]].reshape(values.shape)
