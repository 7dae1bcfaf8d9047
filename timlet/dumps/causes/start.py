"""Causes that are there before the first step: in the starting weights, the last layers and the input's scale."""

from collections.abc import Iterator

import numpy as np

from timlet.dumps.causes.harm import SPIKE, UNFINISHED, harm_text, input_text, is_struggling
from timlet.dumps.evidence import Evidence
from timlet.dumps.findings import Finding
from timlet.dumps.graph import inputs_of

_LARGE_INPUT, _SMALL_INPUT = 20, 0.02
_LARGEST_WITH_EVERY_DIGIT = 1 << 24
_CLIPPING = {"relu": "below 0", "sigmoid": "outside 0 to 1", "softmax": "outside 0 to 1", "tanh": "outside -1 to 1"}
_NORMALISING = ("batch_norm", "layer_norm", "group_norm", "instance_norm", "spectrum", "log_mel", "mfcc")
_PASSING_ON = ("dropout", "flatten", "reshape", "permute")
TAKING_LOGITS = ("softmax_cost", "sigmoid_cost")


def zero_start(run: Evidence) -> Iterator[Finding]:
    """One such layer is harmless, as its neighbours tell its units apart. So they must still be alike."""
    if not (course := run.course) or not course.length or run.unlearned < UNFINISHED:
        return
    for number, name in enumerate(course.arrays[:-1]):
        start = course.values[0, number]
        is_fixed_filter = start[0] != 0 and not course.movement[number]  # such as a frozen average
        if (start != start[0]).any() or is_fixed_filter:
            continue
        weights = run.stored.views[name].view()
        if weights.shape[-1] > 1 and np.allclose(weights, weights[..., :1], rtol=1e-3, atol=0):
            yield Finding(
                "zero_start",
                course.layer(number),
                f"the weights of {course.layer(number)} all started at {start[0]:.3g}, so its units get the same "
                f"gradient, and are still alike: {harm_text(run)}. "
                'Start them at random, as with init = "glorot_uniform"',
            )
            return


def clipped_logits(run: Evidence) -> Iterator[Finding]:
    for head in (head for head in run.heads if head.table["type"] in TAKING_LOGITS):
        layer, name = head.table, head.head.name
        for _ in run.layers:
            layer = run.layers.get(next(iter(layer.get("inputs", ())), ""), {})
            if layer.get("type") not in _PASSING_ON:
                break
        if cut := _CLIPPING.get(layer.get("type", "")):
            yield Finding(
                "clipped_logits",
                layer["name"],
                f"{layer['name']} cuts off the logits: {name} gets no value {cut}, which limits what it can answer "
                f"and the gradient that goes back. It applies its own activation, so remove {layer['name']}",
            )


def unscaled_input(run: Evidence) -> Iterator[Finding]:
    began_badly = bool(run.guessing and (run.first_cost or 0) > SPIKE * run.guessing)
    fares_badly = run.has_diverged or is_struggling(run)
    for name, splits in run.inputs.items():
        takers = {table["type"] for table in run.layers.values() if name in table.get("inputs", ())}
        if not splits or takers.issubset(_NORMALISING):
            continue
        size, spread = splits[0].size, splits[0].spread
        is_large = size > _LARGE_INPUT and (began_badly or fares_badly or run.has_symptoms)
        is_faint = 0 < spread < _SMALL_INPUT * max(1, size) and fares_badly and not run.has_diverged
        if is_large or is_faint:
            harm = f"the first batch cost {run.first_cost:.3g}" if began_badly and not fares_badly else harm_text(run)
            yield Finding(
                "unscaled_input",
                name,
                f"{input_text(run, name)} is far from unit scale: the network gets values of about {size:.3g}, which "
                f"vary by {spread:.3g}, and {harm}. {_cure_for_scale(run, name)}",
            )


def _cure_for_scale(run: Evidence, name: str) -> str:
    scaling = inputs_of(run.stored.manifest["network"])[name].get("scaling")
    means = np.ravel(scaling.get("mean", 0) if isinstance(scaling, dict) else 0)
    if means.dtype.kind in "if" and (np.abs(means) > _LARGEST_WITH_EVERY_DIGIT).any():
        return "Some are too large for float32 to keep their digits, so take their mean off them first"
    return 'Train anew with scaling = "standardize"'
